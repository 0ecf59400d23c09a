import fc from 'fast-check'
import { createKeyspace, createLocks, createRateLimiter, createSessions, memoryStore } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, test } from 'vitest'
import { code, times } from './contracts/backend.js'

function setUp(more = {}) {
  const clock = new ManualClock(Date.UTC(2030, 0))
  return { clock, options: { store: memoryStore(), clock, ...more } }
}

// `jump` fires no timer, as in a frozen process.
describe('to the millisecond, without any timer', () => {
  test('keys and fields expire', async () => {
    const { clock, options } = setUp()
    const keys = createKeyspace(options)
    await keys.set('k', 'x', { ttl: { seconds: 50.5555 } })
    await keys.hash('h').set('f', 'x', { at: new Date(clock.now() + 50_555) })
    clock.jump('50554ms')
    expect([await keys.ttlMs('k'), await keys.hash('h').ttlMs('f')]).toEqual([1, 1])
    clock.jump('1ms')
    expect([await keys.get('k'), await keys.ttlMs('h')]).toEqual([undefined, 'missing'])
  })

  test('a fixed window opens at the first request, and later ones do not move it', async () => {
    const { clock, options } = setUp()
    const limiter = createRateLimiter({ ...options, name: 'a', limit: 2, per: '10s', algorithm: 'fixed' })
    expect(limiter).toMatchObject({ name: 'a', limit: 2, perMs: 10_000 })
    clock.jump('3s')
    await limiter.consume('k')
    clock.jump('9999ms')
    expect(await limiter.consume('k')).toEqual({ allowed: true, remaining: 0, retryAfterMs: 0, resetMs: 1 })
    expect(await limiter.consume('k')).toEqual({ allowed: false, remaining: 0, retryAfterMs: 1, resetMs: 1 })
    clock.jump('1ms')
    expect(await limiter.consume('k')).toMatchObject({ remaining: 1, resetMs: 10_000 })
  })

  test('a bucket refills evenly, and no further than the limit', async () => {
    const { clock, options } = setUp()
    const limiter = createRateLimiter({ ...options, name: 'a', limit: 3, per: '1s', algorithm: 'bucket' })
    await limiter.consume('k', 3)
    expect((await limiter.consume('k')).retryAfterMs).toBe(334)
    let passed = 0
    for (let ms = 0; ms < 3000; ms++) {
      clock.jump('1ms')
      passed += Number((await limiter.consume('k')).allowed)
    }
    expect(passed).toBe(9)
    clock.jump('1h')
    expect((await limiter.peek('k')).remaining).toBe(3)
  })

  test.each(['get', 'touch', 'update', 'rotate'] as const)(
    '%s slides a session up to its deadline',
    async (verb) => {
      const { clock, options } = setUp()
      const sessions = createSessions({ ...options, name: 'a', idle: '10s', absolute: '30s' })
      let id = await sessions.create('data', { owner: 'ann' })
      const unused = await sessions.create('data')
      for (const pause of ['9999ms', '1ms', '9999ms', '9999ms', '1ms']) {
        clock.jump(pause)
        const answer = await sessions[verb](id, 'data')
        expect(answer).toBeTruthy()
        if (verb === 'rotate') id = answer as string
        if (pause === '1ms') expect(await sessions.get(unused)).toBeUndefined()
      }
      clock.jump('1ms')
      expect([await sessions.get(id), await sessions.destroyAll('ann')]).toEqual([undefined, 0])
    },
  )

  test('a session kept alive by reads is still found by its owner', async () => {
    const { clock, options } = setUp()
    const sessions = createSessions({ ...options, name: 'a', idle: '10s', absolute: '1h' })
    const id = await sessions.create(1, { owner: 'ann' })
    for (let i = 0; i < 50; i++) {
      clock.jump('6s')
      await sessions.get(id)
      if (i < 40) await sessions.create(2, { owner: 'ann' })
    }
    expect([await sessions.destroyAll('ann'), await sessions.get(id)]).toEqual([1, undefined])
  })

  test('a lock is lost', async () => {
    const { clock, options } = setUp()
    const locks = createLocks({ ...options, name: 'a', ttl: '10s' })
    const lock = await locks.acquire('k')
    await lock.extend('20s')
    clock.jump('19999ms')
    expect([lock.signal.aborted, await locks.tryAcquire('k')]).toEqual([false, undefined])
    clock.jump('1ms')
    expect(lock.signal.aborted).toBe(true)
    expect(await locks.tryAcquire('k')).toBeDefined()
  })
})

describe('withLock', () => {
  test('renews for as long as the work runs, and serves waiters in order', async () => {
    const { clock, options } = setUp()
    const locks = createLocks({ ...options, name: 'a', ttl: '3s' })
    const start = clock.now()
    const work = async ({ signal }) => {
      await clock.sleep('10s')
      return [clock.now() - start, signal.aborted]
    }
    const runs = Promise.all(times(3, () => locks.withLock('k', work)))
    await clock.advance('30s')
    expect(await runs).toEqual([10_000, 20_000, 30_000].map((end) => [end, false]))
  })

  test('rejects with the result if the process stalled past the TTL', async () => {
    const { clock, options } = setUp()
    const stalled = createLocks({ ...options, name: 'a', ttl: '3s' }).withLock('k', () => {
      clock.jump('3s')
      return 'done'
    })
    await expect(stalled).rejects.toMatchObject({ code: 'LOCK_LOST', result: 'done' })
  })

  test('tokens rise from one store to the next', async () => {
    const token = async () =>
      (await createLocks({ ...setUp().options, name: 'a', ttl: '1s' }).acquire('k')).fencingToken
    const first = await token()
    expect(first).toBeGreaterThanOrEqual(Date.UTC(2030, 0) * 1000)
    expect(await token()).toBeGreaterThan(first)
  })
})

describe('for any traffic', () => {
  const perMs = 1000
  const limits = fc.constantFrom(1, 5, 20, 21, 100)
  const traffic = fc.array(fc.tuple(fc.oneof(fc.nat(30), fc.nat(400)), fc.integer({ min: 1, max: 8 })), {
    maxLength: 150,
    size: 'max',
  })

  test('sliding never passes more than the limit in a span, and is early by under a twentieth', async () => {
    const property = fc.asyncProperty(limits, traffic, async (limit, requests) => {
      const { clock, options } = setUp()
      const limiter = createRateLimiter({ ...options, name: 'a', limit, per: '1s' })
      const passed: { at: number; cost: number }[] = []
      const usedIn = (spanMs: number) =>
        passed.reduce((sum, { at, cost }) => sum + (clock.now() - at < spanMs ? cost : 0), 0)
      for (const [pauseMs, wanted] of requests) {
        clock.jump(`${pauseMs}ms`)
        const cost = Math.min(wanted, limit)
        if ((await limiter.consume('k', cost)).allowed) passed.push({ at: clock.now(), cost })
        else expect(usedIn(limit <= 20 ? perMs : perMs * 1.05) + cost).toBeGreaterThan(limit)
        expect(usedIn(perMs)).toBeLessThanOrEqual(limit)
      }
    })
    await fc.assert(property, { seed: 4, numRuns: 60 })
  })

  test.each(['sliding', 'fixed', 'bucket'] as const)('%s gives the exact retryAfterMs', async (algorithm) => {
    const property = fc.asyncProperty(limits, traffic, async (limit, requests) => {
      const { clock, options } = setUp()
      const limiter = createRateLimiter({ ...options, name: 'a', limit, per: '1s', algorithm })
      for (const [pauseMs, wanted] of requests) {
        clock.jump(`${pauseMs}ms`)
        const cost = Math.min(wanted, limit)
        const { allowed, retryAfterMs } = await limiter.consume('k', cost)
        if (allowed) continue
        clock.jump(`${retryAfterMs - 1}ms`)
        expect((await limiter.consume('k', cost)).allowed).toBe(false)
        clock.jump('1ms')
        expect((await limiter.consume('k', cost)).allowed).toBe(true)
      }
    })
    await fc.assert(property, { seed: 4, numRuns: 40 })
  })
})

const named = { name: 'a', maxEntries: 3 }
const adders = {
  keys: (options) => (key) => createKeyspace({ ...options, maxEntries: 3 }).set(key, 'x', { ttl: '1s' }),
  fields: (options) => (key) =>
    createKeyspace({ ...options, maxEntries: 3 })
      .hash('h')
      .set(key, 'x', { ttl: '1s' }),
  locks: (options) => (key) => createLocks({ ...options, ...named, ttl: '1s' }).tryAcquire(key),
  sessions: (options) => () => createSessions({ ...options, ...named, idle: '1s', absolute: '1h' }).create(1),
}

test.each(Object.keys(adders))('at maxEntries, new %s are refused until one expires', async (kind) => {
  const { clock, options } = setUp()
  const add = adders[kind](options)
  for (const key of [1, 2, 3]) {
    clock.jump('300ms')
    await add(key)
  }
  await expect(add(4)).rejects.toMatchObject(code('STORE_FULL'))
  clock.jump('400ms')
  expect(await add(4)).toBeTruthy()
  await expect(add(5)).rejects.toMatchObject(code('STORE_FULL'))
})

test('a full store still ends sessions, and keeps none that it refused', async () => {
  const sessions = createSessions({
    ...setUp().options,
    name: 'a',
    idle: '1s',
    absolute: '1h',
    maxEntries: 1,
  })
  await sessions.createWithId('first', 1)
  expect([await sessions.destroy('unknown'), await sessions.destroy('first')]).toEqual([false, true])
  await expect(sessions.createWithId('second', 1)).rejects.toMatchObject(code('STORE_FULL'))
  expect(await sessions.get('second')).toBeUndefined()
})
