import {
  createRateLimiter,
  OptionError,
  type PatternOptions,
  type RateLimitAlgorithm,
  type RateLimiter,
  type RateLimiterOptions,
  StoreError,
} from '../../index.js'
import { checkOptionNames } from '../../options.js'
import { countedKey, LONGEST_WINDOW_MS, MAX_LIMIT } from '../rate-limit/foreign.js'

/** The options of `throttlerStorage`. */
export interface ThrottlerStorageOptions extends PatternOptions {
  /** Storages with the same name share their counts. */
  name: string
  /** What to do while Redis fails: count in this process, allow, deny or reject. Default: `'local'`. */
  onStoreError?: RateLimiterOptions['onStoreError'] | 'reject'
}

/** What @nestjs/throttler asks of a storage. It passes milliseconds, and gets seconds. */
export interface ThrottlerStorage {
  increment(
    key: string,
    ttl: number,
    limit: number,
    blockDuration: number,
    throttlerName: string,
  ): Promise<{ totalHits: number; timeToExpire: number; isBlocked: boolean; timeToBlockExpire: number }>
}

const MAX_LIMITERS = 1000

const toSeconds = (ms: number) => Math.ceil(ms / 1000)

/** A `storage` for @nestjs/throttler, which keeps its own limits, keys and headers. */
export function throttlerStorage(options: ThrottlerStorageOptions): ThrottlerStorage {
  checkOptionNames('throttlerStorage', options, ['store', 'name', 'onStoreError', 'clock', 'maxEntries'])
  const { onStoreError = 'local' } = options
  const limiters = new Map<string, RateLimiter>()
  const durations = new Set<number>()

  /** Each route may have its own numbers, and functions may give them anew for each request. */
  function limiterFor(algorithm: RateLimitAlgorithm, limit: number, ms: number): RateLimiter {
    const id = `${algorithm} ${limit} ${ms}`
    const known = limiters.get(id)
    if (known !== undefined) return known
    if (durations.size >= MAX_LIMITERS && !durations.has(ms)) {
      throw new OptionError(
        `throttlerStorage: ttl and blockDuration have had ${MAX_LIMITERS} values, each with counts of its own. Use a few fixed ones.`,
      )
    }
    const limiter = createRateLimiter({
      ...options,
      onStoreError: onStoreError === 'reject' ? undefined : onStoreError,
      algorithm,
      limit: Math.min(Math.floor(limit), MAX_LIMIT),
      per: { milliseconds: Math.min(Math.max(1, Math.ceil(ms)), LONGEST_WINDOW_MS) },
    })
    if (limiters.size >= MAX_LIMITERS) limiters.clear()
    limiters.set(id, limiter)
    durations.add(ms)
    return limiter
  }
  // So that a wrong option fails at the start, and not at the first request.
  limiterFor('fixed', 1, 60_000)

  return {
    async increment(tracked, ttl, limit, blockDuration, throttlerName) {
      const refusal = (waitMs: number) => ({
        totalHits: limit + 1,
        timeToExpire: toSeconds(waitMs),
        isBlocked: true,
        timeToBlockExpire: toSeconds(waitMs),
      })
      if (limit < 1) return refusal(blockDuration > 0 ? blockDuration : ttl)
      const key = countedKey(JSON.stringify([throttlerName, tracked]))
      const hits = limiterFor('sliding', limit, ttl)
      // A block is a window that one refusal fills.
      const blocks = blockDuration <= 0 ? undefined : limiterFor('fixed', 1, blockDuration)

      const [hit, block] = await Promise.all([hits.consume(key), blocks?.peek(key)])
      if (block?.allowed === false) {
        if (hit.allowed) await hits.refund(key)
        return refusal(block.retryAfterMs)
      }
      if (hit.allowed) {
        const totalHits = hits.limit - hit.remaining
        return { totalHits, timeToExpire: toSeconds(hit.resetMs), isBlocked: false, timeToBlockExpire: 0 }
      }
      if (blocks === undefined) return refusal(hit.retryAfterMs)
      const started = await blocks.consume(key)
      // Counting starts again after a block. A long one outlasts the hits anyway.
      if (started.allowed && blockDuration < ttl) await hits.reset(key).catch(unlessStoreError)
      return refusal(started.resetMs)
    },
  }
}

function unlessStoreError(error: unknown): void {
  if (!(error instanceof StoreError)) throw error
}
