import type { ClientRateLimitInfo, Store } from 'express-rate-limit'
import { ignore } from '../ignore.js'
import {
  createRateLimiter,
  OptionError,
  type PatternOptions,
  type RateLimiter,
  type RateLimitResult,
  UnsupportedError,
} from '../index.js'
import { checkChoice, checkOptionNames, describe } from '../options.js'
import { systemClock, wallNow } from '../time/clock.js'
import { countedKey, LONGEST_WINDOW_MS, MAX_LIMIT } from './rate-limit/foreign.js'

/** The options of `rateLimitStore`. */
export interface RateLimitStoreOptions extends PatternOptions {
  /** Stores with the same name and `windowMs` share their counts. */
  name: string
  /** `'local'` counts in this process while Redis fails. By default the error goes to express-rate-limit. */
  onStoreError?: 'local' | undefined
}

/** express-rate-limit applies its own limit, which may differ by request, so ours only counts. */
const NO_LIMIT = MAX_LIMIT
const DEFAULT_WINDOW_MS = 60_000

/** It may be text, straight from the environment. */
function toWindowMs(windowMs: unknown): number {
  if (Number(windowMs) >= 1) return Math.min(Number(windowMs), LONGEST_WINDOW_MS)
  throw new OptionError(
    `rateLimitStore: windowMs must be a number of milliseconds, got ${describe(windowMs)}.`,
  )
}

/** A `store` for express-rate-limit, which keeps its own `limit`, `windowMs`, keys and headers. */
export function rateLimitStore(options: RateLimitStoreOptions): Store {
  checkOptionNames('rateLimitStore', options, ['store', 'name', 'onStoreError', 'clock', 'maxEntries'])
  checkChoice('rateLimitStore: onStoreError', options.onStoreError, ['local', undefined])
  const counterFor = (windowMs: unknown) =>
    createRateLimiter({
      ...options,
      algorithm: 'fixed',
      limit: NO_LIMIT,
      per: { milliseconds: toWindowMs(windowMs) },
    })
  // express-rate-limit only logs what `init` throws. So options are checked now, and a bad window at each call.
  let made: RateLimiter | undefined = counterFor(DEFAULT_WINDOW_MS)
  let windowMs: unknown
  function counter(): RateLimiter {
    made ??= counterFor(windowMs)
    return made
  }

  const toInfo = ({ remaining, resetMs }: RateLimitResult): ClientRateLimitInfo => ({
    totalHits: NO_LIMIT - remaining,
    resetTime: new Date(wallNow(options.clock ?? systemClock) + resetMs),
  })

  return {
    prefix: `${options.name}:`,
    localKeys: options.store.kind === 'memory',
    init(settings) {
      windowMs = settings.windowMs
      made = undefined
      counter()
    },
    increment: async (key) => toInfo(await counter().consume(countedKey(key))),
    async get(key) {
      const info = toInfo(await counter().peek(countedKey(key)))
      return info.totalHits === 0 ? undefined : info
    },
    async decrement(key) {
      await counter().refund(countedKey(key))
    },
    resetKey: async (key) => await counter().reset(countedKey(key)),
    async resetAll() {
      throw new UnsupportedError(
        'rateLimitStore: resetAll is not supported. Use resetKey, or a store with a new name.',
      )
    },
    // The connections belong to `options.store`, which others may share.
    shutdown: ignore,
  }
}
