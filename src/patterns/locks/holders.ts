import type { Clock } from '../../time/clock.js'
import type { WaitingLines } from './waiting.js'

/** One attempt to hold a lock. `owner` is unique to it. */
export interface Claim {
  readonly key: string
  readonly owner: string
  readonly ttlMs: number
}

/** Who holds each lock of one name, in either store. */
export interface Holders {
  readonly clock: Clock
  readonly lines: WaitingLines
  /** The fencing token, or 0 if another holds the lock. */
  acquire(claim: Claim): Promise<number>
  /** Never shortens the hold, so that a late or repeated call cannot undo a longer one. */
  extend(claim: Claim): Promise<boolean>
  release(claim: Claim): Promise<boolean>
  /** How long the first in line waits before it tries again, unless a release in this process wakes it. */
  retryInMs(key: string, failures: number): number
}
