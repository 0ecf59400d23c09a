import { OptionError } from '../errors.js'
import { ExpiringTable, type TableKey } from '../memory/table.js'
import { describe } from '../options.js'
import { Details, type Trust } from '../policy/details.js'
import type { Clock } from '../time/clock.js'
import type { Meter } from './meter.js'
import type { Settings } from './settings.js'
import { Snapshot } from './snapshot.js'
import type { TagStamps } from './tags.js'

/** A resource's entries in this process: all of them on a memory store, the near copies on Redis. */
export class Entries {
  readonly table: ExpiringTable<unknown, Details>
  /** For resources with a `lag`: the keys invalidated so recently that the source may not show it yet. */
  private readonly recentChanges: ExpiringTable<true> | undefined
  private lastClearAt = -Infinity
  private readonly sharedDetails = new WeakMap<Trust, Details>()

  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly tags: TagStamps,
    private readonly meter: Meter,
  ) {
    const { maxEntries, maxBytes, lagMs } = settings
    this.table = new ExpiringTable({
      clock,
      maxEntries,
      whenFull: 'evict',
      onEvict: (key) => meter.evicted(key),
      ...(maxBytes !== undefined && { maxBytes, bytesOf: (details) => details?.bytes ?? 0 }),
    })
    if (lagMs > 0)
      this.recentChanges = new ExpiringTable({ clock, maxEntries: 1_000_000, whenFull: 'refuse' })
  }

  /** Whether an entry can be served with nothing else to do. The hit path's one check of its details. */
  isUntroubled(details: Details, now: number): boolean {
    return (details.trust === undefined || now < details.trust.renewAt) && this.hasValidTags(details)
  }

  /** The key's entry, if it has not been invalidated. It may be past its expiry, kept for `staleIfError`. */
  find(key: TableKey, now: number): Snapshot | undefined {
    const { table } = this
    if (!table.seekLive(key, now)) return undefined
    const details = table.extra
    const snapshot = new Snapshot(table.value, table.since)
    snapshot.expiresAt = Math.min(table.expiresAt, details?.expiresAt ?? Infinity)
    snapshot.leadMs = details?.tracker ? details.leadMs : snapshot.expiresAt - table.since - table.freshMs
    table.markUsed()
    if (details === undefined) return snapshot

    snapshot.inheritedMs = details.inheritedMs
    snapshot.tags = details.tags
    snapshot.tracker = details.tracker
    if (details.tracker) this.planReview(snapshot, now)
    if (!this.hasValidTags(details)) return undefined
    if (details.trust === undefined) return snapshot
    if (now >= details.trust.renewAt) details.trust.renew()
    return now < details.trust.until ? snapshot : undefined
  }

  /** The size that `keep` needs. Apart from it, since `sizeOf` may throw. */
  sizeOf(value: unknown, arg: unknown): number {
    const { sizeOf, owner } = this.settings
    if (sizeOf === undefined) return 0
    const bytes = sizeOf(value, arg)
    if (Number.isFinite(bytes) && bytes >= 0) return Math.ceil(bytes)
    throw new OptionError(`${owner}: sizeOf must return a number of 0 or more, got ${describe(bytes)}.`)
  }

  /** Stores a value that no invalidation has overtaken. `limit` ends even `staleIfError`. */
  keep(key: TableKey, snapshot: Snapshot, now: number, trust?: Trust, limit = Infinity): boolean {
    const { table, settings } = this
    const { since, tracker, bytes, inheritedMs } = snapshot
    const goneAt = Math.min(limit, this.lagWindowEnd(key, snapshot))
    const expiresAt = Math.min(snapshot.expiresAt, goneAt)
    const keptUntil =
      settings.graceMs > 0 ? Math.min(goneAt, since + settings.budgetMs + settings.graceMs) : expiresAt
    if (keptUntil <= now) return false

    let details: Details | undefined
    if (snapshot.tags || tracker || bytes > 0 || inheritedMs > 0 || keptUntil !== expiresAt) {
      details = tracker ?? new Details()
      // The table must give back the old row's bytes before they are overwritten.
      if (tracker && tracker.bytes !== bytes) table.delete(key)
      details.trust = trust
      details.inheritedMs = inheritedMs
      details.expiresAt = expiresAt
      details.leadMs = snapshot.leadMs
      details.tags = snapshot.tags
      details.tagsCheckedAt = this.tags.latest
      details.bytes = bytes
    } else if (trust) {
      details = this.sharedDetails.get(trust)
      if (details === undefined) {
        details = new Details()
        details.trust = trust
        this.sharedDetails.set(trust, details)
      }
    }
    if (!table.set(key, snapshot.value, now, keptUntil, details)) {
      this.meter.oversized(key, bytes, settings.maxBytes ?? 0)
      return false
    }
    table.setAge(since, Math.max(0, expiresAt - since - snapshot.leadMs))
    if (tracker) this.planReview(snapshot, now)
    return true
  }

  /** Like `drop` and then `keep`, but in the same row. */
  replace(key: TableKey, snapshot: Snapshot): void {
    this.noteChange(key)
    if (!this.keep(key, snapshot, snapshot.since)) this.table.delete(key)
  }

  drop(key: TableKey): void {
    this.table.delete(key)
    this.noteChange(key)
  }

  private noteChange(key: TableKey): void {
    if (this.recentChanges === undefined) return
    const now = this.clock.now()
    // Too many changes to remember each: treat them as a change to every key.
    if (!this.recentChanges.set(key, true, now, now + this.rememberMs())) {
      this.recentChanges.clear()
      this.lastClearAt = now
    }
  }

  clear(now: number): void {
    this.table.clear()
    this.recentChanges?.clear()
    this.lastClearAt = now
  }

  /** A load that starts within the lag may end much later, and must still find the change. */
  private rememberMs(): number {
    return this.settings.lagMs + this.settings.loadTimeoutMs
  }

  /** A lagging source may have shown a load the data from before an invalidation. Then it is kept only briefly. */
  private lagWindowEnd(key: TableKey, { since, tags, lagMs }: Snapshot): number {
    if (lagMs === 0) return Infinity
    const keyChangeAt = this.recentChanges?.seek(key) ? this.recentChanges.since : -Infinity
    const end = Math.max(keyChangeAt, this.lastClearAt, this.tags.lastChangeAt(tags)) + lagMs
    return since < end ? end : Infinity
  }

  private hasValidTags(details: Details): boolean {
    if (details.tags === undefined || details.tagsCheckedAt === this.tags.latest) return true
    if (this.tags.changedSince(details.tags, details.tagsCheckedAt)) return false
    details.tagsCheckedAt = this.tags.latest
    return true
  }

  /** Lets the selected entry take the hit path until its strategy should be asked again. */
  private planReview(snapshot: Snapshot, now: number): void {
    const { table } = this
    const expiry = Math.min(snapshot.expiryBy(now), table.extra?.expiresAt ?? Infinity)
    const reviewAt = Math.min(expiry - snapshot.leadMs, now + (snapshot.tracker?.reviewAfterMs() ?? 0))
    table.setAge(snapshot.since, Math.max(0, reviewAt - snapshot.since))
  }
}
