import type { LiveTable } from '../live-table.js'
import { type Counts, type RateLimitResult, type Rule, sliceMs, verdict } from './rule.js'

/** Each algorithm has a twin in scripts.ts, and a test holds the two to the same answers. */
abstract class MemoryCounts<State> implements Counts {
  constructor(
    protected readonly rule: Rule,
    protected readonly table: LiveTable<State>,
  ) {}

  async spend(key: string, cost: number): Promise<RateLimitResult> {
    return this.step(key, cost, cost !== 0, this.now())
  }

  async peek(key: string, cost: number): Promise<RateLimitResult> {
    return this.step(key, cost, false, this.now())
  }

  private now(): number {
    return Math.floor(this.table.settings.clock.now())
  }

  protected abstract step(key: string, cost: number, spends: boolean, now: number): RateLimitResult
}

/** The entry is the count, and its expiry is the window's end. */
class FixedCounts extends MemoryCounts<number> {
  protected step(key: string, cost: number, spends: boolean, now: number): RateLimitResult {
    const { table } = this
    const { limit, perMs } = this.rule
    const isOpen = table.seekLive(key, now)
    let used = isOpen ? table.value : 0
    let resetMs = isOpen ? table.expiresAt - now : 0
    if (cost > 0 && used + cost > limit) return verdict(limit - used, resetMs, resetMs)
    if (spends) {
      used = Math.max(0, used + cost)
      resetMs = used === 0 ? 0 : resetMs || perMs
      if (isOpen && used > 0) table.value = used
      else table.put(key, used, now, now + resetMs)
    }
    return verdict(limit - used, 0, resetMs)
  }
}

interface Group {
  endsAt: number
  count: number
}

/** The entry is the groups that still count, oldest first. */
class SlidingCounts extends MemoryCounts<Group[]> {
  protected step(key: string, cost: number, spends: boolean, now: number): RateLimitResult {
    const { limit, perMs } = this.rule
    const groups = this.table.get(key, now) ?? []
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

    const changes = spends && retryAfterMs === 0
    if (changes) {
      if (cost > 0) this.add(groups, cost, now + perMs)
      else this.takeBack(groups, -cost)
      used = Math.max(0, used + cost)
    }
    const endsAt = groups.at(-1)?.endsAt ?? now
    if (changes) this.table.put(key, groups, now, endsAt)
    return verdict(limit - used, retryAfterMs, endsAt - now)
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

/** The entry is the tokens missing when it was set, times `perMs`, so that refilling needs no fractions. */
class BucketCounts extends MemoryCounts<number> {
  protected step(key: string, cost: number, spends: boolean, now: number): RateLimitResult {
    const { table } = this
    const { limit, perMs } = this.rule
    let debt = table.seekLive(key, now) ? Math.max(0, table.value - (now - table.since) * limit) : 0
    const excess = cost > 0 ? debt - (limit - cost) * perMs : 0
    if (spends && excess <= 0) {
      debt = Math.max(0, debt + cost * perMs)
      table.put(key, debt, now, now + Math.ceil(debt / limit))
    }
    const retryAfterMs = excess > 0 ? Math.ceil(excess / limit) : 0
    return verdict(limit - Math.ceil(debt / perMs), retryAfterMs, Math.ceil(debt / limit))
  }
}

/** `table` must hold the entries of this algorithm and `perMs` only. */
export function memoryCounts(rule: Rule, table: LiveTable<unknown>): Counts {
  if (rule.algorithm === 'sliding') return new SlidingCounts(rule, table as LiveTable<Group[]>)
  return new (rule.algorithm === 'fixed' ? FixedCounts : BucketCounts)(rule, table as LiveTable<number>)
}
