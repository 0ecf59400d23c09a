import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { LoadMeter } from '../../src/simulate/load-meter.js'
import { namedPolicy, POLICY_NAMES } from '../../src/simulate/policies.js'
import { loginCohort, SCENARIOS } from '../../src/simulate/scenarios.js'
import { simulate } from '../../src/simulate/simulate.js'
import { Source } from '../../src/simulate/source.js'
import { generate, MIXED_VOLATILITY, merge } from '../../src/simulate/workloads.js'

const run = (events, budgetMs, names, options = {}) =>
  simulate(events, { budgetMs, policies: names.map((name) => namedPolicy(name, { budgetMs })), ...options })

const script = (text) =>
  text.split(', ').map((step) => {
    const [seconds, op, key] = step.split(' ')
    return { timeMs: seconds * 1000, op, key }
  })

describe('a short trace, worked out by hand', () => {
  const events = script('0 read a, 0 read b, 4 read a, 5 write a, 6 read a, 9 read a, 10 read a, 11 read a')

  test('a write makes reads stale until the entry expires', async () => {
    const { policies, ...totals } = await run(events, 10_000, ['fixed'])
    expect(totals).toMatchObject({ reads: 7, writes: 1, keys: 2, durationMs: 11_000 })
    expect(policies[0]).toMatchObject({
      loads: 3,
      hitRatio: 4 / 7,
      staleReads: 2,
      oldestAgeMs: 9000,
      peakLoadsPerSecond: 2,
      peakReloadsPerSecond: 1,
      timeline: { binSeconds: 1, peaks: [2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0] },
    })
    expect(policies[0].hitsByAge.flatMap((hits, step) => (hits ? step : []))).toEqual([4, 16, 24, 36])
  })

  test.each([
    [{ invalidateOnWrite: true }, { loads: 3, staleReads: 0, oldestAgeMs: 5000 }],
    [{ maxEntries: 1 }, { loads: 3, staleReads: 4, oldestAgeMs: 7000 }],
    [{ warmUpMs: 1000 }, { loads: 3, peakLoadsPerSecond: 1 }],
  ])('with %j', async (options, expected) => {
    expect((await run(events, 10_000, ['fixed'], options)).policies[0]).toMatchObject(expected)
  })

  test('without writes, staleness is unknown', async () => {
    const { policies } = await run([{ timeMs: 0, op: 'read', key: 'a', count: 4 }], 10_000, ['fixed'])
    expect(policies[0]).toMatchObject({ loads: 1, hitRatio: 0.75, staleReads: null, staleRatio: null })
  })

  test('events out of order are refused', async () => {
    await expect(run(script('2 read a, 1 read a'), 1000, ['fixed'])).rejects.toThrow('out of order')
  })
})

test('fixed agrees with a plain count, and no policy passes the budget', async () => {
  const step = fc.tuple(fc.nat(700), fc.constantFrom('read', 'read', 'write'), fc.constantFrom(...'abc'))
  const property = fc.asyncProperty(fc.array(step, { size: 'medium' }), async (steps) => {
    let timeMs = 1.7e12
    const events = [[0, 'write', 'a'], ...steps].map(([gapMs, op, key]) => {
      timeMs += gapMs
      return { timeMs, op, key }
    })
    const expected = { loads: 0, staleReads: 0 }
    const cached = {}
    for (const { timeMs, op, key } of events) {
      if (op === 'write') cached[key] = { ...cached[key], isStale: true }
      else if (timeMs - cached[key]?.loadedMs < 2000) expected.staleReads += cached[key].isStale
      else {
        cached[key] = { loadedMs: timeMs, isStale: false }
        expected.loads++
      }
    }
    const { policies } = await run(events, 2000, POLICY_NAMES)
    expect(policies[0]).toMatchObject(expected)
    expect(policies.filter(({ oldestAgeMs }) => oldestAgeMs >= 2000)).toEqual([])
  })
  await fc.assert(property, { seed: 2, numRuns: 60 })
})

test.each([
  ['generated writes', { changesEveryMs: 20_000 }, {}],
  ['the model of changes', {}, { changesEveryMs: 20_000 }],
])('Poisson reads and %s give the ratios that theory does', async (_, workload, options) => {
  const events = generate({ keys: 50, skew: 0, readsPerSecond: 50, durationMs: 1_500_000, ...workload })
  const [{ hitRatio, staleRatio }] = (await run(events, 10_000, ['fixed'], options)).policies
  const [rate, ttl, changeRate] = [1, 10, 1 / 20]
  expect(hitRatio).toBeCloseTo((rate * ttl) / (1 + rate * ttl), 2)
  const staleSeconds = ttl - (1 - Math.exp(-changeRate * ttl)) / changeRate
  expect(Math.abs(staleRatio - (rate * staleSeconds) / (1 + rate * ttl))).toBeLessThan(0.01)
})

describe('follow', () => {
  const everySecond = (from, to) =>
    Array.from({ length: to - from }, (_, i) => ({ timeMs: (from + i) * 1000, op: 'read', key: 'a' }))

  test('loads once for each change, and is stale only until the next poll', async () => {
    const events = [...everySecond(0, 100), ...script('99.5 write a, 99.55 read a'), ...everySecond(100, 200)]
    const [fixed, follow] = (await run(events, 10_000, ['fixed', 'follow'])).policies
    expect(fixed.loads).toBe(20)
    expect(follow).toMatchObject({ loads: 2, staleReads: 1 })
  })

  test('sees a change made during a pause in the reads, and keeps an entry no longer than keepFor', async () => {
    const events = script('0 read a, 0 read b, 100 write a, 200 read a, 200 read b, 700 read b')
    expect((await run(events, 10_000, ['follow'])).policies[0]).toMatchObject({ loads: 4, staleReads: 0 })
  })

  test('follows a model of changes as it does writes', async () => {
    const workload = { keys: 50, skew: 0, readsPerSecond: 50, durationMs: 400_000 }
    const changes = { changesEveryMs: 20_000 }
    const written = await run(generate({ ...workload, ...changes }), 2000, ['follow'])
    const modelled = await run(generate(workload), 2000, ['follow'], changes)
    for (const { policies } of [written, modelled]) {
      expect(policies[0].loads / written.writes).toBeCloseTo(1, 0.7)
      expect(policies[0].staleRatio).toBeLessThan(0.005)
    }
  })

  test('is left out where no changes are known', async () => {
    expect((await run(everySecond(0, 5), 1000, ['level', 'follow'])).policies).toMatchObject([
      { name: 'level' },
    ])
  })
})

test('a cohort expires as a cliff, unless it is levelled', async () => {
  const { policies } = await run(loginCohort(1000, 70_000), 60_000, ['fixed', 'jitter', 'level'])
  const [fixed, jitter, level] = policies.map(({ peakReloadsPerSecond }) => peakReloadsPerSecond)
  expect(fixed).toBe(1000)
  expect(jitter).toBeLessThan(fixed / 4)
  expect(level).toBeLessThan(jitter / 3)
})

test("a policy's result depends on the seed, and not on what runs beside it", async () => {
  const events = [...generate({ keys: 50, readsPerSecond: 50, durationMs: 100_000 })]
  const model = { changesEveryMs: 10_000 }
  const together = await run(events, 5000, POLICY_NAMES, { ...model, curvePoints: 4 })
  for (const [i, name] of POLICY_NAMES.entries()) {
    expect((await run(events, 5000, [name], model)).policies).toEqual([together.policies[i]])
  }
  const reseeded = await run(events, 5000, ['jitter'], { ...model, seed: 2 })
  expect(reseeded.policies[0]).not.toEqual(together.policies[1])
  expect(together.curve.map(({ ttlMs }) => ttlMs)).toEqual([500, 1000, 2000, 5000])
  expect(together.curve.at(-1).loads).toBe(together.policies[2].loads)
})

test('a long timeline keeps its peaks in few bins', () => {
  const meter = new LoadMeter()
  for (const second of [0, 0, 0, 1, 1e9, 1e9]) meter.add(second, true)
  const { binSeconds, peaks } = meter.timeline(1e9)
  expect(peaks.length).toBeLessThanOrEqual(600)
  expect([peaks[0], peaks[Math.floor(1e9 / binSeconds)], peaks.filter(Boolean).length]).toEqual([3, 2, 2])
})

test('the number of keys has a limit', () => {
  const source = new Source(Math.random, undefined, 2)
  expect(['a', 'b', 'a'].map((key) => source.idOf(key))).toEqual([0, 1, 0])
  expect(() => source.idOf('c')).toThrow(/more than 2 keys.*--sample/)
})

describe('workloads', () => {
  test("popularity follows Zipf's law, and volatility is mixed", () => {
    const workload = { keys: 100, readsPerSecond: 10, durationMs: 5e6, changesEveryMs: MIXED_VOLATILITY }
    const counts = { read: new Array(100).fill(0), write: new Array(100).fill(0) }
    for (const { op, key } of generate(workload)) counts[op][key.slice('key:'.length)]++
    expect(counts.read.reduce((a, b) => a + b) / 50_000).toBeCloseTo(1, 1)
    expect(counts.read[0] / counts.read[3]).toBeCloseTo(4, 0)
    expect(Math.max(...counts.write)).toBeGreaterThan(200)
    expect(counts.write.filter((writes) => writes === 0).length).toBeGreaterThan(30)
  })

  test('merge interleaves by time', () => {
    const merged = merge([], script('1 read a, 4 read a'), script('0 read b, 2 read b, 3 read b'))
    expect(Array.from(merged, ({ key }) => key).join('')).toBe('babba')
  })

  test.each(Object.entries(SCENARIOS))('%s is in order and lasts as long as it says', (_, scenario) => {
    let lastMs = 0
    for (const { timeMs } of scenario.events(1)) lastMs = timeMs >= lastMs ? timeMs : Number.NaN
    expect(lastMs / scenario.durationMs).toBeCloseTo(1, 2)
  })
})
