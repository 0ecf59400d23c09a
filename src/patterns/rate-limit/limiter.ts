import { OptionError, StoreError } from '../../errors.js'
import { checkChoice, checkCount, checkName, describe } from '../../options.js'
import { type Duration, formatDuration, parseLifetime } from '../../time/duration.js'
import { checkKey, checkPatternOptions, type PatternKey, type PatternOptions } from '../arguments.js'
import { memorySettings, sharedState } from '../live-table.js'
import { countTables, memoryCounts } from './memory.js'
import { redisCounts } from './redis.js'
import {
  ALGORITHMS,
  type Counts,
  type RateLimitAlgorithm,
  type RateLimitResult,
  type Rule,
  verdict,
} from './rule.js'

/** What `createRateLimiter` takes. */
export interface RateLimiterOptions extends PatternOptions {
  /** Limiters with the same name, `algorithm` and `per` share their counts. */
  name: string
  /**
   * How much one key may consume in `per`: a whole number up to 10¹². A bucket's `remaining` may be off by one
   * once this times `per` in milliseconds passes 2⁵³.
   */
  limit: number
  /** The span of time that `limit` is for, such as `'1m'`. */
  per: Duration
  /**
   * `'sliding'` (the default) never lets more than `limit` through in any span of `per`. `'fixed'` opens a
   * window at a key's first request. `'bucket'` allows a burst of `limit`, and refills evenly over `per`.
   */
  algorithm?: RateLimitAlgorithm | undefined
  /** How many keys have a count of their own in process. Others share counters. 1,000,000 by default. */
  maxEntries?: number | undefined
  /** What to answer when Redis fails: yes, no, or by counting in this process. By default the call rejects. */
  onStoreError?: 'allow' | 'deny' | 'local' | undefined
}

const MAX_LIMIT = 1e12
const RETRY_AFTER_FAILURE_MS = 1000

/** Counts what each key consumes, and refuses what is over the limit. `createRateLimiter` makes one. */
export class RateLimiter {
  /** The name that it was declared with. */
  readonly name: string
  /** How much one key may consume in `perMs`. */
  readonly limit: number
  /** The span of time that `limit` is for. */
  readonly perMs: number
  /** How it counts. */
  readonly algorithm: RateLimitAlgorithm
  private readonly counts: Counts
  private readonly fallback: Counts | undefined = undefined

  /** @internal */
  constructor(options: RateLimiterOptions) {
    checkPatternOptions('createRateLimiter', options, ['name', 'limit', 'per', 'algorithm', 'onStoreError'])
    const { store, algorithm = 'sliding', onStoreError } = options
    this.name = checkName('createRateLimiter: name', options.name)
    this.limit = checkCount('createRateLimiter: limit', options.limit, MAX_LIMIT)
    this.perMs = parseLifetime('createRateLimiter: per', options.per)
    this.algorithm = checkChoice('createRateLimiter: algorithm', algorithm, ALGORITHMS)
    if (onStoreError !== undefined) {
      checkChoice('createRateLimiter: onStoreError', onStoreError, ['allow', 'deny', 'local'])
    }

    const rule: Rule = { algorithm, limit: this.limit, perMs: this.perMs }
    const label = `The limiter ${JSON.stringify(this.name)} (${algorithm}, per ${formatDuration(this.perMs)})`
    if (store.kind === 'memory') {
      this.counts = memoryCounts(rule, sharedState(store, label, options, countTables))
      return
    }
    this.counts = redisCounts(store.link, this.name, rule)
    if (onStoreError === 'local') {
      this.fallback = memoryCounts(rule, countTables(memorySettings(label, options)))
    } else if (onStoreError !== undefined) {
      this.fallback = constantAnswer(onStoreError, rule)
    }
  }

  /** Counts `cost` against the key if all of it fits, and says whether it did. */
  consume(key: PatternKey, cost = 1): Promise<RateLimitResult> {
    return this.ask(key, cost, 'consume')
  }

  /** Says whether `cost` would fit and how much remains, and counts nothing. */
  peek(key: PatternKey, cost = 1): Promise<RateLimitResult> {
    return this.ask(key, cost, 'peek')
  }

  /** Gives back `cost` of what the key consumed most recently. It never gets more than the limit. */
  refund(key: PatternKey, cost = 1): Promise<RateLimitResult> {
    return this.ask(key, cost, 'refund')
  }

  /** Forgets what the key has consumed. It rejects when Redis fails, whatever `onStoreError` says. */
  async reset(key: PatternKey): Promise<void> {
    const text = checkKey('The key', key)
    const everything = Number.MAX_SAFE_INTEGER
    await Promise.all([this.counts(text, -everything, true), this.fallback?.(text, -everything, true)])
  }

  /** Not `async`: a second promise would be a good part of the cost of an in-process call. */
  private ask(key: PatternKey, cost: number, verb: 'consume' | 'peek' | 'refund'): Promise<RateLimitResult> {
    try {
      const text = checkKey('The key', key)
      if (!Number.isInteger(cost) || cost < 0 || cost > this.limit) {
        throw new OptionError(
          `The cost must be a whole number from 0 to the limit of ${this.limit}, got ${describe(cost)}.`,
        )
      }
      const change = verb === 'refund' ? -cost : cost
      const spends = verb !== 'peek' && cost !== 0
      const answer = this.counts(text, change, spends)
      const { fallback } = this
      if (fallback === undefined) return answer
      return answer.catch((error) => {
        if (error instanceof StoreError) return fallback(text, change, spends)
        throw error
      })
    } catch (error) {
      return Promise.reject(error)
    }
  }
}

function constantAnswer(policy: 'allow' | 'deny', { limit, perMs }: Rule): Counts {
  const waitMs = Math.min(perMs, RETRY_AFTER_FAILURE_MS)
  return async () => (policy === 'allow' ? verdict(limit, 0, 0) : verdict(0, waitMs, waitMs))
}

/** Declares a rate limit, such as 100 requests a minute for each user. */
export function createRateLimiter(options: RateLimiterOptions): RateLimiter {
  return new RateLimiter(options)
}
