import { describe } from '../../options.js'
import type { TraceEvent } from '../trace.js'

/** Why one line cannot be read. The reader adds its number. */
export class BadLine extends Error {}

/** What a format's parser reports to. Every row ends in `emit`, `ignore` or a `BadLine`. */
export interface ParseContext {
  emit(timeMs: number, op: TraceEvent['op'], key: string, count?: number): void
  /** Counts a sound row that is neither a read nor a change, by a plural such as `POST requests`. */
  ignore(what: string): void
  /** A note that `recordTrace` left. */
  note(name: string, value: number): void
  parseTime(text: string): number
}

export interface LineParser {
  parse(line: string): void
  /** Emits whatever was held back. */
  end?(): void
}

export interface Format {
  readonly title: string
  readonly hasHeader?: true
  /** Whether the trace's header or first row could be this line. */
  startsAt(line: string): boolean
  /** `firstLine` is the one that `startsAt` took. It is given to the parser too. */
  open(context: ParseContext, firstLine: string): LineParser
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
