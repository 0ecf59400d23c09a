import type { Trust } from '../backends/backend.js'
import type { Tracker } from '../ttl/strategy.js'

/**
 * Where a value may be kept. One is `'local'` while the backend is away: it stays in this process only, for as
 * long as a near copy may outlive an invalidation.
 */
export type Keeping = 'anywhere' | 'local' | 'nowhere'

/** How a value follows a feed. */
export interface Followed {
  /** Names the plan, and the source text of the loader. */
  readonly proofId: string
  /** No proof moves its age on past this. */
  readonly provableTo: number
  /** That of the lease that it was loaded under, once the backend has confirmed it. */
  leaseId: number
  /** Its load had ended this long after the lease was granted. */
  loadMs: number
  /** For a local copy that has not been invalidated: applies the newest proof. */
  catchUp(snapshot: Snapshot, trust: Trust): void
}

/** A value as one load saw it. Times are on the cache's clock. */
export class Snapshot {
  /** When reads stop getting it. A strategy may end it sooner. */
  expiresAt = -Infinity
  /** When not even `staleIfError` or a strategy has a use for it. */
  usefulUntil = -Infinity
  /** The end that a `ttl` function or an inner value gave it. It is stale after this, as it is past the budget. */
  boundUntil = Infinity
  /** No read that starts after this gets it: not by joining its load, and not through `staleIfError`. */
  endsAt = Infinity
  /** How long before the expiry a read starts a refresh. */
  leadMs = 0
  /** How old it already was when its load started. That counts toward the budget, but not toward a shorter TTL. */
  inheritedMs = 0
  /** How long after an invalidation its source may still have shown the old data. */
  windowMs = 0
  keeping: Keeping = 'anywhere'
  tags: readonly string[] | undefined = undefined
  tracker: Tracker | undefined = undefined
  followed: Followed | undefined = undefined
  /** Whether `staleIfError` supplied it, or a part of it. */
  isStale = false
  /** Whether each caller needs its own copy of some part. */
  needsHandOut = false
  /** By the resource's `sizeOf`, or by estimate. */
  bytes = 0

  constructor(
    readonly value: unknown,
    /** When its load started, less `inheritedMs`. Only a feed's proof moves this later. */
    public since: number,
  ) {}

  expiryBy(now: number): number {
    const { tracker } = this
    if (tracker === undefined) return this.expiresAt
    const ttlMs = Math.ceil(tracker.ttlMs(now) * tracker.keptShare)
    return Math.min(this.expiresAt, this.since + this.inheritedMs + ttlMs)
  }

  isDueForRefresh(now: number): boolean {
    return this.leadMs > 0 && now >= this.expiryBy(now) - this.leadMs
  }

  /** Counts its age from a time at which it is proved to have been current. `inheritedMs` still leads to its load. */
  renew(provenAt: number, ttlMs: number): void {
    const laterMs = Math.max(0, provenAt - this.since)
    this.since += laterMs
    this.inheritedMs -= laterMs
    this.expiresAt = Math.max(this.expiresAt, Math.min(this.since + ttlMs, this.boundUntil, this.endsAt))
  }

  /** A refresh before such an end could do no better, and would be one load more. */
  endAt(time: number): void {
    this.endsAt = Math.min(this.endsAt, time)
    this.usefulUntil = Math.min(this.usefulUntil, time)
    this.expiresAt = Math.min(this.expiresAt, time)
    if (time < Infinity) this.leadMs = 0
  }

  /**
   * A load that started within the window after a change may have read the data from before it. Its value is
   * kept for one commit window from its own start, so that the second loads are spread as the first were, or
   * until the source's lag has passed too. A strong resource does not keep it at all.
   */
  applyWindow(
    changedAt: number,
    { commitWindowMs, isStrong }: { commitWindowMs: number; isStrong: boolean },
  ): void {
    const startedAt = this.since + this.inheritedMs
    // A backend that is unsure names a later time. A change after the start would have voided the value.
    const windowEnd = Math.min(changedAt, startedAt) + this.windowMs
    if (this.windowMs === 0 || startedAt >= windowEnd) return
    if (isStrong) this.keeping = 'nowhere'
    const mayBeUncommitted = startedAt < changedAt + commitWindowMs
    this.endAt(
      isStrong ? -Infinity : Math.max(windowEnd, mayBeUncommitted ? startedAt + commitWindowMs : -Infinity),
    )
  }
}
