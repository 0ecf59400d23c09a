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
  // A refresh that drops the entry starts the next one in step with the schedule.
  const period = facts.refreshedEveryMs
  const untilDroppedMs = period ? period / Math.ceil(period / meanTtlMs) : meanFreshMs
  const lifeMs = dropsOnChange ? untilDroppedMs : meanTtlMs
  const staleMs = dropsOnChange || facts.immutable ? 0 : Math.max(0, meanTtlMs - meanFreshMs)
  const cycleMs = lifeMs + 1000 / readsPerSecond
  const knowsChanges = dropsOnChange || freshMs(facts, ttlMs) !== undefined
  return {
    expectedHitRatio: lifeMs / cycleMs,
    expectedStaleRatio: knowsChanges ? staleMs / cycleMs : null,
    expectedLoadsPerSecond: 1000 / cycleMs,
  }
}
