import { ThrottlerStorageService } from '@nestjs/throttler'
import fc from 'fast-check'
import { memoryStore } from 'stalebound'
import { throttlerStorage } from 'stalebound/nest'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { STORE_KINDS, uniqueName, useStores } from '../support.js'

const stores = useStores()
const HOUR = 3_600_000

test("it blocks the same requests, for as long, as the throttler's own storage", async () => {
  const now = vi.spyOn(Date, 'now')
  onTestFinished(() => now.mockRestore())
  const pauses = fc.array(fc.constantFrom(0, 0, 0, 500, 1000, 4000, 10_000), { minLength: 10, maxLength: 60 })
  const blocks = fc.constantFrom(0, 2000, 10_000, 25_000)
  const agree = async (limit, blockMs, pausesMs) => {
    const clock = new ManualClock()
    const theirs = new ThrottlerStorageService()
    const ours = throttlerStorage({ store: memoryStore(), name: 'api', clock })
    now.mockImplementation(() => clock.now())
    for (const milliseconds of pausesMs) {
      await clock.advance({ milliseconds })
      const answers = []
      for (const storage of [ours, theirs]) {
        const { isBlocked, totalHits, timeToBlockExpire } = await storage.increment(
          'k',
          10_000,
          limit,
          blockMs,
          'a',
        )
        answers.push(isBlocked ? { timeToBlockExpire } : { totalHits })
      }
      expect(answers[0]).toEqual(answers[1])
    }
    theirs.onApplicationShutdown()
  }
  await fc.assert(fc.asyncProperty(fc.integer({ min: 1, max: 5 }), blocks, pauses, agree), { seed: 1 })
})

describe.each(STORE_KINDS)('on %s', (kind) => {
  test.each([0, HOUR / 2, HOUR])(
    'a rush on two instances gets the limit, with a block of %i ms',
    async (blockMs) => {
      const [store, name] = [stores.open(kind), uniqueName()]
      const both = [store, kind === 'redis' ? stores.open(kind) : store].map((store) =>
        throttlerStorage({ store, name }),
      )
      const send = (i) => both[i % 2].increment('k', HOUR, 10, blockMs, 'default')
      const first = []
      for (let i = 0; i < 5; i++) first.push(await send(i))
      expect(first.map(({ totalHits }) => totalHits)).toEqual([1, 2, 3, 4, 5])
      expect(first[0]).toEqual({ totalHits: 1, timeToExpire: 3600, isBlocked: false, timeToBlockExpire: 0 })
      const rush = await Promise.all(Array.from({ length: 40 }, (_, i) => send(i)))
      expect(rush.filter(({ isBlocked }) => !isBlocked)).toHaveLength(5)
      expect((await send(0)).timeToBlockExpire).toBeCloseTo((blockMs || HOUR) / 1000, -2)
      expect((await both[0].increment('k', HOUR, 10, blockMs, 'other')).totalHits).toBe(1)
    },
  )

  test('it takes the odd numbers and keys that the throttler lets through', async () => {
    const storage = throttlerStorage({ store: stores.open(kind), name: uniqueName() })
    const isBlocked = async (key, ttl, limit) =>
      (await storage.increment(key, ttl, limit, ttl, 'a')).isBlocked
    expect(await isBlocked('none', HOUR, 0)).toBe(true)
    expect(await isBlocked('all', HOUR, Infinity)).toBe(false)
    for (const [key, ttl] of [
      [undefined, HOUR + 0.5],
      ['x'.repeat(20_000), Infinity],
    ]) {
      expect([await isBlocked(key, ttl, 1.5), await isBlocked(key, ttl, 1.5)]).toEqual([false, true])
    }
  })
})

test('while Redis is silent it counts in process, unless told otherwise', async () => {
  const store = await stores.silent()
  async function twice(onStoreError) {
    const storage = throttlerStorage({ store, name: 'api', onStoreError })
    const isBlocked = async () => (await storage.increment('k', HOUR, 1, HOUR / 2, 'a')).isBlocked
    return [await isBlocked(), await isBlocked()]
  }
  expect(await twice(undefined)).toEqual([false, true])
  expect(await twice('allow')).toEqual([false, false])
  expect(await twice('deny')).toEqual([true, true])
  await expect(twice('reject')).rejects.toMatchObject({ code: 'STORE_FAILED' })
})

test('it refuses a wrong option at once, and durations without end', async () => {
  expect(() => throttlerStorage({ name: 'api' })).toThrow('store must be')
  const storage = throttlerStorage({ store: memoryStore(), name: 'api' })
  const sends = Array.from({ length: 1001 }, (_, i) => storage.increment('k', HOUR + i, 5, 0, 'a'))
  await expect(Promise.all(sends)).rejects.toThrow('Use a few fixed ones')
  expect((await storage.increment('k', HOUR, 5, 0, 'a')).totalHits).toBe(2)
})
