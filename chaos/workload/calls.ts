import type { Invalidation, Read } from '../history.js'
import type { ResourceName } from '../terms.js'
import type { CachedRow } from './resources.js'
import { openTransaction } from './source.js'
import type { Stage } from './stage.js'

export const KEYS = 32
/** The other keys are never written, so that their values live until the bound. */
export const WRITTEN_KEYS = 20

/** Draws the keys of one process's calls on the cache, and records their results. */
export class Calls {
  private writes = 0

  constructor(private readonly stage: Stage) {}

  answered(
    resource: ResourceName,
    start: number,
    keys: number[],
    rows: readonly CachedRow[],
    entry?: Read['entry'],
    tightMs?: number,
  ): void {
    const { by, hasNearCopies, now, record } = this.stage
    const end = now()
    const inside = openTransaction.getStore()
    record({ kind: 'read', by, resource, keys, rows, hasNearCopies, entry, tightMs, inside, start, end })
    // The history is JSON, so types are compared here.
    if (
      resource === 'lagged' &&
      !rows.every(({ date, version }) => date instanceof Date && +date === version)
    ) {
      record({
        kind: 'mishap',
        rule: 'value',
        by,
        detail: `A date did not survive: ${JSON.stringify(rows)}`,
        end,
      })
    }
  }

  resolved(call: Omit<Invalidation, 'kind' | 'by' | 'end'>): void {
    const { by, now, record } = this.stage
    record({ kind: 'invalidation', by, ...call, end: now() })
  }

  key(range: number): number {
    return this.stage.firstKey() + this.stage.dice.between(0, range)
  }

  keys(range: number, most: number): number[] {
    return Array.from({ length: this.stage.dice.between(1, most + 1) }, () => this.key(range))
  }

  newId(): string {
    return `${this.stage.by}/${this.writes++}`
  }
}

export const targetsOf = (name: ResourceName, keys: number[]) => keys.map((key) => `${name}:${key}`)
