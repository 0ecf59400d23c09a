import type { Facts } from './facts.js'

/** What a TTL is expected to do to one key. A field is null where a rate that it needs was not given. */
export interface Prediction {
  /** The share of reads that the cache answers. */
  expectedHitRatio: number | null
  /** The share of reads that differ from what the source would answer at that moment. */
  expectedStaleRatio: number | null
  /** How often the source is asked for the key. */
  expectedLoadsPerSecond: number | null
}

const JITTER_STEPS = 32

/** The mean time that an entry with this TTL lives before its key changes or it expires. */
function freshMs({ changesEveryMs, refreshedEveryMs, immutable }: Facts, ttlMs: number): number | undefined {
  if (immutable) return ttlMs
  if (changesEveryMs) return -Math.expm1(-ttlMs / changesEveryMs) * changesEveryMs
  if (!refreshedEveryMs) return undefined
  // The next refresh is equally likely at any point of the coming period.
  return ttlMs < refreshedEveryMs ? ttlMs - ttlMs ** 2 / (2 * refreshedEveryMs) : refreshedEveryMs / 2
}

/** The chance of at least `count` events of a Poisson process, where `mean` are expected. */
function chanceOfAtLeast(count: number, mean: number): number {
  let chance = -Math.expm1(-mean)
  for (let k = 1, exactly = Math.exp(-mean); k < count; k++) {
    exactly *= mean / k
    chance -= exactly
  }
  return Math.max(0, chance)
}

/** Where each refresh empties the cache, the nth load comes after n waits for a read and n - 1 TTLs. */
function loadsPerPeriod(periodMs: number, ttlMs: number, waitMs: number): number {
  if (periodMs > 100 * ttlMs) return periodMs / (ttlMs + waitMs)
  let loads = 0
  for (let n = 1, leftMs = periodMs; leftMs > 0; n++, leftMs -= ttlMs)
    loads += chanceOfAtLeast(n, leftMs / waitMs)
  return loads
}

/** @internal The share of entries whose key changes while they live. */
export function outdatedShare({ changesEveryMs, refreshedEveryMs }: Facts, ttlMs: number): number {
  if (changesEveryMs) return -Math.expm1(-ttlMs / changesEveryMs)
  return refreshedEveryMs ? Math.min(1, ttlMs / refreshedEveryMs) : 0
}

/** @internal With Poisson reads, each cycle is one miss and then the hits that fall in the entry's life. */
export function predict(facts: Facts, ttlMs: number): Prediction {
  const { readsPerSecond, dropsOnChange, jitter } = facts
  if (readsPerSecond === undefined) {
    return { expectedHitRatio: null, expectedStaleRatio: null, expectedLoadsPerSecond: null }
  }
  const share = typeof jitter === 'number' ? jitter : 0
  const ttls = Array.from(
    { length: JITTER_STEPS },
    (_, i) => ttlMs * (1 - (share * (i + 0.5)) / JITTER_STEPS),
  )
  const meanTtlMs = ttlMs * (1 - share / 2)
  const meanFreshMs = ttls.reduce((sum, each) => sum + (freshMs(facts, each) ?? each), 0) / JITTER_STEPS
  const period = facts.refreshedEveryMs
  const waitMs = 1000 / readsPerSecond
  const untilDroppedMs = period
    ? Math.max(0, period / loadsPerPeriod(period, meanTtlMs, waitMs) - waitMs)
    : meanFreshMs
  const lifeMs = dropsOnChange ? untilDroppedMs : meanTtlMs
  const staleMs = dropsOnChange || facts.immutable ? 0 : Math.max(0, meanTtlMs - meanFreshMs)
  const cycleMs = lifeMs + waitMs
  const knowsChanges = dropsOnChange || freshMs(facts, ttlMs) !== undefined
  return {
    expectedHitRatio: lifeMs / cycleMs,
    expectedStaleRatio: knowsChanges ? staleMs / cycleMs : null,
    expectedLoadsPerSecond: 1000 / cycleMs,
  }
}
