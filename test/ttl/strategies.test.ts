import { createCache } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, test } from 'vitest'
import { longestFixed, readsOf, runCache } from '../../bench/learning/judge.js'
import { BUDGET_MS, WORKLOADS } from '../../bench/learning/workloads.js'
import { seededRandom } from '../../src/simulate/random.js'
import { generate, MIXED_VOLATILITY } from '../../src/simulate/workloads.js'
import { fingerprint } from '../../src/ttl/fingerprint.js'

function setUp(options) {
  const clock = new ManualClock(0)
  const rows = createCache({ clock, random: seededRandom(1) }).resource('row', {
    maxStaleness: '10m',
    load: () => clock.now(),
    ...options,
  })
  async function readEvery(ms: number, forMs: number, ...keys: string[]) {
    for (const end = clock.now() + forMs; clock.now() < end; clock.jump({ milliseconds: ms })) {
      await rows.getMany(keys)
    }
  }
  return { clock, rows, readEvery }
}

describe('levelling', () => {
  async function reloadsBySecond(maxStaleness: string, seconds: number) {
    const { clock, rows } = setUp({ maxStaleness })
    const perSecond = new Array(seconds + 1).fill(0)
    for (let key = 0; key < 10_000; key++) {
      if (key % 10 === 0) clock.jump('1ms')
      await rows.get(key)
      const { ttlMs } = rows.explain(key).entry!
      expect(ttlMs).toBeLessThanOrEqual(seconds * 1000)
      perSecond[Math.floor((clock.now() + ttlMs - 1) / 1000)]++
    }
    return Math.max(...perSecond)
  }

  test('spreads a burst over the TTL, short or long', async () => {
    expect(await reloadsBySecond('60s', 60)).toBeLessThan(250)
    expect(await reloadsBySecond('1h', 3600)).toBeLessThan(15)
  })

  test('leaves steady traffic its whole TTL', async () => {
    const { clock, rows } = setUp({ maxStaleness: '60s' })
    const shortened: number[] = []
    for (let key = 0; key < 30_000; key++) {
      clock.jump('20ms')
      await rows.get(key)
      if (key > 20_000 && rows.explain(key).entry?.shortenedByMs) shortened.push(key)
    }
    expect(shortened).toEqual([])
  })

  test('a share of jitter only shortens', async () => {
    const { rows } = setUp({ maxStaleness: '100s', jitter: '10%' })
    const keys = Array.from({ length: 500 }, (_, i) => i)
    await rows.getMany(keys)
    const ttls = keys.map((key) => rows.explain(key).entry!.ttlMs / 1000)
    expect([Math.floor(Math.min(...ttls)), Math.ceil(Math.max(...ttls))]).toEqual([90, 100])
  })
})

describe('heat', () => {
  const ttl = { strategy: 'heat', base: '10s', perHit: '10s' }

  test('a quiet key keeps the base TTL', async () => {
    const { rows, readEvery } = setUp({ ttl })
    await readEvery(60_000, 600_000, 'quiet')
    expect(rows.stats().loads).toBe(10)
    expect(rows.explain('quiet').chosenTtlMs).toBe(10_000)
  })

  test('a hot key is kept longer, never past the budget, and cools when the surge ends', async () => {
    const { clock, rows, readEvery } = setUp({ ttl })
    await readEvery(100, 1_500_000, 'hot')
    expect(rows.stats()).toMatchObject({ loads: 3, oldestAgeServedMs: 599_900 })
    expect(rows.explain('hot').estimates?.readsPerSecond).toBeCloseTo(10, 0)
    clock.jump('2m')
    expect((await rows.getEntry('hot')).source).toBe('load')
    expect(rows.explain('hot').chosenTtlMs).toBeLessThan(11_000)
  })
})

describe('learned', () => {
  const ttl = { strategy: 'learned' }

  test('holds the target with fewer loads than any fixed TTL, and knows its stale ratio', async () => {
    const workload = {
      keys: 300,
      readsPerSecond: 10,
      durationMs: 4 * BUDGET_MS,
      changesEveryMs: MIXED_VOLATILITY,
    }
    const reads = readsOf(generate(workload))
    const learned = await runCache(reads, BUDGET_MS, { strategy: 'learned' })
    const staleRatio = learned.staleReads / reads.times.length
    expect(staleRatio).toBeLessThan(0.0125)
    expect(Math.abs(learned.estimatedStaleRatio! - staleRatio)).toBeLessThan(0.002)
    expect(learned.staleRatioDoubt).toBeUndefined()
    const fixed = longestFixed(reads, BUDGET_MS, ({ staleReads }) => staleReads <= learned.staleReads)
    expect(fixed.loads / learned.loads).toBeGreaterThan(1.5)
  })

  test('sees staleness in values that are never reloaded', async () => {
    const reads = readsOf(WORKLOADS['short-lived keys'](1))
    const learned = await runCache(reads, BUDGET_MS, { strategy: 'learned' })
    expect(learned.staleReads / reads.times.length).toBeLessThan(0.0125)
    expect(learned.estimatedStaleRatio).toBeGreaterThan(0.005)
  })

  test('tells keys apart by the fingerprint, and says when it cannot', async () => {
    for (const pick of [(row) => row.version, undefined]) {
      const { clock, rows, readEvery } = setUp({
        ttl: { ...ttl, fingerprint: pick },
        load: (key) => ({ at: clock.now(), version: key === 'busy' ? Math.floor(clock.now() / 60_000) : 0 }),
      })
      expect(rows.stats().staleRatioDoubt).toMatch(/too few/)
      await readEvery(500, 3_600_000, 'busy', 'calm')
      const [busy, calm] = [rows.explain('busy'), rows.explain('calm')]
      if (pick) {
        expect(calm.chosenTtlMs).toBeGreaterThan(busy.chosenTtlMs! * 5)
        expect(busy.estimates?.changesEveryMs).toBeGreaterThan(20_000)
        expect(busy.estimates?.changesEveryMs).toBeLessThan(180_000)
        expect(busy.summary).toMatch(/budget is 10m.*changes about every.*learned TTL is.*reads are stale\.$/)
      } else {
        expect(calm.summary).toMatch(/cannot be trusted: every reload finds a change/)
      }
    }
  })

  test('counts writes as changes, and starts from changesEvery', async () => {
    const { rows, readEvery } = setUp({ ttl, load: () => 1 })
    for (let i = 0; i < 20; i++) {
      await readEvery(1000, 10_000, 'written', 'calm')
      await rows.write('written', () => {})
    }
    const changesEvery = (key) => rows.explain(key).estimates!.changesEveryMs!
    expect(changesEvery('written')).toBeLessThan(30_000)
    expect(changesEvery('calm')).toBeGreaterThan(200_000)

    const firstTtls: number[] = []
    for (const guess of ['1m', '30d']) {
      const guessing = setUp({ ttl: { ...ttl, changesEvery: guess } })
      guessing.clock.jump('1m')
      await guessing.rows.get('a')
      firstTtls.push(guessing.rows.explain('a').chosenTtlMs!)
    }
    expect(firstTtls[1]).toBeGreaterThan(firstTtls[0] * 10)
  })
})

test('fingerprints follow contents, not identity or the order of fields', () => {
  const cyclic: any = {}
  cyclic.self = cyclic
  const values = [0, 1, '1', 1.5, null, undefined, [1, 2], [2, 1], { a: 1, b: 2 }, { a: 2, b: 1 }, cyclic]
  values.push(
    new Date(1),
    new Date(2),
    Buffer.from('a'),
    Buffer.from('b'),
    new Map([[1, 2]]),
    new Map([[1, 3]]),
  )
  expect(new Set(values.map(fingerprint)).size).toBe(values.length)
  expect(fingerprint({ a: [new Date(1)], b: 2 })).toBe(fingerprint({ b: 2, a: [new Date(1)] }))
})
