import { formatDuration } from '../time/duration.js'
import {
  BadLine,
  type FormatOptions,
  type LineParser,
  OTHER_LINES,
  type ParseContext,
} from './formats/format.js'
import { hasSoundLines, recognize } from './formats/recognize.js'
import { explainRefusal } from './formats/refusal.js'
import { Sample } from './formats/sample.js'
import { readLines } from './lines.js'
import { isSampled, MAX_DISORDER, TraceError, type TraceEvent } from './trace.js'

/** The format is told from this many lines that are not blank, or from the most if those show none. */
export const SAMPLE_LINES = { usual: 1000, most: 10_000 }
const MAX_SAMPLE_LENGTH = 2 ** 23
const MAX_LISTED_BAD_LINES = 10
const SKIP = 'Add --skip-bad-lines to go on without such lines.'
const BOM = '\ufeff'
const LONG_LINE = 512
const BLANK = /^[\s,;|"]*$/

/** Joining makes a new string, and costs far less than `structuredClone`. */
const copyOf = (text: string) => ` ${text}`.slice(1)

export interface ReadOptions extends FormatOptions {
  /** Count and list bad lines instead of stopping at the first. */
  skipBadLines?: boolean | undefined
  /** Hold all events, so that they may be in any order. */
  sort?: boolean | undefined
  /** Keep only the keys that start with this. */
  prefix?: string | undefined
  /** Keep only this share of the keys, from 0 to 1. */
  sample?: number | undefined
}

/** What became of every line. */
export interface TraceSummary {
  format: string
  /** The fields that were taken for the time, the op, the key and so on, where that was a choice. */
  fields: Record<string, string> | null
  lines: number
  /** Events that stood after a later one, and were put back in order. */
  reordered: number
  /** Sound lines that were not replayed, by kind. */
  ignored: Record<string, number>
  /** The number of the first line that does not fit the format. */
  firstOtherLine: number | null
  badLineCount: number
  /** The first few. */
  badLines: { line: number; cause: string }[]
  /** The oldest format among the recordings in the trace. */
  recordedVersion: number | null
  /** The share of keys that the recording kept. */
  recordedSample: number
  /** Rows that the recording lost to a slow stream. */
  droppedByRecorder: number
}

/** Turns the bytes of a trace, in any format, into batches of events in time order. It can be read once. */
export class TraceReader implements AsyncIterable<TraceEvent[]>, ParseContext {
  /** Complete once the trace has been read. */
  readonly summary: TraceSummary = {
    format: '',
    fields: null,
    lines: 0,
    reordered: 0,
    ignored: {},
    firstOtherLine: null,
    badLineCount: 0,
    badLines: [],
    recordedVersion: null,
    recordedSample: 1,
    droppedByRecorder: 0,
  }
  /** The reads parsed so far, which is ahead of those handed out. */
  reads = 0
  private parser: LineParser | undefined = undefined
  private readonly sampled: { line: number; text: string }[] = []
  private sampledLength = 0
  private skippingHelps = () => true
  /** The number of the line that is being parsed. */
  private line = 0
  private isLongLine = false
  /** Events wait here for any stragglers. */
  private readonly held: TraceEvent[] = []
  private readonly retracted = new Set<TraceEvent>()
  private releasedMs = -Infinity
  private latestMs = -Infinity

  constructor(
    private readonly source: AsyncIterable<Buffer>,
    private readonly options: ReadOptions = {},
  ) {}

  async *[Symbol.asyncIterator](): AsyncGenerator<TraceEvent[]> {
    for await (const lines of readLines(this.source)) {
      for (const line of lines) this.readLine(line.startsWith(BOM) ? line.slice(1) : line)
      if (this.options.sort || this.held.length < MAX_DISORDER * 1.25) continue
      yield this.release(this.held.length - MAX_DISORDER)
    }
    if (this.parser === undefined) this.open(true)
    try {
      this.parser?.end?.()
    } catch (error) {
      this.refuse(error)
    }
    yield this.release(this.held.length)
  }

  emit(timeMs: number, op: TraceEvent['op'], path: string, count = 1, host = ''): TraceEvent | undefined {
    if (path === '') throw new BadLine('the key is empty.')
    // Decoding has replaced the bytes, so different keys could now look alike.
    if (path.includes('\ufffd')) throw new BadLine('the key is not UTF-8. Save the file as UTF-8.')
    const key = host + path
    if (!this.wants(path) && !this.wants(key)) this.ignore('events outside --prefix')
    else if (!isSampled(key, this.options.sample ?? 1)) this.ignore('events outside --sample')
    else return this.hold({ timeMs, op, key: this.isLongLine ? copyOf(key) : key, count })
    return undefined
  }

  wants(key: string): boolean {
    return this.options.prefix === undefined || key.startsWith(this.options.prefix)
  }

  ignore(what: string): void {
    this.summary.ignored[what] = (this.summary.ignored[what] ?? 0) + 1
    if (what === OTHER_LINES) this.summary.firstOtherLine ??= this.line
  }

  retract(change: TraceEvent, what: string): void {
    if (change.timeMs <= this.releasedMs) return
    this.retracted.add(change)
    this.ignore(what)
  }

  note(name: string, value: number): void {
    const { summary } = this
    if (name === 'version') summary.recordedVersion = Math.min(value, summary.recordedVersion ?? value)
    if (name === 'sample' && value > 0 && value < 1) summary.recordedSample = value
    if (name === 'dropped' && value > 0) summary.droppedByRecorder += value
  }

  private readLine(text: string): void {
    const line = ++this.summary.lines
    if (BLANK.test(text)) return
    if (this.parser === undefined) this.addToSample(text, line)
    else this.parse(this.parser, text, line)
  }

  private addToSample(text: string, line: number): void {
    const count = this.sampled.push({ text, line })
    this.sampledLength += text.length
    const isFull = count === SAMPLE_LINES.most || this.sampledLength >= MAX_SAMPLE_LENGTH
    if (isFull || count === SAMPLE_LINES.usual) this.open(isFull)
  }

  /** Chooses the format, and reads the lines that it was chosen by. */
  private open(isLastTry: boolean): void {
    const sample = new Sample(this.sampled.map(({ text }) => text))
    const interpretation = recognize(sample, this.options)
    if (interpretation === undefined) {
      if (isLastTry) throw new TraceError(explainRefusal(sample, this.options))
      return
    }
    this.summary.format = interpretation.title
    this.summary.fields = interpretation.fields ?? null
    this.skippingHelps = () => this.reads > 0 || hasSoundLines(interpretation, sample)
    this.parser = interpretation.open(this)
    for (const { text, line } of this.sampled.splice(0)) this.parse(this.parser, text, line)
  }

  private parse(parser: LineParser, text: string, line: number): void {
    this.line = line
    // A key that is a slice of its line would keep all of it in memory.
    this.isLongLine = text.length > LONG_LINE
    try {
      parser.parse(text)
    } catch (error) {
      this.refuse(error)
    }
  }

  private refuse(error: unknown): void {
    if (!(error instanceof BadLine)) throw error
    const { line, summary } = this
    if (!this.options.skipBadLines) {
      const fix = error.fix ?? (this.skippingHelps() ? SKIP : 'The lines after it are no better.')
      throw new TraceError(`Line ${line}: ${error.message} ${fix}`)
    }
    if (summary.badLineCount++ < MAX_LISTED_BAD_LINES) {
      summary.badLines.push({ line, cause: error.fix ? `${error.message} ${error.fix}` : error.message })
    }
  }

  private hold(event: TraceEvent): TraceEvent {
    if (event.timeMs < this.releasedMs) {
      throw new BadLine(
        `it is ${formatDuration(this.latestMs - event.timeMs)} older than an earlier line, and more than ` +
          `${MAX_DISORDER} events out of place.`,
        'Add --sort, which holds the whole trace in memory.',
      )
    }
    if (event.timeMs < this.latestMs) this.summary.reordered++
    else this.latestMs = event.timeMs
    if (event.op === 'read') this.reads += event.count ?? 1
    this.held.push(event)
    return event
  }

  private release(count: number): TraceEvent[] {
    // The sort is stable, so events with one time keep the order of their lines.
    if (this.summary.reordered > 0) this.held.sort((a, b) => a.timeMs - b.timeMs)
    const batch = this.held.splice(0, count)
    this.releasedMs = batch.at(-1)?.timeMs ?? this.releasedMs
    return this.retracted.size === 0 ? batch : batch.filter((event) => !this.retracted.delete(event))
  }
}
