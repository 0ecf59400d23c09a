import type { Tracker } from '../policy/strategy.js'

/** A value as one load saw it. Times are on this process's clock. */
export class Snapshot {
  /** When reads stop getting it. A strategy may end it sooner. */
  expiresAt = -Infinity
  /** How long before the expiry a read starts a refresh. */
  leadMs = 0
  /** How old it already was when its load started. That counts toward the budget, but not toward a shorter TTL. */
  inheritedMs = 0
  tags: readonly string[] | undefined = undefined
  tracker: Tracker | undefined = undefined
  /** Whether `staleIfError` supplied it, or a part of it. */
  isStale = false
  /** How long after an invalidation its source may still have shown the old data. */
  lagMs = 0
  /** By the resource's `sizeOf`. */
  bytes = 0
  /** The value as Redis stores it. */
  encoded: string | undefined = undefined

  constructor(
    readonly value: unknown,
    /** When its load started. Nothing ever moves this later. */
    readonly since: number,
  ) {}

  expiryBy(now: number): number {
    const { tracker } = this
    if (tracker === undefined) return this.expiresAt
    return Math.min(
      this.expiresAt,
      this.since + tracker.inheritedMs + Math.ceil(tracker.ttlMs(now) * tracker.keptShare),
    )
  }
}
