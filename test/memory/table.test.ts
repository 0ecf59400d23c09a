import fc from 'fast-check'
import { LRUCache } from 'lru-cache'
import { ManualClock } from 'stalebound/testing'
import { expect, test } from 'vitest'
import { ExpiringMap } from '../../src/memory/expiring-map.js'
import { mapKey } from '../../src/memory/key-index.js'
import { seededRandom } from '../../src/simulate/random.js'
import { generate } from '../../src/simulate/workloads.js'

test('agrees with a Map under random sets, deletes, expiries and sweeps', () => {
  const check = (seed: number, maxEntries: number, keyCount: number) => {
    const [random, clock, model] = [seededRandom(seed), new ManualClock(0), new Map()]
    const table = new ExpiringMap({ clock, maxEntries, whenFull: 'refuse' })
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
  const table = new ExpiringMap({ clock: new ManualClock(0), maxEntries: 1000, whenFull: 'evict' })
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

/** V8's own hash of a small integer. It has no secret, so anyone can find keys that share a bucket. */
function nativeHash(key) {
  let hash = ~key + (key << 15)
  hash ^= hash >>> 12
  hash += hash << 2
  hash ^= hash >>> 4
  hash = Math.imul(hash, 2057)
  return hash ^ (hash >>> 16)
}

test('numeric keys that would share one bucket of a Map are spread out', () => {
  const bucketOf = (key) => nativeHash(key) & 1023
  const keys: number[] = []
  for (let key = 0; keys.length < 2000; key++) if (bucketOf(key) === 0) keys.push(key)
  const mapped = keys.map(mapKey)
  expect(new Set(mapped).size).toBe(keys.length)
  expect(new Set(mapped.map(bucketOf)).size).toBeGreaterThan(500)
})

test.each([
  ['multiples of 65,536', (n) => n << 16],
  ['one length and ending', (n) => `${10_000 + n}/reviews?page=1`],
  ['fewer than two characters', (n) => (n === 0 ? '' : String.fromCharCode(n))],
])('keys with %s stay apart in a table of several parts', (_, keyOf) => {
  const keys = Array.from({ length: 8000 }, (_, n) => keyOf(n))
  const table = new ExpiringMap({ clock: new ManualClock(0), maxEntries: 1_000_000, whenFull: 'evict' })
  for (const [n, key] of keys.entries()) table.set(key, n, 0, Infinity)
  expect(keys.filter((key, n) => table.get(key, 0) !== n)).toEqual([])
})

test('a mass expiry is freed in slices', () => {
  const slices: (() => void)[] = []
  let now = 0
  const clock = { now: () => now, setTimer: (slice) => slices.push(slice) && { cancel() {}, keepAlive() {} } }
  const table = new ExpiringMap({ clock: clock as never, maxEntries: 200_000, whenFull: 'evict' })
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

test('a key that is deleted and set again outlives the tidying of deleted keys', () => {
  const table = new ExpiringMap({ clock: new ManualClock(0), maxEntries: 10_000, whenFull: 'refuse' })
  const keys = Array.from({ length: 5000 }, (_, n) => `key ${n}`)
  for (const [n, key] of keys.entries()) {
    table.set(key, 'old', 0, Infinity)
    table.delete(key)
    if (n % 2 === 0) table.set(key, 'new', 0, Infinity)
  }
  expect(keys.map((key) => table.get(key, 0))).toEqual(keys.map((_, n) => (n % 2 === 0 ? 'new' : undefined)))
  expect(table.size).toBe(2500)
})
