import { ExpiringMap } from '../../memory/expiring-map.js'
import type { TableKey } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import type { Snapshot } from '../snapshot.js'
import { DATING_ERROR_MS } from './request.js'

const MAX_KEYS = 100_000
const PAUSE_MS = { first: 100, longest: 10_000 }
/** A key that nobody has read for this long after its pause is tried in the foreground again. */
const MEMORY_MS = 10_000

/** Says when a load in the background is worth trying. */
export class Retries {
  /** By key: the `since` of a value whose refresh failed or gained no time, and is not tried again. */
  private readonly futile: ExpiringMap<number>
  /** The keys whose last load failed, under `staleIfError`. */
  private readonly failing: ExpiringMap<{ readonly pauseMs: number; readonly retryAt: number }>

  constructor(
    private readonly clock: Clock,
    private readonly loadTimeoutMs: number,
  ) {
    this.futile = new ExpiringMap({ clock, maxEntries: MAX_KEYS, whenFull: 'evict' })
    this.failing = new ExpiringMap({ clock, maxEntries: MAX_KEYS, whenFull: 'evict' })
  }

  mayRefresh(key: TableKey, { since }: Snapshot, now: number): boolean {
    return since > (this.futile.get(key, now) ?? -Infinity) + DATING_ERROR_MS
  }

  stopRefreshing(key: TableKey, { since, expiresAt }: Snapshot): undefined {
    this.futile.set(key, since, this.clock.now(), expiresAt)
  }

  isFailing(key: TableKey, now: number): boolean {
    return this.failing.size > 0 && this.failing.get(key, now) !== undefined
  }

  /** Whether the pause is over. If so, the key counts as failing for as long as the retry may take. */
  beginRetry(key: TableKey, now: number): boolean {
    const failure = this.failing.get(key, now)
    if (failure === undefined || now < failure.retryAt) return false
    this.failing.set(key, failure, now, now + this.loadTimeoutMs + MEMORY_MS)
    return true
  }

  failed(key: TableKey): void {
    const now = this.clock.now()
    const last = this.failing.get(key, now)
    const pauseMs = last ? Math.min(2 * last.pauseMs, PAUSE_MS.longest) : PAUSE_MS.first
    this.failing.set(key, { pauseMs, retryAt: now + pauseMs }, now, now + pauseMs + MEMORY_MS)
  }

  succeeded(key: TableKey): void {
    if (this.failing.size > 0) this.failing.delete(key)
  }
}
