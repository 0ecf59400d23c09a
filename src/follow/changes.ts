import type { Drops } from '../backends/backend.js'
import { keyFromText } from '../memory/key-index.js'
import type { Feed, FeedReport, FeedTarget } from './feed.js'
import { type Plan, planTag, rowTag } from './plan.js'
import { type Standing, THIS_WRITE } from './progress.js'

/** Past this many changed values of one column in one poll, all that follows it is dropped at once. */
const MAX_VALUES = 20_000

const DISPROVED = {
  reason: 'mismatch',
  message: 'verify found a value that had changed though the feed saw no change.',
} as const

interface TableChanges {
  mayAllHaveChanged: boolean
  readonly valuesByColumn: Map<string, Set<string>>
}

/** What one poll found, and what that means for each plan. */
export class Changes {
  private readonly byTable = new Map<string, TableChanges>()

  constructor(
    readonly report: FeedReport,
    feed: Feed,
  ) {
    for (const { table, column, value } of report.changes) {
      const changes = this.byTable.get(table) ?? { mayAllHaveChanged: false, valuesByColumn: new Map() }
      this.byTable.set(table, changes)
      if (column === undefined) changes.mayAllHaveChanged = true
      else if (value !== undefined)
        changes.valuesByColumn.set(
          column,
          (changes.valuesByColumn.get(column) ?? new Set()).add(feed.spell?.(String(value)) ?? String(value)),
        )
    }
  }

  /** Adds what must be dropped to `drops`, and gives the plan's new standing. `settles` is for `sync`. */
  applyTo(standing: Standing, isDisproved: boolean, drops: Drops, settles: boolean): Standing {
    const { plan, until } = standing
    const gap = isDisproved ? DISPROVED : this.gapIn(plan)
    const endsProof =
      gap !== undefined || plan.targets.some(({ table, column }) => !column && this.byTable.has(table))
    const isNew = standing.provesAfter === undefined
    const isUnsettled = endsProof || standing.isUnsettled
    const dropsAll = isNew || (settles && isUnsettled) || plan.targets.some((target) => this.isSwept(target))
    if (dropsAll) drops.tags.add(planTag(plan))
    else this.dropRows(plan, drops)
    return {
      plan,
      until,
      provesAfter: isNew || endsProof ? THIS_WRITE : standing.provesAfter,
      isUnsettled: (isUnsettled && !dropsAll) || undefined,
      gap: gap && { reason: gap.reason, message: gap.message },
      types: this.report.types && plan.targets.map((target) => this.typeOf(target)),
    }
  }

  private typeOf({ table, column }: FeedTarget): string {
    return this.report.types?.find((each) => each.table === table && each.column === column)?.type ?? ''
  }

  private gapIn({ targets }: Plan) {
    const gaps = this.report.gaps?.filter((gap) =>
      targets.some(({ table, column }) => table === gap.table && (gap.column ?? column) === column),
    )
    return gaps?.find(({ reason }) => reason === 'uncovered') ?? gaps?.[0]
  }

  private isSwept(target: FeedTarget): boolean {
    if (target.column === undefined) return false
    return (
      this.byTable.get(target.table)?.mayAllHaveChanged || (this.valuesOf(target)?.size ?? 0) > MAX_VALUES
    )
  }

  private valuesOf({ table, column = '' }: FeedTarget): Set<string> | undefined {
    return this.byTable.get(table)?.valuesByColumn.get(column)
  }

  private dropRows({ resource, version, commitWindowMs, lagMs, targets }: Plan, drops: Drops): void {
    for (const target of targets) {
      const values = [...(this.valuesOf(target) ?? [])]
      if (!target.isKey) {
        for (const value of values) drops.tags.add(rowTag(target, value))
      } else if (values.length > 0) {
        drops.keys.push({ resource, version, commitWindowMs, lagMs, keys: values.map(keyFromText) })
      }
    }
  }
}
