import { expect, test } from 'vitest'
import { advise } from '../../src/advise/index.js'
import { simulate } from '../../src/simulate/simulate.js'
import type { TraceEvent } from '../../src/simulate/trace.js'
import { generate, merge } from '../../src/simulate/workloads.js'

const KEYS = 10
const READS = 150_000

function* refreshes(periodMs: number, durationMs: number): Generator<TraceEvent> {
  for (let timeMs = periodMs; timeMs < durationMs; timeMs += periodMs) {
    for (let rank = 0; rank < KEYS; rank++) yield { timeMs, op: 'write', key: `key:${rank}` }
  }
}

test.each([
  { readsPerSecond: 0.2, changesEveryMs: 60_000 },
  { readsPerSecond: 0.01, changesEveryMs: 300_000 },
  { readsPerSecond: 1, changesEveryMs: 20_000 },
  { readsPerSecond: 0.1, changesEveryMs: 60_000, jitter: '50%' },
  { readsPerSecond: 0.1, changesEveryMs: 60_000, invalidatedOnWrite: true },
  { readsPerSecond: 0.1, refreshedEveryMs: 300_000 },
  { readsPerSecond: 0.05, refreshedEveryMs: 100_000, invalidatedOnWrite: true },
])('for %j the predictions agree with the simulator within a twentieth', async (load) => {
  const { readsPerSecond, changesEveryMs, refreshedEveryMs, jitter, invalidatedOnWrite } = load as any
  const advice = advise({
    maxStaleness: '60s',
    consistency: 'bounded',
    readsPerSecond,
    changesEvery: changesEveryMs && { milliseconds: changesEveryMs },
    refreshedEvery: refreshedEveryMs && { milliseconds: refreshedEveryMs },
    jitter,
    invalidatedOnWrite,
  })
  const durationMs = (READS / KEYS / readsPerSecond) * 1000
  const poisson = generate({
    keys: KEYS,
    skew: 0,
    readsPerSecond: readsPerSecond * KEYS,
    changesEveryMs,
    durationMs,
  })
  const { reads, policies } = await simulate(
    merge(poisson, refreshes(refreshedEveryMs ?? Infinity, durationMs)),
    {
      budgetMs: advice.ttlMs!,
      policies: [{ name: 'advised', options: { jitter } }],
      invalidateOnWrite: invalidatedOnWrite,
    },
  )
  const { loads, staleReads } = policies[0]!
  const expectNear = (predicted: number | null, measured: number) =>
    expect(Math.abs(predicted! - measured)).toBeLessThanOrEqual(0.05 * measured)
  expectNear(advice.expectedHitRatio, 1 - loads / reads)
  expectNear(advice.expectedStaleRatio, staleReads! / reads)
  expectNear(advice.expectedLoadsPerSecond, loads / KEYS / (durationMs / 1000))
})
