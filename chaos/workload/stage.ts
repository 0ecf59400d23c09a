import type { Store } from 'stalebound'
import type { Dice } from '../dice.js'
import type { Attestation, Failure, HistoryEvent } from '../history.js'

/** What a workload runs on. */
export interface Stage {
  /** Names this process in the history. */
  readonly by: string
  readonly store: Store
  readonly hasNearCopies: boolean
  /** Which of the application's releases it runs. Default: the first. */
  readonly release?: number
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

/** Records that a rule was applied here, and the problem if there is one. */
export function attest({ by, now, record }: Stage, rule: Attestation['rule'], problem: string | false): void {
  record({ kind: 'attestation', rule, by, problem: problem || undefined, end: now() })
}
