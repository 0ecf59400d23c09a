import { type AdviceCode, codeFor } from './code.js'
import { type AdviceInput, type Facts, readFacts } from './facts.js'
import { adviseFollowing, type FollowingAdvice } from './following.js'
import { type Prediction, predict } from './predict.js'
import { type Cause, causes, changesOften, evictionNote, justify, lagAdjustment } from './reasons.js'

export type { AdviceCode, AdviceInput, Cause, FollowingAdvice, Prediction }

/** Another TTL, and what it would do. */
export interface Alternative extends Prediction {
  /** The TTL that the prediction is for. */
  ttlMs: number
  /** The oldest that an answer could then be: the TTL plus the lag. */
  stalenessWindowMs: number
}

/** The decision record for one resource. */
export interface Advice extends Prediction {
  /** The TTL to set. Null only for immutable data with no stated tolerance. */
  ttlMs: number | null
  /** The oldest that an answer can be: the TTL plus the lag. */
  stalenessWindowMs: number | null
  /** The consistency class. */
  consistency: 'bounded' | 'strong'
  /** What the TTL is for: the `bound` on staleness, a `backstop` because alone it is refused, or `cleanup`. */
  ttlRole: 'bound' | 'backstop' | 'cleanup'
  /** Why this TTL. */
  justification: string
  /** Your own `reason` for the tolerance. */
  reason: string | null
  /** What came off the tolerance. */
  lagMs: number
  /** That subtraction, in words. */
  lagAdjustment: string
  /** The ways in which this cache can disagree with its source. */
  causes: Cause[]
  /** Whether writes should drop entries too. */
  invalidateOnWrite: boolean
  /** Set where following the database's changes would do much better than the TTL. */
  following: FollowingAdvice | null
  /** What the eviction policy does to these keys. */
  evictionNote: string
  /** The range to draw TTLs from, so that keys loaded together do not expire together. */
  jitter: { minMs: number; maxMs: number } | null
  /** For data refreshed on a schedule: the whole budget, or half of it or of the period, whichever is less. */
  schedule: { periodMs: number; full: Alternative; conservative: Alternative } | null
  /** What twice and five times the tolerance would do. Empty without `readsPerSecond`. */
  largerTolerances: (Alternative & { loadsSavedRatio: number })[]
  /** Code to paste. */
  code: AdviceCode | null
}

const USUAL_JITTER = 0.1
const LARGER_BY = [2, 5]

function alternative(facts: Facts, ttlMs: number): Alternative {
  return { ttlMs, stalenessWindowMs: ttlMs + facts.lagMs, ...predict(facts, ttlMs) }
}

function schedule(facts: Facts, budgetMs: number): Advice['schedule'] {
  const periodMs = facts.refreshedEveryMs
  if (periodMs === undefined) return null
  const conservative = alternative(facts, Math.ceil(Math.min(budgetMs, periodMs) / 2))
  return { periodMs, full: alternative(facts, budgetMs), conservative }
}

function largerTolerances(facts: Facts, toleranceMs: number, loadsNow: number | null) {
  if (loadsNow === null) return []
  return LARGER_BY.map((factor) => {
    const larger = alternative(facts, toleranceMs * factor - facts.lagMs)
    return { ...larger, loadsSavedRatio: 1 - (larger.expectedLoadsPerSecond as number) / loadsNow }
  })
}

/**
 * Derives a TTL from a stated tolerance, with the reasons and what to expect of it. It does no I/O.
 * @example advise({ maxStaleness: '120s', consistency: 'bounded', lag: '15s' }).ttlMs // 105000
 */
export function advise(input: AdviceInput): Advice {
  const facts = readFacts(input)
  const { toleranceMs, ttlMs, lagMs, consistency, jitter } = facts
  const record: Advice = {
    ttlMs: null,
    stalenessWindowMs: null,
    consistency,
    ttlRole: facts.immutable ? 'cleanup' : consistency === 'strong' ? 'backstop' : 'bound',
    justification: justify(facts),
    reason: facts.reason ?? null,
    lagMs,
    lagAdjustment: lagAdjustment(facts),
    causes: causes(facts),
    invalidateOnWrite: false,
    following: null,
    evictionNote: evictionNote(facts),
    jitter: null,
    expectedHitRatio: null,
    expectedStaleRatio: null,
    expectedLoadsPerSecond: null,
    schedule: null,
    largerTolerances: [],
    code: null,
  }
  if (toleranceMs === undefined) return record

  const chosen = alternative(facts, ttlMs)
  const share = jitter === 'level' ? USUAL_JITTER : jitter === 'off' ? 0 : jitter
  const shortestMs = ttlMs - Math.floor(ttlMs * share)
  const dropsOnWrite = facts.dropsOnChange || changesOften(facts, ttlMs)
  return {
    ...record,
    ...chosen,
    invalidateOnWrite: dropsOnWrite,
    following: adviseFollowing(facts, ttlMs),
    jitter: { minMs: shortestMs, maxMs: ttlMs },
    schedule: schedule(facts, toleranceMs - lagMs),
    largerTolerances: largerTolerances(facts, toleranceMs, chosen.expectedLoadsPerSecond),
    code: codeFor(facts, { toleranceMs, ttlMs, shortestMs, dropsOnWrite }),
  }
}
