import type { Found } from '../backends/backend.js'
import { OptionError } from '../errors.js'
import { ExpiringMap } from '../memory/expiring-map.js'
import type { TableKey } from '../memory/table.js'
import { describeKind } from '../options.js'
import type { Clock } from '../time/clock.js'
import { parseLifetime } from '../time/duration.js'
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

  constructor(
    private readonly settings: Settings,
    clock: Clock,
    private readonly random: () => number,
  ) {
    const { ttl, budgetMs, maxEntries } = settings
    this.longestTtlMs = 'ms' in ttl ? ttl.ms : budgetMs
    this.leveller = new Leveller(this.longestTtlMs)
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

  /** The TTL before jitter, where no strategy is in charge. */
  plainTtlMs(value: unknown, arg: unknown): number {
    const { ttl, budgetMs, owner } = this.settings
    if (ttl.strategy !== 'function') return this.longestTtlMs
    const duration = ttl.ttlOf(value, arg)
    try {
      return Math.min(budgetMs, parseLifetime('ttl', duration))
    } catch {
      // The parser's message would quote what may be a part of the value.
      const got = describeKind(duration)
      throw new OptionError(
        `${owner}: ttl must return a duration of at least 1ms, with its unit, such as '90s'. Got ${got}.`,
      )
    }
  }

  /** Sets the expiry of a value that was just loaded. */
  plan(snapshot: Snapshot, key: TableKey, arg: unknown, loadMs: number, now: number): void {
    const { value, since, inheritedMs } = snapshot
    const leftMs = Math.max(1, this.settings.budgetMs - inheritedMs)
    const tracker = this.track(key, now)
    tracker?.loaded(value, since, now)
    const chosenMs = Math.min(leftMs, tracker ? tracker.ttlMs(now) : this.plainTtlMs(value, arg))
    const ttlMs = this.jittered(since + inheritedMs, chosenMs, now)
    snapshot.expiresAt = since + Math.min(inheritedMs + ttlMs, this.settings.budgetMs)
    snapshot.leadMs = this.leadWithin(loadMs * LEAD_IN_LOAD_TIMES, ttlMs)
    if (tracker === undefined) return
    snapshot.tracker = tracker
    tracker.keptShare = ttlMs / chosenMs
    // The strategy is asked again on later reads, and may extend its TTL as far as this.
    snapshot.expiresAt =
      since + Math.min(inheritedMs + Math.ceil(leftMs * tracker.keptShare), this.settings.budgetMs)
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
    const tracker = this.known(key, now) ?? this.track(key, now)
    if (tracker === undefined) return
    tracker.keptShare = Math.min(1, Number.parseFloat(note) || 1)
    tracker.adopt(note.slice(note.indexOf(' ') + 1), snapshot.since, now)
    snapshot.tracker = tracker
  }

  private leadWithin(wantedMs: number, ttlMs: number): number {
    return this.settings.refreshAhead ? Math.floor(Math.min(wantedMs, ttlMs / 2)) : 0
  }

  private jittered(since: number, ttlMs: number, now: number): number {
    const { jitter } = this.settings
    if (jitter === 'level') return this.leveller.shorten(since, ttlMs, now)
    if (jitter === 'off') return ttlMs
    return Math.min(ttlMs, Math.ceil(ttlMs * (1 - jitter * this.random())))
  }
}
