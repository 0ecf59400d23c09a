import type { TraceEvent } from './trace.js'
import { generate, MIXED_VOLATILITY, merge } from './workloads.js'

/** Generated traffic, with the settings that suit it. The command line can override each. */
export interface Scenario {
  summary: string
  defaults: { maxStaleness: string; targetStaleRatio?: string; warmUp?: string }
  durationMs: number
  events(seed: number): Iterable<TraceEvent>
}

const MINUTE_MS = 60_000
const HOUR_MS = 60 * MINUTE_MS

/** `users` log in within one second, and then each reads its own key once a second. */
export function* loginCohort(users: number, durationMs: number): Generator<TraceEvent> {
  const keys = Array.from({ length: users }, (_, user) => `user:${user}`)
  for (let secondMs = 0; secondMs < durationMs; secondMs += 1000) {
    for (let user = 0; user < users; user++) {
      yield { timeMs: secondMs + Math.floor((user * 1000) / users), op: 'read', key: keys[user] as string }
    }
  }
}

// None ends on a multiple of its budget, where `fixed` would be spared a whole round of loads.
export const SCENARIOS = {
  'top-of-the-minute': {
    summary: '10,000 users log in within one second, then each polls once a second',
    defaults: { maxStaleness: '60s', warmUp: '1s' },
    durationMs: 130_000,
    events(seed) {
      const { durationMs } = this
      const others = generate({ keys: 500, readsPerSecond: 20, durationMs, seed })
      return merge(loginCohort(10_000, durationMs), others)
    },
  },
  'flash-crowd': {
    summary: 'a quiet catalogue, then 3 minutes at 30 times the traffic on 200 items that sell fast',
    defaults: { maxStaleness: '60s' },
    durationMs: 20.5 * MINUTE_MS,
    events(seed) {
      const { durationMs } = this
      return merge(
        generate({ keys: 2000, readsPerSecond: 50, changesEveryMs: HOUR_MS, durationMs, seed }),
        generate({
          keys: 200,
          keyPrefix: 'sale:',
          readsPerSecond: 1450,
          changesEveryMs: 30_000,
          startMs: 8 * MINUTE_MS,
          durationMs: 3 * MINUTE_MS,
          seed: seed + 1,
        }),
      )
    },
  },
  'mixed-volatility': {
    summary: '1,000 keys that change from every 10 seconds to every 12 days',
    defaults: { maxStaleness: '1h', targetStaleRatio: '1%' },
    durationMs: 2.5 * HOUR_MS,
    events(seed) {
      const { durationMs } = this
      return generate({ keys: 1000, readsPerSecond: 100, changesEveryMs: MIXED_VOLATILITY, durationMs, seed })
    },
  },
  'one-rate': {
    summary: '1,000 keys that all change every 10 minutes, which leaves little to learn',
    defaults: { maxStaleness: '10m', targetStaleRatio: '1%' },
    durationMs: 65 * MINUTE_MS,
    events(seed) {
      const { durationMs } = this
      return generate({ keys: 1000, readsPerSecond: 100, changesEveryMs: 10 * MINUTE_MS, durationMs, seed })
    },
  },
} satisfies Record<string, Scenario>
