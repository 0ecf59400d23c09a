import type { Clock } from '../../time/clock.js'
import type { WaitingLines } from './waiting.js'

/** One caller's bid for a lock. `owner` is unique to it. */
export interface Claim {
  readonly key: string
  readonly owner: string
  readonly ttlMs: number
}

/** Who holds each lock of one name, in either store. */
export interface Holders {
  readonly clock: Clock
  readonly lines: WaitingLines
  /** The fencing token, or 0 if another holds the lock, or waits for it in another process. */
  acquire(claim: Claim): Promise<number>
  /**
   * For this process's first waiter, whose claim has the usual TTL. Gives the fencing token if its turn has come.
   * Otherwise it keeps its place among other processes' waiters, and gives minus the number of those ahead.
   */
  takeTurn(claim: Claim, waitedMs: number): Promise<number>
  /** Gives up the place that `takeTurn` kept. */
  leaveLine(claim: Claim): Promise<unknown>
  /** How long to pause before the next `takeTurn`, when the line has not moved for `stillMs`. */
  retryInMs(key: string, ahead: number, stillMs: number): number
  /** Never shortens the hold, so that a late call cannot undo a longer one. */
  extend(claim: Claim, ttlMs: number): Promise<boolean>
  /** Ends the claim now. The lock stays taken, by nobody, for `keepMs` more if that is above 0. */
  release(claim: Claim, keepMs: number): Promise<boolean>
}
