import type { InvalidationError } from '../errors.js'
import type { NoProofReason } from '../follow/feed.js'
import type { TableKey } from '../memory/table.js'
import type { CacheWarningCode, Emitters, Events } from './events.js'
import { keyText } from './keys.js'
import type { Snapshot } from './snapshot.js'

/** Counts what happens to one resource, and tells the cache's listeners. */
export class Meter {
  hits = 0
  misses = 0
  loads = 0
  loadErrors = 0
  refreshes = 0
  evictions = 0
  staleServed = 0
  redisHits = 0
  verifiedHits = 0
  staleVerifiedHits = 0
  mismatches = 0
  loadMs = 0
  /** The oldest ages served since `takeOldestAge` was last called, and before that. */
  private oldestAgeMs = 0
  private earlierOldestAgeMs = 0
  /** Evictions happen while the table is being changed, so their listeners are called later. */
  private readonly evictedKeys: TableKey[] = []
  private readonly emit: Emitters

  constructor(
    private readonly resource: string,
    private readonly events: Events,
  ) {
    this.emit = events.emit
  }

  hit(key: TableKey, source: 'memory' | 'redis', ageMs: number): void {
    this.hits++
    this.served(ageMs)
    this.emit.hit?.({ type: 'hit', resource: this.resource, key: keyText(key), source, ageMs })
  }

  served(ageMs: number): void {
    if (ageMs > this.oldestAgeMs) this.oldestAgeMs = ageMs
  }

  get oldestAgeServedMs(): number {
    return Math.max(this.oldestAgeMs, this.earlierOldestAgeMs)
  }

  takeOldestAge(): number {
    const { oldestAgeMs } = this
    this.earlierOldestAgeMs = this.oldestAgeServedMs
    this.oldestAgeMs = 0
    return oldestAgeMs
  }

  miss(key: TableKey): void {
    this.misses++
    this.emit.miss?.({ type: 'miss', ...this.about(key) })
  }

  loaded(key: TableKey, snapshot: Snapshot, startedAt: number, now: number, background: boolean): void {
    this.loadMs += now - startedAt
    this.emit.load?.({
      type: 'load',
      ...this.about(key),
      value: snapshot.value,
      durationMs: now - startedAt,
      background,
      keptMs: snapshot.keeping === 'anywhere' ? snapshot.expiryBy(now) - now : 0,
      tags: snapshot.tags,
    })
  }

  loadFailed(key: TableKey, error: unknown, durationMs: number, background: boolean): void {
    this.loadErrors++
    this.loadMs += durationMs
    this.emit['load-error']?.({ type: 'load-error', ...this.about(key), error, durationMs, background })
  }

  stale(key: TableKey, ageMs: number): void {
    this.staleServed++
    this.emit.stale?.({ type: 'stale', ...this.about(key), ageMs })
  }

  verified(isStale: boolean): void {
    this.verifiedHits++
    if (isStale) this.staleVerifiedHits++
  }

  mismatched(key: TableKey): void {
    this.mismatches++
    this.emit.mismatch?.({ type: 'mismatch', ...this.about(key) })
  }

  proofChanged(reason: NoProofReason | undefined, message: string | undefined): void {
    this.emit.feed?.({ type: 'feed', resource: this.resource, reason, message })
  }

  evicted(key: TableKey): void {
    this.evictions++
    if (this.emit.evict === undefined || this.evictedKeys.push(key) > 1) return
    void Promise.resolve().then(() => {
      for (const evicted of this.evictedKeys.splice(0))
        this.emit.evict?.({ type: 'evict', ...this.about(evicted) })
    })
  }

  invalidated(key: TableKey): void {
    this.emit.invalidate?.({ type: 'invalidate', ...this.about(key) })
  }

  cleared(): void {
    this.emit.clear?.({ type: 'clear', resource: this.resource })
  }

  badEntry(key: TableKey): void {
    this.emit['bad-entry']?.({ type: 'bad-entry', ...this.about(key) })
  }

  oversized(key: TableKey, bytes: number, limitBytes: number): void {
    this.emit.oversized?.({ type: 'oversized', ...this.about(key), bytes, limitBytes })
  }

  fenceExpired(key: TableKey): void {
    this.emit['fence-expired']?.({ type: 'fence-expired', ...this.about(key) })
  }

  invalidationFailed(error: InvalidationError): void {
    this.events.invalidationFailed(error, this.resource)
  }

  /** Once for each resource and code. */
  warn(code: CacheWarningCode, message: string, reason?: string): void {
    this.events.warn(code, message, this.resource, reason)
  }

  private about(key: TableKey) {
    return { resource: this.resource, key: keyText(key) }
  }
}
