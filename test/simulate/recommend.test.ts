import { expect, test } from 'vitest'
import { fixedLoadsAt } from '../../src/simulate/curve.js'
import { fixedTtlPolicy, namedPolicy } from '../../src/simulate/policies.js'
import { recommend } from '../../src/simulate/recommend.js'

const READS = 100_000
const budgetMs = 60_000

const result = (policy, [loads, staleReads = null, peakReloadsPerSecond = 5]) => ({
  ...policy,
  loads,
  staleReads,
  staleRatio: staleReads === null ? null : staleReads / READS,
  peakReloadsPerSecond,
})

/** Each result is `[loads, staleReads, peakReloadsPerSecond]`. The curve's are by TTL in seconds. */
const simulation = (policies, curve = {}) => ({
  reads: READS,
  budgetMs,
  policies: Object.entries(policies).map(([name, figures]) =>
    result(namedPolicy(name, { budgetMs }), figures),
  ),
  curve: Object.entries(curve).map(([seconds, figures]) => result(fixedTtlPolicy(seconds * 1000), figures)),
})

test.each([
  ['the defaults win a tie', { fixed: [1000], jitter: [1005], level: [1010] }, 'level'],
  ['fewer loads win', { fixed: [1000], level: [1100] }, 'fixed'],
  [
    'a far lower peak is worth some loads',
    { fixed: [1000, 0, 900], jitter: [1050, 0, 150], level: [1200, 0, 20] },
    'level',
  ],
  ['but not many', { fixed: [1000, 0, 900], heat: [2000, 0, 20] }, 'fixed'],
  ['a small peak is not worth any', { fixed: [1000, 0, 8], heat: [1100, 0, 3] }, 'fixed'],
  ['learning is not judged without changes', { level: [1000], learned: [500] }, 'level'],
])('%s', (_, policies, expected) => {
  expect(recommend(simulation(policies))).toMatchObject({ policy: expected, meetsTarget: null })
})

const CURVE = { 1: [40_000, 250], 5: [10_000, 1000], 60: [1000, 20_000] }

test('a target picks the cheapest that meets it, and compares with a fixed TTL as fresh', () => {
  expect(recommend(simulation({ level: [1000, 20_000], learned: [5000, 1000] }, CURVE), 0.01)).toEqual({
    policy: 'learned',
    options: { maxStaleness: '1m', ttl: { strategy: 'learned', targetStaleRatio: '1%' } },
    meetsTarget: true,
    loadsSaved: 95_000,
    equallyFreshFixedLoads: 10_000,
  })
})

test.each([
  ['costs more', [12_000, 900]],
  ['misses the target', [5000, 1300]],
])('where learning %s, a plain TTL is recommended', (_, learned) => {
  expect(recommend(simulation({ learned }, CURVE), 0.01).options).toEqual({ maxStaleness: '1m', ttl: '5s' })
})

test('where nothing meets the target, it says so and picks the freshest', () => {
  const recommendation = recommend(simulation({ level: [1000, 20_000] }, CURVE), 0.001)
  expect(recommendation).toMatchObject({ policy: 'ttl 1s', meetsTarget: false })
})

test('the curve is read on logarithmic scales, and not beyond its ends', () => {
  const { curve } = simulation({}, CURVE)
  expect(fixedLoadsAt(curve, 500) / 20_000).toBeCloseTo(1, 2)
  expect([fixedLoadsAt(curve, 100), fixedLoadsAt(curve, 50_000)]).toEqual([undefined, 1000])
})
