import type { Cache } from 'stalebound'
import type { Invalidation, Read } from '../history.js'
import type { ResourceName } from '../terms.js'
import { caller } from './context.js'
import type { CachedRow } from './resources.js'
import { openTransaction, type Source } from './source.js'
import { attest, type Stage } from './stage.js'
import type { Troubles } from './troubles.js'

export const KEYS = 32
/** The other keys are never written, so that their values live until the bound. */
export const WRITTEN_KEYS = 20

/** What a group of actions on the cache is made from. */
export interface Scene {
  readonly cache: Cache
  readonly stage: Stage
  readonly source: Source
  readonly calls: Calls
}

/** Draws the keys of one process's calls on the cache, and records their results. */
export class Calls {
  private writes = 0

  constructor(
    private readonly stage: Stage,
    private readonly troubles: Troubles,
  ) {}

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
    const wasCutOff = entry?.stale ? this.troubles.wasCutOffOrRecoveringSince(start) : undefined
    const call = { by, resource, keys, hasNearCopies, tightMs, inside, start, end }
    record({ kind: 'read', ...call, rows, entry, wasCutOff })
    // The history is JSON, so types are compared here.
    if (
      resource === 'lagged' &&
      !rows.every(({ date, version }) => date instanceof Date && +date === version)
    )
      attest(this.stage, 'value', `A date did not survive: ${JSON.stringify(rows)}`)
  }

  resolved(call: Omit<Invalidation, 'kind' | 'by' | 'end'>): void {
    const { by, now, record } = this.stage
    record({ kind: 'invalidation', by, ...call, end: now() })
  }

  key(range: number): number {
    const key = this.stage.firstKey() + this.stage.dice.between(0, range)
    caller.getStore()?.keys.push(key)
    return key
  }

  keys(range: number, most: number): number[] {
    return Array.from({ length: this.stage.dice.between(1, most + 1) }, () => this.key(range))
  }

  newId(): string {
    return `${this.stage.by}/${this.writes++}`
  }
}

export const targetsOf = (name: ResourceName, keys: number[]) => keys.map((key) => `${name}:${key}`)
