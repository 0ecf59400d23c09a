import type { Fleet, ResourceFigures } from '../operate/fleet.js'
import { formatDuration } from '../time/duration.js'
import {
  formatCount,
  formatPercent,
  formatRoughDuration,
  plural,
  printable,
  type Table,
  textTable,
} from './terminal.js'

/** The heading, the table's own, and some room for notes. */
const LINES_AROUND_ROWS = 9

export const formatRate = (rate: number) => (rate > 0 && rate < 10 ? rate.toFixed(1) : formatCount(rate))

const orDash = (value: number | null, format: (value: number) => string) =>
  value === null ? '-' : format(value)

export const ageOfBudget = ({ recent, budgetMs }: ResourceFigures) =>
  `${orDash(recent.oldestAgeMs, formatRoughDuration)} / ${formatDuration(budgetMs)}`

const COLUMNS: [title: string, cell: (figures: ResourceFigures) => string][] = [
  ['Reads/s', ({ recent }) => formatRate(recent.readsPerSecond)],
  ['Near', ({ recent }) => orDash(recent.nearHitRatio, formatPercent)],
  ['Redis', ({ recent }) => orDash(recent.redisHitRatio, formatPercent)],
  ['Loads/s', ({ recent }) => formatRate(recent.loadsPerSecond)],
  [
    'Load time',
    ({ recent }) => orDash(recent.meanLoadMs, (ms) => (ms < 1 ? '<1ms' : formatRoughDuration(ms))),
  ],
  ['Errors/s', ({ recent }) => formatRate(recent.errorsPerSecond)],
  ['Oldest / budget', ageOfBudget],
  ['Stale', ({ measuredStaleRatio }) => orDash(measuredStaleRatio, formatPercent)],
  ['Proof', ({ proofAgeMs, noProofReason }) => noProofReason ?? orDash(proofAgeMs, formatRoughDuration)],
]

export function fleetTable({ resources }: Fleet, maxRows = Infinity): Table {
  return {
    columns: [{ title: 'Resource' }, ...COLUMNS.map(([title]) => ({ title, align: 'right' as const }))],
    rows: Object.entries(resources)
      .slice(0, maxRows)
      .map(([name, figures]) => [name, ...COLUMNS.map(([, cell]) => cell(figures))]),
  }
}

export function headline({ instances, reporters }: Fleet): string {
  if (instances === 0) return 'No instance has reported in the last minute. An idle one does not.'
  const reads = reporters.reduce((sum, { readsPerSecond }) => sum + readsPerSecond, 0)
  return `${plural(instances, 'instance')} reported in the last minute, with ${formatRate(reads)} reads a second now.`
}

/** What somebody on call should not overlook. */
export function remarks({ resources }: Fleet): string[] {
  return Object.entries(resources).flatMap(
    ([name, { bypassedMs, budgetMs, mismatches, noProofReason, recent }]) =>
      [
        mismatches > 0 && `was staler than promised: verify confirmed that ${plural(mismatches, 'time')}.`,
        (noProofReason ?? 'idle') !== 'idle' &&
          `has no proof from its feed (${noProofReason}), and so a plain TTL.`,
        bypassedMs > 0 && `is bypassed for ${formatRoughDuration(bypassedMs)} more.`,
        (recent.oldestAgeMs ?? 0) > budgetMs &&
          'was served past its budget, as staleIfError does while loads fail.',
      ].flatMap((remark) => (remark ? [printable(`${name} ${remark}`)] : [])),
  )
}

/** With `screenLines`, the least busy resources are left out so that it fits. */
export function fleetText(fleet: Fleet, screenLines?: number): string {
  const maxRows = screenLines ? Math.max(1, screenLines - LINES_AROUND_ROWS) : Infinity
  const hidden = Object.keys(fleet.resources).length - maxRows
  const more = hidden > 0 ? `\n…and ${formatCount(hidden)} more. --json has them all.` : ''
  const table = textTable(fleetTable(fleet, maxRows)) + more
  const parts = [`${printable(fleet.namespace)}: ${headline(fleet)}`, table, remarks(fleet).join('\n')]
  return parts.filter(Boolean).join('\n\n')
}
