import type { Trust } from '../../backends/backend.js'
import type { RecentChanges } from '../../memory/recent-changes.js'
import { type Row, Table, type TableKey, USED } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import type { Meter } from '../meter.js'
import type { Settings } from '../settings/resource.js'
import { Snapshot } from '../snapshot.js'
import { Watches } from './watches.js'

/** A value in this process. A plain one has no `snapshot`, which would double its size. */
export class Copy implements Row {
  uses = 0
  position = 0

  constructor(
    readonly key: TableKey,
    readonly value: unknown,
    readonly since: number,
    /** Until then, a hit has nothing to decide. */
    public freshUntil: number,
    /** When it is of no more use, even to `staleIfError`. */
    readonly expiresAt: number,
    readonly trust: Trust,
    readonly snapshot: Snapshot | undefined,
    /** None of its tags was invalidated between its load and this order. */
    public tagsCheckedAt: number,
  ) {}
}

/** A resource's values in this process: all of them on a memory store, the near copies on Redis. */
export class Copies {
  readonly table: Table<Copy>
  readonly watches = new Watches()
  private readonly renewAfterMs: number

  /** A copy is served for `trustMs` past the time up to which every invalidation is known. At 0, none is kept. */
  constructor(
    private readonly settings: Settings,
    public trustMs: number,
    clock: Clock,
    /** The order of each tag's last invalidation. */
    private readonly tagChanges: RecentChanges,
    private readonly meter: Meter,
  ) {
    const { maxEntries, maxBytes } = settings
    this.renewAfterMs = Math.min(trustMs / 3, 1000)
    this.table = new Table({
      clock,
      maxEntries,
      whenFull: 'evict',
      onEvict: (key) => meter.evicted(key),
      maxBytes,
      bytesOf: maxBytes === undefined ? undefined : ({ snapshot }) => snapshot?.bytes ?? 0,
    })
  }

  /** Whether the copy is known not to have been invalidated. If so, it counts as used. */
  use(copy: Copy, now: number): boolean {
    const { trust, snapshot } = copy
    const unconfirmedMs = now - trust.confirmedAt
    if (unconfirmedMs >= this.renewAfterMs) {
      trust.renew(this.renewAfterMs / 3)
      if (unconfirmedMs >= this.trustMs) return false
    }
    if (snapshot !== undefined && copy.tagsCheckedAt < this.tagChanges.latest) {
      if (this.haveChanged(snapshot.tags, copy.tagsCheckedAt)) return false
      copy.tagsCheckedAt = this.tagChanges.latest
    }
    copy.uses = USED
    return true
  }

  /** The key's value, if it has not been invalidated. It may be past its expiry, kept for `staleIfError`. */
  find(key: TableKey, now: number): Snapshot | undefined {
    const copy = this.table.row(key)
    if (copy === undefined || now >= copy.expiresAt || !this.use(copy, now)) return undefined
    if (copy.snapshot) {
      copy.freshUntil = freshUntil(copy.snapshot, now)
      return copy.snapshot
    }
    const snapshot = new Snapshot(copy.value, copy.since)
    snapshot.expiresAt = copy.expiresAt
    snapshot.leadMs = copy.expiresAt - copy.freshUntil
    return snapshot
  }

  /** Whether any of the tags was invalidated after `order`, as far as this process has heard. */
  haveChanged(tags: readonly string[] | undefined, order: number): boolean {
    return tags !== undefined && this.tagChanges.ofTags(tags) > order
  }

  /** Keeps a value whose key has not been invalidated since `order`, unless one of its tags has. */
  keep(key: TableKey, snapshot: Snapshot, trust: Trust | undefined, order: number, now: number): void {
    if (trust === undefined || this.trustMs === 0 || this.haveChanged(snapshot.tags, order)) return
    const { budgetMs, graceMs, maxBytes = 0 } = this.settings
    const { value, since, expiresAt, tags, tracker, bytes, inheritedMs } = snapshot
    const usefulUntil = graceMs > 0 ? Math.min(snapshot.endsAt, since + budgetMs + graceMs) : expiresAt
    if (usefulUntil <= now) return
    const isPlain = !tags && !tracker && bytes === 0 && inheritedMs === 0 && usefulUntil === expiresAt
    const details = isPlain ? undefined : snapshot
    const copy = new Copy(key, value, since, freshUntil(snapshot, now), usefulUntil, trust, details, order)
    if (!this.table.add(copy, now)) this.meter.oversized(key, bytes, maxBytes)
  }

  /** Drops the key's copy, and sees that no work that is under way keeps another or is joined. */
  forget(key: TableKey): void {
    this.table.delete(key)
    this.watches.invalidate(key)
  }

  forgetAll(): void {
    this.table.clear()
    this.watches.invalidateAll()
  }

  close(): void {
    this.trustMs = 0
    this.forgetAll()
  }
}

/** A strategy may change its mind about the TTL, so it is asked again from time to time. */
function freshUntil(snapshot: Snapshot, now: number): number {
  const refreshAt = snapshot.expiryBy(now) - snapshot.leadMs
  return snapshot.tracker
    ? Math.min(refreshAt, Math.floor(now + snapshot.tracker.reviewAfterMs()))
    : refreshAt
}
