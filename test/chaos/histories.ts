import { Checker } from '../../chaos/checker/checker.js'
import { MS } from '../../chaos/history.js'

const TIMES = [
  'start',
  'end',
  'version',
  'asOf',
  'tagVersion',
  'cutoff',
  'calledAt',
  'resolvedAt',
  'from',
  'until',
]

/** Turns the fields that are times from milliseconds into the history's unit. */
export const at = (fields: object) =>
  Object.fromEntries(
    Object.entries(fields).map(([name, value]) => [name, TIMES.includes(name) ? value * MS : value]),
  )

export const upheaval = (cause: string, start: number, end: number) =>
  [start, end].map((time) => ({ kind: 'upheaval', cause, isOver: time === end, end: time * MS }))

/** The rules that a history breaks. */
export function judge(...events: any[]): string[] {
  const rules: string[] = []
  const checker = new Checker(({ rule }) => rules.push(rule))
  for (const event of events.sort((a, b) => a.end - b.end)) checker.observe(event)
  return rules
}
