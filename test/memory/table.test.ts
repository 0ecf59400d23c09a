import fc from 'fast-check'
import { LRUCache } from 'lru-cache'
import { ManualClock } from 'stalebound/testing'
import { expect, test, vi } from 'vitest'
import { seededRandom } from '../../src/simulate/random.js'
import { generate } from '../../src/simulate/workloads.js'

/** The hash's secret is drawn when its module loads. */
async function tableWithSecret(secret) {
  vi.resetModules()
  const random = vi.spyOn(Math, 'random').mockReturnValue(secret)
  await import('../../src/memory/hash.js').finally(() => random.mockRestore())
  return { ...(await import('../../src/memory/table.js')), ...(await import('../../src/memory/shard.js')) }
}

const { ExpiringTable } = await tableWithSecret(0.5772)

test('agrees with a Map under random sets, deletes, expiries and sweeps', () => {
  const check = (seed: number, maxEntries: number, keyCount: number) => {
    const [random, clock, model] = [seededRandom(seed), new ManualClock(0), new Map()]
    const table = new ExpiringTable({ clock, maxEntries, whenFull: 'refuse' })
    const below = (n) => Math.floor(random() * n)
    for (let step = 0; step < 4000; step++) {
      const n = below(keyCount)
      const key = [n, `k${n}`, `${n}/the same long ending`, `a long beginning, then ${n}/the same ending`][
        below(4)
      ]
      const [now, choice] = [clock.now(), random()]
      const isLive = (entry) => entry?.expiresAt > now
      if (choice < 0.5) {
        const expiresAt = now + [5, 2000, 2 ** 33, Infinity][below(4)]
        const fits =
          isLive(model.get(key)) ||
          model.size < maxEntries ||
          [...model.values()].filter(isLive).length < maxEntries
        if (table.set(key, step, now, expiresAt) !== fits) return false
        if (fits) model.set(key, { value: step, expiresAt })
      } else if (choice < 0.65) {
        table.delete(key)
        model.delete(key)
      } else if (choice < 0.7) {
        clock.moveTo(now + (choice < 0.651 ? 2 ** 31 : below(500)))
      } else if (table.get(key, now) !== (isLive(model.get(key)) ? model.get(key).value : undefined)) {
        return false
      }
    }
    return true
  }
  const sizes = fc.constantFrom(1, 10, 100, 100_000)
  fc.assert(fc.property(fc.nat(), sizes, fc.constantFrom(5, 50, 1000), check), { seed: 1, numRuns: 60 })
})

const zipf = (skew, keyPrefix = '') =>
  [...generate({ keys: 20_000, readsPerSecond: 1000, durationMs: 60_000, skew, keyPrefix })].map(
    ({ key }) => key,
  )

test.each([
  ['Zipf 0.7', () => zipf(0.7)],
  ['Zipf 1', () => zipf(1)],
  ['a scan through popular keys', () => zipf(1).flatMap((key, i) => [key, `scan${i}`])],
  ['a change of popular keys', () => [...zipf(1, 'a'), ...zipf(1, 'b')]],
  ['a loop just over capacity', () => Array.from({ length: 50_000 }, (_, i) => `k${i % 1100}`)],
])("the hit ratio is at least LRU's on %s", (_, keysOf) => {
  const table = new ExpiringTable({ clock: new ManualClock(0), maxEntries: 1000, whenFull: 'evict' })
  const lru = new LRUCache({ max: 1000 })
  const hits = { table: 0, lru: 0 }
  for (const key of keysOf()) {
    if (table.get(key, 0)) hits.table++
    else table.set(key, true, 0, Infinity)
    if (lru.get(key)) hits.lru++
    else lru.set(key, true)
  }
  expect(table.size).toBe(1000)
  expect(hits.table).toBeGreaterThanOrEqual(hits.lru)
})

const bits = (n, zero, one) =>
  n
    .toString(2)
    .padStart(13, '0')
    .replace(/./g, (bit) => (bit === '0' ? zero : one))

test.each([
  ['multiples of 65,536', (n) => n << 16],
  ['one length and ending', (n) => `${10_000 + n}/reviews?page=1`],
  ['blocks that collide under a multiplier of 31', (n) => bits(n, 'Aa', 'BB')],
  ['characters that differ only in their top bit', (n) => bits(n, '\u0041', '\u8041')],
])('keys with %s take few probes', async (_, keyOf) => {
  const keys = Array.from({ length: 8000 }, (_, n) => keyOf(n))
  // The first two give multipliers that hardly mix.
  for (const secret of [0, 2 ** -16, 0.37, 0.81]) {
    const { ExpiringTable, Shard } = await tableWithSecret(secret)
    const table = new ExpiringTable({ clock: new ManualClock(0), maxEntries: 100_000, whenFull: 'evict' })
    for (const [n, key] of keys.entries()) table.set(key, n, 0, Infinity)
    const { after } = Shard.prototype
    let probes = 0
    Shard.prototype.after = function (at) {
      probes++
      return after.call(this, at)
    }
    expect(keys.filter((key, n) => table.get(key, 0) !== n)).toEqual([])
    expect(probes / keys.length).toBeLessThan(20)
  }
})

test('a mass expiry is freed in slices', () => {
  const slices: (() => void)[] = []
  let now = 0
  const clock = { now: () => now, setTimer: (slice) => slices.push(slice) && { cancel() {}, keepAlive() {} } }
  const table = new ExpiringTable({ clock: clock as never, maxEntries: 200_000, whenFull: 'evict' })
  for (let key = 0; key < 200_000; key++) table.set(key, key, 0, 1000)
  now = 2000
  const freed: number[] = []
  for (let slice = slices.pop(); slice; slice = slices.pop()) {
    const before = table.size
    slice()
    freed.push(before - table.size)
  }
  expect(table.size).toBe(0)
  expect(Math.max(...freed)).toBeLessThan(10_000)
})
