import { createLocks } from 'stalebound'
import { describe, expect, test } from 'vitest'
import { type Backend, code, times, unique } from './backend.js'

export function lockContract(backend: Backend) {
  const open = (options = {}) => createLocks({ ...backend.options, name: unique(), ttl: '1h', ...options })

  describe('locks', () => {
    test('one of many callers gets the lock, and the next has a higher token', async () => {
      const name = unique()
      const attempts = await Promise.all(times(40, () => open({ name }).tryAcquire('k')))
      const [first, ...others] = attempts.filter((lock) => lock !== undefined)
      expect(others).toEqual([])
      expect(await open({ name }).tryAcquire('other')).toBeDefined()
      const { extend, release, signal, fencingToken } = first!
      expect([await extend(), await release(), await release(), await extend()]).toEqual([
        true,
        true,
        false,
        false,
      ])
      expect(signal.aborted).toBe(false)
      const next = await open({ name }).acquire('k')
      expect(next.fencingToken).toBeGreaterThan(fencingToken)
      expect(Number.isSafeInteger(next.fencingToken)).toBe(true)
    })

    test.each(['release', 'extend'] as const)(
      'a late %s is told so, and the new holder keeps the lock',
      async (verb) => {
        const name = unique()
        const late = await open({ name, ttl: '20ms' }).acquire('k')
        await backend.pass(20)
        const holder = await open({ name }).tryAcquire('k')
        expect(await late[verb]()).toBe(false)
        expect(late.signal.reason).toMatchObject(code('LOCK_LOST'))
        expect(holder!.fencingToken).toBeGreaterThan(late.fencingToken)
        expect(await holder!.release()).toBe(true)
      },
    )

    test('the signal aborts when the TTL runs out', async () => {
      const { signal } = await open({ ttl: '20ms' }).acquire('k')
      await backend.pass(20)
      await expect.poll(() => signal.aborted, { timeout: 20_000 }).toBe(true)
    })

    test('an extension never shortens the hold', async () => {
      const locks = open()
      const lock = await locks.acquire('k')
      expect(await lock.extend('1ms')).toBe(true)
      await backend.pass(5)
      expect([await locks.tryAcquire('k'), lock.signal.aborted]).toEqual([undefined, false])
    })

    test('a wait ends with its deadline or its signal, and the next in line is still served', async () => {
      const locks = open()
      const holder = await locks.acquire('k')
      const controller = new AbortController()
      const timedOut = locks.acquire('k', { wait: '30ms' }).catch((error) => error)
      const aborted = locks.acquire('k', { signal: controller.signal }).catch((error) => error)
      const patient = locks.acquire('k')
      await expect(locks.acquire('k', { wait: '0s' })).rejects.toMatchObject(code('LOCK_TIMEOUT'))
      await backend.pass(30)
      expect(await timedOut).toMatchObject(code('LOCK_TIMEOUT'))
      controller.abort('no longer needed')
      expect(await aborted).toBe('no longer needed')
      await holder.release()
      expect(await (await patient).release()).toBe(true)
    })

    test('a waiter takes over from a holder that died', async () => {
      const name = unique()
      await open({ name, ttl: '40ms' }).acquire('k')
      const waiting = open({ name }).acquire('k')
      await backend.pass(40)
      expect(await (await waiting).release()).toBe(true)
    })

    test('withLock runs one at a time, and releases when the work throws', async () => {
      const name = unique()
      const instances = [open({ name }), open({ name })]
      const log: string[] = []
      const work = async (i: number) => {
        log.push('in')
        await new Promise(setImmediate)
        log.push('out')
        if (i % 2) throw i
        return i
      }
      const results = await Promise.allSettled(
        times(20, (i) => instances[i % 2]!.withLock('k', () => work(i))),
      )
      expect(log).toEqual(times(20, () => ['in', 'out']).flat())
      expect(results).toEqual(
        times(20, (i) => (i % 2 ? { status: 'rejected', reason: i } : { status: 'fulfilled', value: i })),
      )
    })

    test('tryWithLock runs the work or does not wait, and frees the lock', async () => {
      const locks = open()
      const outer = await locks.tryWithLock('k', () => locks.tryWithLock('k', () => 'inner'))
      expect(outer).toEqual({ ran: true, result: { ran: false, result: undefined } })
      expect(await locks.tryWithLock('k', async () => 'next')).toEqual({ ran: true, result: 'next' })
    })

    test('with holdAtLeast, each tick of a short job runs on one instance', async () => {
      const name = unique()
      const ran: number[] = []
      for (const tick of times(5, Number)) {
        for (const locks of [open({ name }), open({ name })]) {
          await locks.tryWithLock(tick, () => ran.push(tick), { holdAtLeast: '10m' })
        }
      }
      expect(ran).toEqual([0, 1, 2, 3, 4])
    })

    test('holdAtLeast outlasts a failure, an early release and a shorter TTL', async () => {
      const locks = open({ ttl: '20ms' })
      const hold = { holdAtLeast: '10m' }
      await expect(locks.tryWithLock('fails', () => Promise.reject('why'), hold)).rejects.toBe('why')
      expect((await locks.tryWithLock('releases', ({ release }) => release(), hold)).result).toBe(true)
      await backend.pass(20)
      expect(await Promise.all(['fails', 'releases'].map((key) => locks.tryAcquire(key)))).toEqual([
        undefined,
        undefined,
      ])
    })

    test('holdAtLeast ends before a longer TTL, whatever extension races the release', async () => {
      const locks = open()
      await locks.tryWithLock('k', ({ release, extend }) => Promise.all([release(), extend()]), {
        holdAtLeast: '100ms',
      })
      await backend.pass(100)
      expect(await (await locks.acquire('k', { wait: '10s' })).release()).toBe(true)
    })

    test('a release that races an extension loses nothing', async () => {
      const locks = open()
      const lock = await locks.acquire('k')
      const [released] = await Promise.all([lock.release(), lock.extend()])
      expect([released, lock.signal.aborted]).toEqual([true, false])
      expect(await locks.withLock('k', ({ release }) => release())).toBe(true)
    })
  })
}
