import type { Tracker } from '../ttl/strategy.js'

/** A value as one load saw it. Times are on the cache's clock. */
export class Snapshot {
  /** When reads stop getting it. A strategy may end it sooner. */
  expiresAt = -Infinity
  /** No read that starts after this gets it: not by joining its load, and not through `staleIfError`. */
  endsAt = Infinity
  /** How long before the expiry a read starts a refresh. */
  leadMs = 0
  /** How old it already was when its load started. That counts toward the budget, but not toward a shorter TTL. */
  inheritedMs = 0
  /** How long after an invalidation its source may still have shown the old data. */
  windowMs = 0
  tags: readonly string[] | undefined = undefined
  tracker: Tracker | undefined = undefined
  /** Whether `staleIfError` supplied it, or a part of it. */
  isStale = false
  /** By the resource's `sizeOf`. */
  bytes = 0

  constructor(
    readonly value: unknown,
    /** When its load started, less `inheritedMs`. Nothing ever moves this later. */
    readonly since: number,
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

  /**
   * A load that started within the window after a change may have read the data from before it, so its value
   * ends with the window. A refresh before then could do no better.
   */
  endWithWindow(changedAt: number): void {
    const windowEnd = changedAt + this.windowMs
    if (this.windowMs === 0 || this.since >= windowEnd) return
    this.endsAt = Math.min(this.endsAt, windowEnd)
    if (this.expiresAt <= windowEnd) return
    this.expiresAt = windowEnd
    this.leadMs = 0
  }
}
