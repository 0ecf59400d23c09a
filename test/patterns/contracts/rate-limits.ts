import { createRateLimiter } from 'stalebound'
import { describe, expect, test } from 'vitest'
import { about, type Backend, HOUR, times, unique } from './backend.js'

export function rateLimitContract(backend: Backend) {
  describe.each(['sliding', 'fixed', 'bucket'] as const)('%s limiter', (algorithm) => {
    const open = (options = {}) =>
      createRateLimiter({ ...backend.options, name: unique(), limit: 5, per: '5h', algorithm, ...options })

    test('of many calls at once on two instances, exactly the limit pass for each key', async () => {
      const name = unique()
      const limiters = [open({ name }), open({ name })]
      const results = await Promise.all(times(300, (i) => limiters[i % 2]!.consume(i % 3)))
      for (const key of [0, 1, 2]) {
        const passed = results.filter((result, i) => i % 3 === key && result.allowed)
        expect(passed.map(({ remaining }) => remaining).sort()).toEqual([0, 1, 2, 3, 4])
      }
      expect((await open().consume(0)).remaining).toBe(4)
    })

    test('a cost counts whole or not at all', async () => {
      const limiter = open()
      const resetMs = about(algorithm === 'bucket' ? 3 * HOUR : 5 * HOUR)
      const retryAfterMs = about(algorithm === 'bucket' ? HOUR : 5 * HOUR)
      expect(await limiter.consume('k', 3)).toEqual({ allowed: true, remaining: 2, retryAfterMs: 0, resetMs })
      expect(await limiter.consume('k', 3)).toEqual({ allowed: false, remaining: 2, retryAfterMs, resetMs })
      const mixed = await Promise.all([1, 0, 1, 4, 1, 2].map((cost, i) => limiter.consume(`key ${i}`, cost)))
      expect(mixed.map(({ remaining }) => remaining)).toEqual([4, 5, 4, 1, 4, 3])
    })

    test('a request passes after its retryAfterMs', async () => {
      const limiter = open({ limit: 2, per: '60ms' })
      let result = await limiter.consume('k', 2)
      while (result.allowed) result = await limiter.consume('k', 2)
      await backend.pass(result.retryAfterMs)
      expect((await limiter.consume('k', 2)).allowed).toBe(true)
    })

    test('peek counts nothing; refund and reset give back, but never more than the limit', async () => {
      const limiter = open()
      expect(await limiter.peek('k')).toEqual({ allowed: true, remaining: 5, retryAfterMs: 0, resetMs: 0 })
      await limiter.consume('k', 4)
      expect(await limiter.peek('k')).toMatchObject({ allowed: true, remaining: 1 })
      expect(await limiter.peek('k', 2)).toMatchObject({ allowed: false, remaining: 1 })
      expect((await limiter.refund('k')).remaining).toBe(2)
      expect(await limiter.refund('k', 5)).toMatchObject({ remaining: 5, resetMs: 0 })
      await limiter.consume('k', 5)
      await limiter.reset('k')
      expect((await limiter.consume('k')).remaining).toBe(4)
    })

    test('a lower limit keeps the counts, and the largest limit is exact', async () => {
      const name = unique()
      await open({ name }).consume('k', 4)
      expect(await open({ name, limit: 2 }).consume('k')).toMatchObject({ allowed: false, remaining: 0 })
      expect((await open({ limit: 1e12 }).consume('k', 1e12 - 1)).remaining).toBe(1)
    })

    test('keys that look alike stay apart', async () => {
      const limiter = open({ name: `{${unique()}}:`, limit: 1 })
      const keys = ['', '}', '{a}', '%', '%25', '\ud800', '\ud801', '\ufffd', '\0', 'k'.repeat(16_000)]
      const results = await Promise.all(keys.map((key) => limiter.consume(key)))
      expect(results.map(({ allowed }) => allowed)).toEqual(keys.map(() => true))
    })
  })
}
