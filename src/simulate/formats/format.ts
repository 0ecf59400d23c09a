import { describe } from '../../options.js'
import type { TraceEvent } from '../trace.js'

/** Why one line cannot be read. The reader adds its number. */
export class BadLine extends Error {
  /** `fix` is for a cause that other lines are likely to share, so that skipping this one would not help. */
  constructor(
    cause: string,
    readonly fix?: string,
  ) {
    super(cause)
  }
}

export const OTHER_LINES = 'other lines'

/** What the user says about the rows of a trace. */
export interface FormatOptions {
  /** Each is a column's title or number, or a JSON path. */
  time?: string | undefined
  op?: string | undefined
  key?: string | undefined
  /** The ops that are reads, and those that are changes. With either, unknown ops are counted and left out. */
  reads?: readonly string[] | undefined
  writes?: readonly string[] | undefined
  /** The rows have no op. */
  onlyReads?: boolean | undefined
  timeUnit?: 's' | 'ms' | 'us' | 'ns' | 'd' | undefined
  dateOrder?: 'dmy' | 'mdy' | undefined
}

/** What a format's parser reports to. Every row ends in `emit`, `ignore` or a `BadLine`. */
export interface ParseContext {
  /** Returns the event, unless its key is filtered out. A key is `host` and `key` together. */
  emit(
    timeMs: number,
    op: TraceEvent['op'],
    key: string,
    count?: number,
    host?: string,
  ): TraceEvent | undefined
  /** Counts a sound row that is neither a read nor a change, by a plural such as `POST requests`. */
  ignore(what: string): void
  /** Takes back a change that a later line has shown to be none, and counts it as `ignore` does. */
  retract(change: TraceEvent, what: string): void
  /** Whether the key passes `--prefix`. */
  wants(key: string): boolean
  /** What `recordTrace` left: its format's `version`, the `sample`, or a count of `dropped` rows. */
  note(name: string, value: number): void
}

export interface LineParser {
  parse(line: string): void
  /** Emits whatever was held back. */
  end?(): void
}

/** One way to read a trace. */
export interface Interpretation {
  readonly title: string
  /** How many lines of the sample it makes sense of. */
  readonly lines: number
  /** The fields that it takes each part of an event from, where that was a choice. */
  readonly fields?: Record<string, string> | undefined
  /** The parser is given every line, from the first. */
  open(context: ParseContext): LineParser
}

/** Looks up an operation in any letter case. */
export function parseOperation<Meaning>(text: string, meanings: ReadonlyMap<string, Meaning>): Meaning {
  const meaning = meanings.get(text) ?? meanings.get(text.toLowerCase())
  if (meaning !== undefined) return meaning
  throw new BadLine(`the op is ${describe(text)}. Expected one of: ${[...meanings.keys()].join(', ')}.`)
}

export function parseWholeNumber(name: string, text: string): number {
  if (/^\d{1,15}(\.0*)?$/.test(text)) return Number(text)
  throw new BadLine(`${name} is ${describe(text)}. Expected a whole number.`)
}

/** A map from each of the space-separated names to its meaning. */
export function byName<Meaning extends string>(names: Record<Meaning, string>): Map<string, Meaning> {
  const groups = Object.entries(names) as [Meaning, string][]
  return new Map(groups.flatMap(([meaning, list]) => list.split(' ').map((name) => [name, meaning] as const)))
}
