import type { Busy } from '../../backends/backend.js'
import { LoadTimeoutError } from '../../errors.js'
import { steadyNow } from '../../time/clock.js'
import { formatDuration } from '../../time/duration.js'
import type { Settings } from '../settings/resource.js'
import type { Request } from './request.js'

/** Leases that end without a value, as under constant writes, must not starve a waiter. */
const MAX_HOLDERS_AWAITED = 3
/** Long enough for the lease of a holder that died to run out. */
const SHORTEST_PATIENCE_MS = 2000

/** One read's wait for loads in other caches. */
export class Wait {
  /** Leases up to this id are not worth waiting for. */
  refusedLease = 0
  private lastSeenLease = 0
  private holders = 0
  private readonly startedAt = steadyNow()

  /** Whether to wait for this holder. If not, the next claim takes a lease beside it. */
  isWorthIt(busy: Busy, request: Request): boolean {
    const isNext = this.holders > 0 && busy.id !== this.lastSeenLease
    if (busy.id !== this.lastSeenLease) this.holders++
    this.lastSeenLease = busy.id
    // If waiters took turns after a failure, the last would hear of it only after all the others had failed.
    if ((isNext && busy.followsFailure) || this.holders > MAX_HOLDERS_AWAITED) this.refusedLease = Infinity
    else if (!request.allows(busy.since)) this.refusedLease = busy.id
    if (busy.id <= this.refusedLease) return false
    request.awaitedLease = Math.min(request.awaitedLease, busy.id)
    return true
  }

  /** Resolves when it is time to claim again. */
  pause(busy: Busy, request: Request, { owner, loadTimeoutMs }: Settings): Promise<void> {
    request.hasPeeked = false
    const waitedMs = steadyNow() - this.startedAt
    if (waitedMs <= Math.max(loadTimeoutMs, SHORTEST_PATIENCE_MS)) return busy.wait(waitedMs)
    throw new LoadTimeoutError(
      `${owner}: another process's load did not settle after ${formatDuration(loadTimeoutMs)} (loadTimeout).`,
    )
  }

  hasSeen(busy: Busy): boolean {
    return busy.id === this.lastSeenLease
  }
}
