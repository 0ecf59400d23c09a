import type { ClientRateLimitInfo, Store } from 'express-rate-limit'
import { createRateLimiter, type PatternOptions, type RateLimitResult } from '../index.js'
import { checkChoice, checkOptionNames } from '../options.js'
import { systemClock, wallNow } from '../time/clock.js'

/** The options of `rateLimitStore`. */
export interface RateLimitStoreOptions extends PatternOptions {
  /** Stores with the same name and `windowMs` share their counts. */
  name: string
  /** `'local'` counts in this process while Redis fails. By default the error goes to express-rate-limit. */
  onStoreError?: 'local' | undefined
}

/** express-rate-limit applies its own limit, which may differ by request, so ours only counts. */
const NO_LIMIT = 1e12
const DEFAULT_WINDOW_MS = 60_000

/** A `store` for express-rate-limit, which keeps its own `limit`, `windowMs`, keys and headers. */
export function rateLimitStore(options: RateLimitStoreOptions): Store {
  checkOptionNames('rateLimitStore', options, ['store', 'name', 'onStoreError', 'clock', 'maxEntries'])
  checkChoice('rateLimitStore: onStoreError', options.onStoreError, ['local', undefined])
  const counterFor = (milliseconds: number) =>
    createRateLimiter({ ...options, algorithm: 'fixed', limit: NO_LIMIT, per: { milliseconds } })
  // Made now, since express-rate-limit would only log a bad option that `init` found.
  let counter = counterFor(DEFAULT_WINDOW_MS)

  const toInfo = ({ remaining, resetMs }: RateLimitResult): ClientRateLimitInfo => ({
    totalHits: NO_LIMIT - remaining,
    resetTime: new Date(wallNow(options.clock ?? systemClock) + resetMs),
  })

  return {
    prefix: `${options.name}:`,
    localKeys: options.store.kind === 'memory',
    init({ windowMs }) {
      counter = counterFor(windowMs)
    },
    increment: (key) => counter.consume(key).then(toInfo),
    async get(key) {
      const info = toInfo(await counter.peek(key))
      return info.totalHits === 0 ? undefined : info
    },
    async decrement(key) {
      await counter.refund(key)
    },
    resetKey: (key) => counter.reset(key),
  }
}
