import { formatDuration } from '../time/duration.js'
import { fixedLoadsAt } from './curve.js'
import type { Policy } from './policies.js'
import type { PolicyResult } from './run.js'
import type { Simulation } from './simulate.js'

export interface Recommendation {
  /** The name of a policy, or of a point on the curve. */
  policy: string
  /** To paste into `cache.resource`. */
  options: { maxStaleness: string } & Policy['options']
  /** Null if no target was set, or staleness is unknown. */
  meetsTarget: boolean | null
  /** Against having no cache. */
  loadsSaved: number
  /** With a target: the loads of a fixed TTL that is as fresh, read off the curve. */
  equallyFreshFixedLoads: number | null
}

/** The learned strategy steers around its target, so it is judged by the band that it keeps to. */
const LEARNED_TOLERANCE = 1.25
/** Halving the peak of reloads is worth this many loads, unless the peak is too small to matter. */
const PRICE_OF_SMOOTHING = 1.25
const NOTABLE_PEAK = 20
/** Loads this close are a tie, which the simpler options win. */
const TIE = 1.02

const least = (results: PolicyResult[], measure: (result: PolicyResult) => number) =>
  results.reduce((best, result) => (measure(result) < measure(best) ? result : best))

const isLearned = ({ options: { ttl } }: Policy) =>
  typeof ttl === 'object' && 'strategy' in ttl && ttl.strategy === 'learned'

const complexity = ({ options }: Policy) => JSON.stringify(options).length + ('jitter' in options ? 100 : 0)

function cheapestSmooth(candidates: PolicyResult[]): PolicyResult {
  const cheapest = least(candidates, ({ loads }) => loads)
  const smoother = candidates.filter(
    ({ loads, peakReloadsPerSecond }) =>
      cheapest.peakReloadsPerSecond >= NOTABLE_PEAK &&
      peakReloadsPerSecond <= cheapest.peakReloadsPerSecond / 2 &&
      loads <= cheapest.loads * PRICE_OF_SMOOTHING,
  )
  if (smoother.length > 0) return cheapestSmooth(smoother)
  return least(
    candidates.filter(({ loads }) => loads <= cheapest.loads * TIE),
    complexity,
  )
}

/**
 * Picks among what was run: the fewest loads, unless a little more buys a much lower peak. With a target for
 * the share of stale reads, it picks among those that met it, or else the freshest.
 */
export function recommend(simulation: Simulation, targetStaleRatio?: number): Recommendation {
  const { curve, reads, budgetMs } = simulation
  // Following takes more than options to paste, so the report speaks of it apart.
  const policies = simulation.policies.filter(({ follows }) => !follows)
  const areChangesKnown = policies.some(({ staleReads }) => staleReads !== null)
  let chosen: PolicyResult
  let meetsTarget: boolean | null = null
  if (areChangesKnown && targetStaleRatio !== undefined) {
    const all = [...policies, ...curve]
    const fresh = all.filter(
      (result) => (result.staleRatio ?? 0) <= targetStaleRatio * (isLearned(result) ? LEARNED_TOLERANCE : 1),
    )
    meetsTarget = fresh.length > 0
    chosen = meetsTarget ? cheapestSmooth(fresh) : least(all, ({ staleReads }) => staleReads ?? 0)
  } else {
    // Without changes to learn from, its figures say nothing about what it would do on the real data.
    const judged = policies.filter((policy) => areChangesKnown || !isLearned(policy))
    chosen = cheapestSmooth(judged.length > 0 ? judged : policies)
  }
  const fixedLoads = meetsTarget === null ? undefined : fixedLoadsAt(curve, chosen.staleReads ?? 0)
  return {
    policy: chosen.name,
    options: { maxStaleness: formatDuration(budgetMs), ...chosen.options },
    meetsTarget,
    loadsSaved: reads - chosen.loads,
    equallyFreshFixedLoads: fixedLoads === undefined ? null : Math.round(fixedLoads),
  }
}
