import type { Trust } from '../../backends/backend.js'
import type { RecentChanges } from '../../memory/recent-changes.js'
import { type Row, Table, type TableKey, USED } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import type { Meter } from '../meter.js'
import { Snapshot } from '../snapshot.js'
import { heapShare } from './heap-share.js'
import { Watches } from './watches.js'

/** What a copy takes beyond its value: its row and index, and its snapshot if it has one. */
const OVERHEAD_BYTES = { row: 150, snapshot: 150, tag: 30 }

/** A value in this process. A plain one has no `snapshot`, which would double its size. */
export class Copy implements Row {
  uses = 0
  position = 0

  constructor(
    readonly key: TableKey,
    readonly value: unknown,
    public since: number,
    /** Until then, a hit has nothing to decide. */
    public freshUntil: number,
    /** When it is of no more use, even to `staleIfError`. */
    readonly expiresAt: number,
    readonly bytes: number,
    readonly trust: Trust,
    readonly snapshot: Snapshot | undefined,
    /** None of its tags was invalidated between its load and this order. */
    public tagsCheckedAt: number,
  ) {}
}

export interface Capacity {
  readonly maxEntries: number
  readonly maxBytes: number | undefined
}

/** A resource's values in this process: all of them on a memory store, the near copies on Redis. */
export class Copies {
  readonly table: Table<Copy>
  readonly watches = new Watches()
  /** These, and those of declarations by the same name that cannot share them. All share invalidations. */
  namesakes: Copies[] = [this]
  private readonly renewAfterMs: number

  /** A copy is served for `trustMs` past the time up to which every invalidation is known. At 0, none is kept. */
  constructor(
    private readonly capacity: Capacity,
    private trustMs: number,
    clock: Clock,
    /** The order of each tag's last invalidation. */
    private readonly tagChanges: RecentChanges,
    private readonly meter: Meter,
  ) {
    const { maxEntries, maxBytes } = capacity
    this.renewAfterMs = Math.min(trustMs / 3, 1000)
    const onEvict = (key: TableKey) => meter.evicted(key)
    this.table = new Table({ clock, maxEntries, maxBytes, whenFull: 'evict', onEvict, bytesOf })
    if (maxBytes === undefined) heapShare.join(this.table, clock.now.bind(clock))
  }

  /** Whether the copy is known not to have been invalidated. If so, it counts as used. */
  use(copy: Copy, now: number, trustMs = this.trustMs): boolean {
    const { trust, snapshot } = copy
    const unconfirmedMs = now - trust.confirmedAt
    if (unconfirmedMs >= this.renewAfterMs) {
      trust.renew(this.renewAfterMs / 3)
      if (unconfirmedMs >= trustMs) return false
    }
    if (snapshot !== undefined && copy.tagsCheckedAt < this.tagChanges.latest) {
      if (this.haveChanged(snapshot.tags, copy.tagsCheckedAt)) return false
      copy.tagsCheckedAt = this.tagChanges.latest
    }
    copy.uses = USED
    return true
  }

  /**
   * The key's value, if it has not been invalidated. It may be past its expiry. With a `trustMs` of Infinity, it
   * is enough that no invalidation is known.
   */
  find(key: TableKey, now: number, trustMs?: number): Snapshot | undefined {
    const copy = this.table.row(key)
    if (copy === undefined || !this.use(copy, now, trustMs)) return undefined
    if (copy.snapshot) {
      review(copy, copy.snapshot, now)
      return copy.snapshot
    }
    const snapshot = new Snapshot(copy.value, copy.since)
    snapshot.expiresAt = snapshot.usefulUntil = copy.expiresAt
    snapshot.leadMs = copy.expiresAt - copy.freshUntil
    return snapshot
  }

  /** Applies a feed's newest proof, if the copy follows one. Gives whether that leaves it fresh. */
  extend(copy: Copy, now: number): boolean {
    const { snapshot } = copy
    if (snapshot?.followed === undefined || !this.use(copy, now)) return false
    review(copy, snapshot, now)
    return now < copy.freshUntil
  }

  /** Whether any of the tags was invalidated after `order`, as far as this process has heard. */
  haveChanged(tags: readonly string[] | undefined, order: number): boolean {
    return tags !== undefined && this.tagChanges.ofTags(tags) > order
  }

  /** Keeps a value whose key has not been invalidated since `order`, unless one of its tags has. */
  keep(key: TableKey, snapshot: Snapshot, trust: Trust | undefined, order: number, now: number): void {
    const { value, since, usefulUntil, tags } = snapshot
    if (trust === undefined || this.trustMs === 0 || snapshot.keeping === 'nowhere') return
    if (usefulUntil <= now || this.haveChanged(tags, order)) return
    const { maxBytes } = this.capacity
    const details = isPlain(snapshot) ? undefined : snapshot
    const bytes = snapshot.bytes + (maxBytes === undefined ? overheadOf(key, details) : 0)
    // Rounding gives small integers, which V8 keeps in the row. Any other number takes an object of its own.
    const copy = new Copy(
      key,
      value,
      Math.floor(since),
      freshUntil(snapshot, now),
      Math.floor(usefulUntil),
      Math.ceil(bytes),
      trust,
      details,
      order,
    )
    if (!this.table.add(copy, now)) this.meter.oversized(key, bytes, maxBytes ?? 0)
    else if (maxBytes === undefined) heapShare.added(bytes)
  }

  /** Drops the key's copy, and sees that no work that is under way keeps another or is joined. */
  forget(key: TableKey): void {
    for (const { table, watches } of this.namesakes) {
      table.delete(key)
      watches.invalidate(key)
    }
  }

  forgetAll(): void {
    for (const copies of this.namesakes) copies.drop()
  }

  close(): void {
    this.trustMs = 0
    this.watches.isCutOff = true
    this.drop()
  }

  private drop(): void {
    this.table.clear()
    this.watches.invalidateAll()
  }
}

const bytesOf = ({ bytes }: Copy) => bytes

function isPlain({
  tags,
  tracker,
  needsHandOut,
  inheritedMs,
  usefulUntil,
  expiresAt,
  boundUntil,
  endsAt,
}: Snapshot): boolean {
  const hasOtherTimes =
    inheritedMs > 0 || usefulUntil !== expiresAt || boundUntil < Infinity || endsAt < Infinity
  return !(tags || tracker || needsHandOut || hasOtherTimes)
}

function overheadOf(key: TableKey, snapshot: Snapshot | undefined): number {
  let bytes = OVERHEAD_BYTES.row + (typeof key === 'string' ? key.length : 0)
  if (snapshot === undefined) return bytes
  for (const tag of snapshot.tags ?? []) bytes += OVERHEAD_BYTES.tag + tag.length
  return bytes + OVERHEAD_BYTES.snapshot
}

/** The copy must be known not to have been invalidated. */
function review(copy: Copy, snapshot: Snapshot, now: number): void {
  snapshot.followed?.catchUp(snapshot, copy.trust)
  copy.since = Math.floor(snapshot.since)
  copy.freshUntil = freshUntil(snapshot, now)
}

/** A strategy may change its mind about the TTL, so it is asked again from time to time. */
function freshUntil(snapshot: Snapshot, now: number): number {
  const refreshAt = snapshot.expiryBy(now) - snapshot.leadMs
  const reviewAt = snapshot.tracker ? now + snapshot.tracker.reviewAfterMs() : Infinity
  return Math.floor(Math.max(snapshot.since, Math.min(refreshAt, reviewAt)))
}
