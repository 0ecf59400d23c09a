import { createCache } from '../cache/cache.js'
import { createFeed } from '../follow/feed.js'
import type { Clock } from '../time/clock.js'
import { ChangeFeed, TABLE } from './change-feed.js'
import { LoadMeter, type Timeline } from './load-meter.js'
import type { Policy } from './policies.js'
import { MAX_KEYS, type Source } from './source.js'

export interface PolicyResult extends Policy {
  /** Calls to the source. */
  loads: number
  hitRatio: number
  /** Reads that got an older version than the source's. Null where no changes are known. */
  staleReads: number | null
  staleRatio: number | null
  oldestAgeMs: number
  peakLoadsPerSecond: number
  /** The same without each key's first load, which no TTL can move. */
  peakReloadsPerSecond: number
  timeline: Timeline
  /** Hits by age, in equal steps from 0 to the budget. */
  hitsByAge: number[]
}

/** What the runs of one simulation share. */
export interface Setting {
  readonly clock: Clock
  readonly source: Source
  readonly budgetMs: number
  readonly warmUpMs: number
  readonly maxEntries: number | undefined
  /** Loads take no time, so those in the background must end before the clock moves. */
  readonly background: Promise<unknown>[]
  /** The time of the first event. */
  startMs: number
  /** The read under way is its key's first. */
  isFirstRead: boolean
}

const AGE_STEPS = 40

/** One policy on a cache of its own, and the count of what it did. */
export class Run {
  readonly cache
  readonly resource
  private readonly loads = new LoadMeter()
  private readonly reloads = new LoadMeter()
  private readonly hitsByAge = new Array<number>(AGE_STEPS).fill(0)
  private reads = 0
  private hits = 0
  private staleReads = 0
  private oldestAgeMs = 0

  constructor(
    private readonly policy: Policy,
    private readonly setting: Setting,
    random: () => number,
  ) {
    this.cache = createCache({
      clock: setting.clock,
      random,
      waitUntil: (work) => setting.background.push(work),
    })
    this.resource = this.cache.resource(policy.name, {
      maxStaleness: { milliseconds: setting.budgetMs },
      maxEntries: setting.maxEntries ?? MAX_KEYS,
      // Loads take no time here, so there is no wait to hide.
      refreshAhead: false,
      // A trace's changes are committed by the time that it shows them.
      commitWindow: '0s',
      ...policy.options,
      // The trace is the whole truth, so `verify` would have nothing to find.
      ...(policy.follows && { follows: this.openFeed(), verify: '0%' }),
      load: (id: number) => this.load(id),
    })
  }

  /** Holds an answer against the source's version at the time of the read. */
  judge(entry: { value: number; ageMs: number; source: string }, trueVersion: number): void {
    this.reads++
    if (entry.value !== trueVersion) this.staleReads++
    if (entry.source === 'load') return
    this.hits++
    if (entry.ageMs > this.oldestAgeMs) this.oldestAgeMs = entry.ageMs
    const step = Math.min(Math.floor((entry.ageMs * AGE_STEPS) / this.setting.budgetMs), AGE_STEPS - 1)
    ;(this.hitsByAge[step] as number)++
  }

  result(areChangesKnown: boolean): PolicyResult {
    return {
      ...this.policy,
      loads: this.loads.total,
      hitRatio: this.hits / this.reads,
      staleReads: areChangesKnown ? this.staleReads : null,
      staleRatio: areChangesKnown ? this.staleReads / this.reads : null,
      oldestAgeMs: this.oldestAgeMs,
      peakLoadsPerSecond: this.loads.peak,
      peakReloadsPerSecond: this.reloads.peak,
      timeline: this.loads.timeline(this.second()),
      hitsByAge: this.hitsByAge,
    }
  }

  private openFeed() {
    const { clock, source } = this.setting
    const feed = new ChangeFeed(() => clock.now())
    source.feeds.push(feed)
    return createFeed(feed).rows(TABLE.table, TABLE.column)
  }

  private load(id: number): number {
    const { clock, source, startMs, warmUpMs, isFirstRead } = this.setting
    const isWarm = clock.now() - startMs >= warmUpMs
    this.loads.add(this.second(), isWarm)
    if (!isFirstRead) this.reloads.add(this.second(), isWarm)
    return source.versionOf(id, clock.now())
  }

  private second(): number {
    return Math.floor(this.setting.clock.now() / 1000)
  }
}
