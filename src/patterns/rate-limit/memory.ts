import { partitionOf } from '../../redis/keys.js'
import { LiveTable, type MemorySettings } from '../live-table.js'
import { type Counts, type RateLimitResult, type Rule, sliceMs, verdict } from './rule.js'

interface Count {
  /** When the whole limit is available again. */
  endsAt: number
}

/** The counts of one algorithm and `perMs`. */
export class CountTables<State extends Count = Count> {
  readonly own: LiveTable<State>
  /** The counters that new keys share while `own` is full. */
  readonly overflow: LiveTable<State>

  constructor(settings: MemorySettings) {
    this.own = new LiveTable(settings)
    const counters = Math.max(1024, Math.min(settings.maxEntries >> 4, 65_536))
    this.overflow = new LiveTable({ ...settings, maxEntries: counters })
  }
}

/** Each algorithm has a twin in scripts.ts, and a test holds the two to the same answers. */
abstract class MemoryCounts<State extends Count> implements Counts {
  constructor(
    protected readonly rule: Rule,
    private readonly tables: CountTables<State>,
  ) {}

  async spend(key: string, cost: number): Promise<RateLimitResult> {
    return this.answer(key, cost, cost !== 0)
  }

  async peek(key: string, cost: number): Promise<RateLimitResult> {
    return this.answer(key, cost, false)
  }

  private answer(key: string, cost: number, spends: boolean): RateLimitResult {
    const { own, overflow } = this.tables
    const now = Math.floor(own.settings.clock.now())
    const state = own.get(key, now)
    if (state !== undefined) return this.count(own, key, state, cost, spends, now)
    const hasRoom = own.size < own.settings.maxEntries
    if (hasRoom && overflow.size === 0) return this.count(own, key, undefined, cost, spends, now)
    const counter = String(partitionOf(key, overflow.settings.maxEntries))
    const shared = overflow.get(counter, now)
    if (hasRoom) {
      // The key may have been counted there, so its own count starts from that.
      const copy = shared && structuredClone(shared)
      if (copy && spends) own.put(key, copy, now, copy.endsAt)
      return this.count(own, key, copy, cost, spends, now)
    }
    // A reset, which gives back more than the limit, must not wipe out what other keys consumed.
    return this.count(overflow, counter, shared, cost, spends && -cost <= this.rule.limit, now)
  }

  private count(
    table: LiveTable<State>,
    key: string,
    found: State | undefined,
    cost: number,
    spends: boolean,
    now: number,
  ): RateLimitResult {
    const state = found ?? this.unused(now)
    const { endsAt } = state
    const result = this.step(state, cost, spends, now)
    if (state.endsAt !== endsAt) table.put(key, state, now, state.endsAt)
    return result
  }

  protected abstract unused(now: number): State
  /** Changes `state` if the cost is spent. */
  protected abstract step(state: State, cost: number, spends: boolean, now: number): RateLimitResult
}

interface Group extends Count {
  count: number
}

/** A window is one group, whose end does not move. */
class FixedCounts extends MemoryCounts<Group> {
  protected unused(now: number): Group {
    return { endsAt: now, count: 0 }
  }

  protected step(window: Group, cost: number, spends: boolean, now: number): RateLimitResult {
    const { limit, perMs } = this.rule
    const resetMs = window.endsAt - now
    if (cost > 0 && window.count + cost > limit) return verdict(limit - window.count, resetMs, resetMs)
    if (spends) {
      window.count = Math.max(0, window.count + cost)
      window.endsAt = window.count === 0 ? now : now + (resetMs || perMs)
    }
    return verdict(limit - window.count, 0, window.endsAt - now)
  }
}

interface History extends Count {
  /** Those that still count, oldest first. */
  readonly groups: Group[]
}

class SlidingCounts extends MemoryCounts<History> {
  protected unused(now: number): History {
    return { endsAt: now, groups: [] }
  }

  protected step(history: History, cost: number, spends: boolean, now: number): RateLimitResult {
    const { limit, perMs } = this.rule
    const { groups } = history
    while (groups[0] !== undefined && groups[0].endsAt <= now) groups.shift()
    let used = 0
    for (const { count } of groups) used += count

    let retryAfterMs = 0
    let excess = cost > 0 ? used + cost - limit : 0
    for (const { endsAt, count } of groups) {
      if (excess <= 0) break
      excess -= count
      retryAfterMs = endsAt - now
    }

    if (spends && retryAfterMs === 0) {
      if (cost > 0) this.add(groups, cost, now + perMs)
      else this.takeBack(groups, -cost)
      used = Math.max(0, used + cost)
      history.endsAt = groups.at(-1)?.endsAt ?? now
    }
    return verdict(limit - used, retryAfterMs, history.endsAt - now)
  }

  private add(groups: Group[], count: number, endsAt: number): void {
    const slice = sliceMs(this.rule)
    const last = groups.at(-1)
    if (last !== undefined && Math.floor(endsAt / slice) <= Math.floor(last.endsAt / slice)) {
      last.endsAt = Math.max(last.endsAt, endsAt)
      last.count += count
    } else {
      groups.push({ endsAt, count })
    }
  }

  private takeBack(groups: Group[], count: number): void {
    for (let owed = count, last = groups.at(-1); owed > 0 && last !== undefined; last = groups.at(-1)) {
      const taken = Math.min(owed, last.count)
      owed -= taken
      last.count -= taken
      if (last.count === 0) groups.pop()
    }
  }
}

interface Bucket extends Count {
  since: number
  /** The tokens missing at `since`, times `perMs`, so that refilling needs no fractions. */
  debt: number
}

class BucketCounts extends MemoryCounts<Bucket> {
  protected unused(now: number): Bucket {
    return { endsAt: now, since: now, debt: 0 }
  }

  protected step(bucket: Bucket, cost: number, spends: boolean, now: number): RateLimitResult {
    const { limit, perMs } = this.rule
    let debt = Math.max(0, bucket.debt - (now - bucket.since) * limit)
    const excess = cost > 0 ? debt - (limit - cost) * perMs : 0
    if (spends && excess <= 0) {
      debt = Math.max(0, debt + cost * perMs)
      bucket.since = now
      bucket.debt = debt
      bucket.endsAt = now + Math.ceil(debt / limit)
    }
    const retryAfterMs = excess > 0 ? Math.ceil(excess / limit) : 0
    return verdict(limit - Math.ceil(debt / perMs), retryAfterMs, Math.ceil(debt / limit))
  }
}

export function memoryCounts(rule: Rule, given: CountTables): Counts {
  // Each algorithm has tables of its own, so they hold only its kind of state.
  const tables: unknown = given
  if (rule.algorithm === 'sliding') return new SlidingCounts(rule, tables as CountTables<History>)
  if (rule.algorithm === 'fixed') return new FixedCounts(rule, tables as CountTables<Group>)
  return new BucketCounts(rule, tables as CountTables<Bucket>)
}
