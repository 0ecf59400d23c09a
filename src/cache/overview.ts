import type { DeclaredTerms, Overview } from '../backends/overview.js'
import { MAX_DURATION_MS } from '../time/duration.js'
import type { Meter } from './meter.js'
import type { Settings } from './settings/resource.js'
import type { ResourceStats } from './types.js'

/** Adds a declaration. One without `maxStaleness` is a worker's, and says nothing of the resource's readers. */
export function widenTerms(terms: DeclaredTerms | undefined, settings: Settings): DeclaredTerms | undefined {
  if (settings.maxStalenessMs === MAX_DURATION_MS) return terms
  const longest = (name: Exclude<keyof DeclaredTerms, `is${string}`>) =>
    Math.max(terms?.[name] ?? 0, settings[name])
  return {
    budgetMs: longest('budgetMs'),
    lifeMs: longest('lifeMs'),
    commitWindowMs: longest('commitWindowMs'),
    lagMs: longest('lagMs'),
    nearLagMs: settings.isStrong ? 0 : longest('nearLagMs'),
    isStrong: settings.isStrong,
    isMemoized: settings.keyPart !== undefined && settings.key === undefined && !settings.hasTagsByCall,
    isKeyed: settings.key !== undefined,
  }
}

export function overviewOf(
  name: string,
  terms: DeclaredTerms,
  meter: Meter,
  {
    hits,
    misses,
    loads,
    loadErrors,
    staleServed,
    verified,
    mismatches,
    proofAgeMs,
    noProofReason,
  }: ResourceStats,
): Overview {
  const { redisHits, loadMs, staleVerifiedHits: verifiedStale } = meter
  const counts = {
    hits,
    redisHits,
    misses,
    loads,
    loadMs,
    loadErrors,
    staleServed,
    verified,
    verifiedStale,
    mismatches,
  }
  return { name, terms, counts, oldestAgeMs: meter.takeOldestAge(), proofAgeMs, noProofReason }
}
