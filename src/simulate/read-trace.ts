import { describe } from '../options.js'
import { formatDuration } from '../time/duration.js'
import { accessLog } from './formats/access-log.js'
import { BadLine, type Format, type LineParser, type ParseContext } from './formats/format.js'
import { meta } from './formats/meta.js'
import { monitor } from './formats/monitor.js'
import { csv, jsonLines } from './formats/own.js'
import { type TimeUnit, timeParser } from './formats/timestamp.js'
import { twitter } from './formats/twitter.js'
import { readLines } from './lines.js'
import { isSampled, MAX_DISORDER, TraceError, type TraceEvent } from './trace.js'

/** In the order in which they are tried. */
const FORMATS: readonly Format[] = [jsonLines, monitor, csv, meta, twitter, accessLog]

/** How many lines that are not blank may stand above the header or first row. */
export const MAX_TITLE_LINES = 20
const MAX_LISTED_BAD_LINES = 10
const BOM = '\ufeff'
const LONG_LINE = 512
const BLANK = /^[\s,;|"]*$/

export interface ReadOptions {
  /** Count and list bad lines instead of stopping at the first. */
  skipBadLines?: boolean | undefined
  /** The unit of times that are plain numbers. Seconds by default. */
  timeUnit?: TimeUnit | undefined
  /** Keep only the keys that start with this. */
  prefix?: string | undefined
  /** Keep only this share of the keys, from 0 to 1. */
  sample?: number | undefined
}

/** What became of every line. */
export interface TraceSummary {
  format: string
  lines: number
  /** Events that stood after a later one, and were put back in order. */
  reordered: number
  /** Sound lines that were not replayed, by kind. */
  ignored: Record<string, number>
  badLineCount: number
  /** The first few. */
  badLines: { line: number; cause: string }[]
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
    lines: 0,
    reordered: 0,
    ignored: {},
    badLineCount: 0,
    badLines: [],
    recordedSample: 1,
    droppedByRecorder: 0,
  }
  /** The reads parsed so far, which is ahead of those handed out. */
  reads = 0
  readonly parseTime: (text: string) => number
  private parser: LineParser | undefined = undefined
  private readonly titles: { line: number; text: string }[] = []
  private isLongLine = false
  /** Events wait here for any stragglers. */
  private readonly held: TraceEvent[] = []
  private releasedMs = -Infinity
  private latestMs = -Infinity

  constructor(
    private readonly source: AsyncIterable<Buffer>,
    private readonly options: ReadOptions = {},
  ) {
    this.parseTime = timeParser(options.timeUnit ?? 's')
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<TraceEvent[]> {
    for await (const lines of readLines(this.source)) {
      for (const line of lines) this.readLine(line.startsWith(BOM) ? line.slice(1) : line)
      if (this.held.length >= MAX_DISORDER * 1.25) yield this.release(this.held.length - MAX_DISORDER)
    }
    if (this.parser === undefined) throw this.unknownFormat()
    try {
      this.parser.end?.()
    } catch (error) {
      this.refuse(error, this.summary.lines)
    }
    yield this.release(this.held.length)
  }

  emit(timeMs: number, op: TraceEvent['op'], key: string, count = 1): void {
    const { prefix, sample = 1 } = this.options
    if (key === '') throw new BadLine('the key is empty.')
    // Decoding has replaced the bytes, so different keys could now look alike.
    if (key.includes('\ufffd')) throw new BadLine('the key is not UTF-8. Save the file as UTF-8.')
    if (prefix !== undefined && !key.startsWith(prefix)) this.ignore('events outside --prefix')
    else if (!isSampled(key, sample)) this.ignore('events outside --sample')
    else this.hold({ timeMs, op, key: this.isLongLine ? structuredClone(key) : key, count })
  }

  ignore(what: string): void {
    this.summary.ignored[what] = (this.summary.ignored[what] ?? 0) + 1
  }

  note(name: string, value: number): void {
    if (name === 'sample' && value > 0 && value < 1) this.summary.recordedSample = value
    if (name === 'dropped' && value > 0) this.summary.droppedByRecorder += value
  }

  private readLine(line: string): void {
    this.summary.lines++
    if (BLANK.test(line)) return
    // A key that is a slice of its line would keep all of it in memory.
    this.isLongLine = line.length > LONG_LINE
    this.parser ??= this.open(line)
    try {
      this.parser?.parse(line)
    } catch (error) {
      this.refuse(error, this.summary.lines)
    }
  }

  private open(line: string): LineParser | undefined {
    const format = line.includes('\0') ? undefined : FORMATS.find((candidate) => candidate.startsAt(line))
    if (format === undefined) {
      this.titles.push({ line: this.summary.lines, text: line.trim().slice(0, 100) })
      if (this.titles.length > MAX_TITLE_LINES) throw this.unknownFormat()
      return undefined
    }
    this.summary.format = format.title
    for (const title of this.titles) {
      // A format without a header has no titles either, only a damaged first row.
      if (format.hasHeader) this.ignore('lines above the header')
      else if (title.text !== 'OK')
        this.refuse(
          new BadLine(`it does not fit the format of the lines below (${format.title}).`),
          title.line,
        )
    }
    try {
      return format.open(this, line)
    } catch (error) {
      throw error instanceof BadLine ? new TraceError(`Line ${this.summary.lines}: ${error.message}`) : error
    }
  }

  private unknownFormat(): TraceError {
    const [first] = this.titles
    if (first === undefined) return new TraceError('The trace is empty.')
    if (first.text.includes('\0')) {
      return new TraceError('The trace is not UTF-8 text. Save it as UTF-8, and unpack anything but gzip.')
    }
    return new TraceError(
      `Line ${first.line}: ${describe(first.text)} does not start a known format. A CSV trace needs a header ` +
        'with the columns time, op and key. See --help for the other formats.',
    )
  }

  private refuse(error: unknown, line: number): void {
    if (!(error instanceof BadLine)) throw error
    if (!this.options.skipBadLines) {
      throw new TraceError(`Line ${line}: ${error.message} Add --skip-bad-lines to go on without such lines.`)
    }
    if (this.summary.badLineCount++ < MAX_LISTED_BAD_LINES) {
      this.summary.badLines.push({ line, cause: error.message })
    }
  }

  private hold(event: TraceEvent): void {
    if (event.timeMs < this.releasedMs) {
      throw new BadLine(
        `it is ${formatDuration(this.latestMs - event.timeMs)} older than an earlier line, and more than ` +
          `${MAX_DISORDER} events out of place. Sort the trace by time.`,
      )
    }
    if (event.timeMs < this.latestMs) this.summary.reordered++
    else this.latestMs = event.timeMs
    if (event.op === 'read') this.reads += event.count ?? 1
    this.held.push(event)
  }

  private release(count: number): TraceEvent[] {
    // The sort is stable, so events with one time keep the order of their lines.
    if (this.summary.reordered > 0) this.held.sort((a, b) => a.timeMs - b.timeMs)
    const batch = this.held.splice(0, count)
    this.releasedMs = batch.at(-1)?.timeMs ?? this.releasedMs
    return batch
  }
}
