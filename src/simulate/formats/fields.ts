import type { FormatOptions } from './format.js'
import type { Names, Part } from './layouts.js'
import type { Rows } from './sample.js'
import { type Row, textOf } from './syntax.js'
import { timeKindOf } from './timestamp.js'

/** For each part of an event, the spellings that its field has in this trace. */
export type Fields = Record<Part, readonly string[]>

export const plain = (name: string) => name.toLowerCase().replace(/[\s_.@$()[\]-]/g, '')

/** The fields that a part may be in, best first. A flag overrules the layout. */
function candidatesFor(
  part: Part,
  usual: Names,
  names: readonly string[],
  options: FormatOptions,
): string[][] {
  const named = part === 'time' || part === 'op' || part === 'key' ? options[part] : undefined
  if (named !== undefined && names.includes(named)) return [[named]]
  // A key that the user names is the whole key.
  if (options.key !== undefined && (part === 'host' || part === 'query')) return []
  if (options.onlyReads && part === 'op') return []
  const plainNames = names.map(plain)
  return (named === undefined ? (usual[part]?.split(' ') ?? []) : [named])
    .map(plain)
    .map((wanted) => names.filter((_, i) => plainNames[i] === wanted))
    .map((spellings) => spellings.sort((a, b) => a.length - b.length))
    .filter((spellings) => spellings.length > 0)
}

/** Whether a header with these names has a field for each part that an event needs. */
export function hasAllParts(usual: Names, names: readonly string[], options: FormatOptions): boolean {
  return neededParts(options).every((part) => candidatesFor(part, usual, names, options).length > 0)
}

export const neededParts = ({ onlyReads }: FormatOptions) =>
  onlyReads ? (['time', 'key'] as const) : (['time', 'op', 'key'] as const)

export function valueIn(row: Row, spellings: readonly string[]): unknown {
  for (const name of spellings) {
    const value = row.get(name)
    if (value !== undefined) return value
  }
  return undefined
}

export function timeOf(row: Row, { time, date }: Pick<Fields, 'time' | 'date'>): string | number {
  const value = valueIn(row, time)
  if (typeof value === 'number') return value
  const text = textOf(value).trim()
  if (date.length > 0 && /^\d\d?:\d\d/.test(text)) return `${textOf(valueIn(row, date))} ${text}`
  return row.hasDecimalComma ? text.replace(/^([^ :]*),/, '$1.') : text
}

/** The first that holds dates, or else numbers. In many logs, `time` is how long a request took. */
export function bestTime(candidates: string[][], date: readonly string[], rows: readonly Row[]) {
  const holding = (kind: string) =>
    candidates.find((time) => rows.some((row) => timeKindOf(timeOf(row, { time, date })) === kind))
  return holding('date') ?? holding('number')
}

/** A part that the trace has no field for gets no spelling. */
export function findFields(usual: Names, { rows, names }: Rows, options: FormatOptions): Fields {
  const best = (part: Part) => candidatesFor(part, usual, names, options)[0] ?? []
  const date = best('date')
  const time = bestTime(candidatesFor('time', usual, names, options), date, rows) ?? []
  return {
    time,
    date,
    op: best('op'),
    key: best('key'),
    query: best('query'),
    host: best('host'),
    status: best('status'),
  }
}
