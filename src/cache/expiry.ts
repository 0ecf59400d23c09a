import type { Found } from '../backends/backend.js'
import { OptionError } from '../errors.js'
import { ExpiringMap } from '../memory/expiring-map.js'
import type { TableKey } from '../memory/table.js'
import { describeKind } from '../options.js'
import type { Clock } from '../time/clock.js'
import { isNegativeOrZero, parseDuration } from '../time/duration.js'
import { HeatStrategy } from '../ttl/heat.js'
import { LearnedStrategy } from '../ttl/learned/strategy.js'
import { Leveller } from '../ttl/levelling.js'
import type { Tracker, TtlStrategy } from '../ttl/strategy.js'
import type { Settings } from './settings/resource.js'
import type { Snapshot } from './snapshot.js'

/** A refresh starts this many load times before the expiry, so that it ends in time even if it is slower. */
const LEAD_IN_LOAD_TIMES = 3
/** What a strategy knows about a key is forgotten when the key has not been loaded for this many budgets. */
const TRACKER_LIFE_IN_BUDGETS = 24

/** Decides when each loaded value expires: the `ttl` option, capped by the budget, then jitter. */
export class Expiry {
  readonly strategy: TtlStrategy | undefined
  private readonly longestTtlMs: number
  private readonly trackers: ExpiringMap<Tracker> | undefined
  private readonly leveller: Leveller
  private readonly keepForLeveller: Leveller

  constructor(
    private readonly settings: Settings,
    clock: Clock,
    private readonly random: () => number,
  ) {
    const { ttl, budgetMs, maxEntries } = settings
    this.longestTtlMs = 'ms' in ttl ? ttl.ms : budgetMs
    this.leveller = new Leveller(this.longestTtlMs)
    this.keepForLeveller = new Leveller(settings.keepForMs)
    if (ttl.strategy === 'heat') this.strategy = new HeatStrategy(ttl, budgetMs)
    if (ttl.strategy === 'learned') this.strategy = new LearnedStrategy(ttl, budgetMs, random, clock.now())
    // With `maxBytes`, nothing else bounds the number of keys.
    const maxTrackers = settings.maxBytes === undefined ? maxEntries : Math.min(maxEntries, 100_000)
    this.trackers = this.strategy && new ExpiringMap({ clock, maxEntries: maxTrackers, whenFull: 'evict' })
  }

  /** What the strategy knows about the key, if anything. */
  known(key: TableKey, now: number): Tracker | undefined {
    return this.trackers?.get(key, now)
  }

  /** Like `known`, but starts to track a new key. Undefined without a strategy. */
  track(key: TableKey, now: number): Tracker | undefined {
    if (this.strategy === undefined) return undefined
    const tracker = this.known(key, now) ?? this.strategy.newTracker(now)
    this.trackers?.set(key, tracker, now, now + this.settings.budgetMs * TRACKER_LIFE_IN_BUDGETS)
    return tracker
  }

  /** The TTL before jitter, where no strategy is in charge. A `ttl` function's may be over the budget, or 0. */
  plainTtlMs(value: unknown, arg: unknown): number {
    const { ttl, owner } = this.settings
    if (ttl.strategy !== 'function') return this.longestTtlMs
    const duration = ttl.ttlOf(value, arg)
    try {
      return isNegativeOrZero(duration) ? 0 : parseDuration('ttl', duration)
    } catch {
      // The parser's message would quote what may be a part of the value.
      const got = describeKind(duration)
      throw new OptionError(`${owner}: ttl must return a duration with its unit, such as '90s'. Got ${got}.`)
    }
  }

  /** Sets the expiry of a value that was just loaded. Jitter leaves it `shortestMs`. */
  plan(
    snapshot: Snapshot,
    key: TableKey,
    arg: unknown,
    loadMs: number,
    shortestMs: number,
    now: number,
  ): void {
    const { budgetMs, ttl } = this.settings
    const { value, since, inheritedMs } = snapshot
    const startedAt = since + inheritedMs
    const tracker = snapshot.isStale ? undefined : this.track(key, now)
    tracker?.loaded(value, since, now)
    const wantedMs = tracker ? tracker.ttlMs(now) : this.plainTtlMs(value, arg)
    if (ttl.strategy === 'function') snapshot.boundUntil = Math.min(snapshot.boundUntil, startedAt + wantedMs)
    if (wantedMs === 0) snapshot.keeping = 'nowhere'
    const boundUntil = Math.min(since + budgetMs, snapshot.boundUntil)
    // A stale value keeps its default expiry, which has passed: it serves only as a fallback.
    if (!snapshot.isStale && wantedMs > 0) {
      const leftMs = Math.max(1, boundUntil - startedAt)
      const chosenMs = Math.min(leftMs, wantedMs)
      const ttlMs = Math.max(
        this.jittered(this.leveller, startedAt, chosenMs, now),
        Math.min(chosenMs, shortestMs),
      )
      // A strategy is asked again on later reads, and may extend its TTL as far as the bound.
      snapshot.expiresAt = Math.min(
        boundUntil,
        startedAt + (tracker ? Math.ceil((leftMs * ttlMs) / chosenMs) : ttlMs),
      )
      snapshot.leadMs = this.leadWithin(loadMs * LEAD_IN_LOAD_TIMES, ttlMs)
      snapshot.tracker = tracker
      if (tracker) tracker.keptShare = ttlMs / chosenMs
    }
    snapshot.usefulUntil = this.usefulUntil(snapshot)
  }

  /** The last proof that a value which follows a feed may use, so that it ends within `keepFor`. */
  lastProofFor(startedAt: number, now: number): number {
    const { keepForMs, budgetMs } = this.settings
    return startedAt + this.jittered(this.keepForLeveller, startedAt, keepForMs, now) - budgetMs
  }

  /** What other processes need in order to treat a value as its loader would. */
  noteOn({ tracker }: Snapshot): string {
    return tracker ? `${tracker.keptShare.toFixed(4)} ${tracker.note()}` : ''
  }

  /** Sets the expiry of a value from the backend. Whoever stored it may have had a larger budget. */
  adopt(snapshot: Snapshot, key: TableKey, { expiresAt, leadMs, note }: Found, now: number): void {
    const longestMs = Math.min(snapshot.inheritedMs + this.longestTtlMs, this.settings.budgetMs)
    snapshot.expiresAt = Math.min(expiresAt, snapshot.since + longestMs)
    snapshot.leadMs = this.leadWithin(leadMs, this.longestTtlMs)
    snapshot.usefulUntil = this.usefulUntil(snapshot)
    const tracker = this.known(key, now) ?? this.track(key, now)
    if (tracker === undefined) return
    tracker.keptShare = Math.min(1, Number.parseFloat(note) || 1)
    tracker.adopt(note.slice(note.indexOf(' ') + 1), snapshot.since, now)
    snapshot.tracker = tracker
  }

  private usefulUntil({ since, boundUntil, expiresAt }: Snapshot): number {
    const { budgetMs, graceMs } = this.settings
    return graceMs > 0 ? Math.min(since + budgetMs, boundUntil) + graceMs : expiresAt
  }

  private leadWithin(wantedMs: number, ttlMs: number): number {
    return this.settings.refreshAhead ? Math.floor(Math.min(wantedMs, ttlMs / 2)) : 0
  }

  private jittered(leveller: Leveller, since: number, ttlMs: number, now: number): number {
    const { jitter } = this.settings
    if (jitter === 'level') return leveller.shorten(since, ttlMs, now)
    if (jitter === 'off') return ttlMs
    return Math.min(ttlMs, Math.ceil(ttlMs * (1 - jitter * this.random())))
  }
}
