import type { Store } from 'stalebound'
import type { Dice } from '../dice.js'
import type { Failure, HistoryEvent } from '../history.js'

/** What a workload runs on. */
export interface Stage {
  /** Names this process in the history. */
  readonly by: string
  readonly store: Store
  readonly hasNearCopies: boolean
  readonly dice: Dice
  now(): number
  record(event: HistoryEvent): void
  /** Added to each key, tag and owner. It stays 0 for contention, and rises for churn. */
  firstKey(): number
}

/** One kind of call in the mix. `run` records its success; a rejection is recorded for it. */
export interface Action {
  readonly operation: Failure['operation']
  readonly weight: number
  run(): Promise<unknown>
}

export const errorWithCode = (code: string) => Object.assign(new Error(code), { code })
