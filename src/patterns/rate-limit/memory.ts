import { partitionOf } from '../../redis/keys.js'
import { LiveTable, type MemorySettings } from '../live-table.js'
import { type Counts, type RateLimitResult, type Rule, sliceMs, verdict } from './rule.js'

interface Count {
  /** When the whole limit is available again. */
  endsAt: number
}

/** Each has a twin in scripts.ts, and a test holds the two to the same answers. */
interface Algorithm<State extends Count> {
  unused(now: number): State
  /** Changes `state` if the cost is spent. */
  step(rule: Rule, state: State, cost: number, spends: boolean, now: number): RateLimitResult
}

/** The counts of one algorithm and `perMs`. New keys share the counters of `overflow` while `own` is full. */
export function countTables(settings: MemorySettings) {
  const counters = Math.max(1024, Math.min(settings.maxEntries >> 4, 65_536))
  return {
    own: new LiveTable<Count>(settings),
    overflow: new LiveTable<Count>({ ...settings, maxEntries: counters }),
  }
}

export function memoryCounts(rule: Rule, { own, overflow }: ReturnType<typeof countTables>): Counts {
  const algorithm: Algorithm<Count> = { fixed, sliding, bucket }[rule.algorithm]

  function count(table: typeof own, key: string, state: Count, cost: number, spends: boolean, now: number) {
    const { endsAt } = state
    const result = algorithm.step(rule, state, cost, spends, now)
    if (state.endsAt !== endsAt) table.put(key, state, now, state.endsAt)
    return result
  }

  return async (key, cost, spends) => {
    const now = Math.floor(own.settings.clock.now())
    const state = own.get(key, now)
    if (state !== undefined) return count(own, key, state, cost, spends, now)
    const unused = algorithm.unused(now)
    const hasRoom = own.size < own.settings.maxEntries
    if (hasRoom && overflow.size === 0) return count(own, key, unused, cost, spends, now)
    const counter = String(partitionOf(key, overflow.settings.maxEntries))
    const shared = overflow.get(counter, now)
    if (hasRoom) {
      // The key may have been counted there, so its own count starts from that.
      const copy = shared && structuredClone(shared)
      if (copy && spends) own.put(key, copy, now, copy.endsAt)
      return count(own, key, copy ?? unused, cost, spends, now)
    }
    // A reset, which gives back more than the limit, must not wipe out what other keys consumed.
    return count(overflow, counter, shared ?? unused, cost, spends && -cost <= rule.limit, now)
  }
}

interface Group extends Count {
  count: number
}

/** A window is one group, whose end does not move. */
const fixed: Algorithm<Group> = {
  unused: (now) => ({ endsAt: now, count: 0 }),
  step({ limit, perMs }, window, cost, spends, now) {
    const resetMs = window.endsAt - now
    if (cost > 0 && window.count + cost > limit) return verdict(limit - window.count, resetMs, resetMs)
    if (spends) {
      window.count = Math.max(0, window.count + cost)
      window.endsAt = window.count === 0 ? now : now + (resetMs || perMs)
    }
    return verdict(limit - window.count, 0, window.endsAt - now)
  },
}

/** `groups` are those that still count, oldest first. */
const sliding: Algorithm<Count & { readonly groups: Group[] }> = {
  unused: (now) => ({ endsAt: now, groups: [] }),
  step(rule, history, cost, spends, now) {
    const { limit, perMs } = rule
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
      if (cost > 0) add(groups, cost, now + perMs, sliceMs(rule))
      else takeBack(groups, -cost)
      used = Math.max(0, used + cost)
      history.endsAt = groups.at(-1)?.endsAt ?? now
    }
    return verdict(limit - used, retryAfterMs, history.endsAt - now)
  },
}

function add(groups: Group[], count: number, endsAt: number, slice: number): void {
  const last = groups.at(-1)
  if (last !== undefined && Math.floor(endsAt / slice) <= Math.floor(last.endsAt / slice)) {
    last.endsAt = Math.max(last.endsAt, endsAt)
    last.count += count
  } else {
    groups.push({ endsAt, count })
  }
}

function takeBack(groups: Group[], count: number): void {
  for (let owed = count, last = groups.at(-1); owed > 0 && last !== undefined; last = groups.at(-1)) {
    const taken = Math.min(owed, last.count)
    owed -= taken
    last.count -= taken
    if (last.count === 0) groups.pop()
  }
}

/** `debt` is the tokens missing at `since`, times `perMs`, so that refilling needs no fractions. */
const bucket: Algorithm<Count & { since: number; debt: number }> = {
  unused: (now) => ({ endsAt: now, since: now, debt: 0 }),
  step({ limit, perMs }, state, cost, spends, now) {
    let debt = Math.max(0, state.debt - (now - state.since) * limit)
    const excess = cost > 0 ? debt - (limit - cost) * perMs : 0
    if (spends && excess <= 0) {
      debt = Math.max(0, debt + cost * perMs)
      state.since = now
      state.debt = debt
      state.endsAt = now + Math.ceil(debt / limit)
    }
    const retryAfterMs = excess > 0 ? Math.ceil(excess / limit) : 0
    return verdict(limit - Math.ceil(debt / perMs), retryAfterMs, Math.ceil(debt / limit))
  },
}
