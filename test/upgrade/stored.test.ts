import { readFileSync } from 'node:fs'
import { promisify } from 'node:util'
import Keyv from 'keyv'
import { createKeyspace, createLocks, createRateLimiter, createSessions } from 'stalebound'
import { rateLimitStore } from 'stalebound/express-rate-limit'
import { sessionStore as expressStore } from 'stalebound/express-session'
import { sessionStore as fastifyStore } from 'stalebound/fastify-session'
import { keyvAdapter } from 'stalebound/keyv'
import { redisStore } from 'stalebound/redis'
import { beforeAll, describe, expect, test } from 'vitest'
import { hasRelease, importRelease } from '../support/release.js'
import { startServer } from '../support/servers.js'
import {
  ALGORITHMS,
  AWKWARD_KEY,
  EXPRESS_SESSION,
  fastifySessionOf,
  fixtureOf,
  LIFETIME_MS,
  LIMITER,
  LOCKS,
  loadKeys,
  RICH_DATA,
  SESSIONS,
} from './stored.js'

const owner = (session) => session.user

describe.each(['single', 'cluster'] as const)('on a %s server', (kind) => {
  const { writtenAt, ids, fencingToken, keys } = JSON.parse(readFileSync(fixtureOf(kind), 'utf8'))
  /** Matches the time left of a lifetime that began when the fixture was written. */
  const restOfLifetime = () => expect.closeTo(writtenAt + LIFETIME_MS - Date.now(), -6)
  let url
  let store
  beforeAll(async () => {
    const server = await startServer(kind)
    await loadKeys(server, keys)
    url = server.url
    store = redisStore(url, { timeout: '20s' })
    return () => store.close().then(server.stop)
  })

  describe('what 0.1.0 stored opens whole', () => {
    test('sessions, with their owners and used ids', async () => {
      const sessions = createSessions({ store, ...SESSIONS })
      const readOwned = () => Promise.all(ids.owned.map((id) => sessions.get(id)))
      expect(await sessions.get(ids.anonymous)).toEqual(RICH_DATA)
      expect(await readOwned()).toEqual(ids.owned.map((_, i) => ({ i })))
      expect(await sessions.get(AWKWARD_KEY)).toBe('foreign')
      expect(await sessions.get(ids.rotatedAway)).toBeUndefined()
      expect(await sessions.createWithId('logged-out', 'back')).toBe(false)

      expect(await sessions.update(ids.owned[1], 'changed')).toBe(true)
      expect(await sessions.get((await sessions.rotate(ids.owned[1]))!)).toBe('changed')
      expect([await sessions.destroyAll('ann'), await sessions.destroyAll(7)]).toEqual([8, 1])
      expect(new Set(await readOwned())).toEqual(new Set([undefined]))
    })

    test('the sessions of Express and Fastify', async () => {
      const sessions = createSessions({ store, ...SESSIONS })
      const [express, fastify] = [expressStore(sessions, { owner }), fastifyStore(sessions, { owner })]
      expect(await promisify(express.get).call(express, 'express-id')).toEqual(EXPRESS_SESSION)
      expect(await promisify(fastify.get)('fastify-id')).toEqual(fastifySessionOf('second'))
      expect([await sessions.destroyAll('eve'), await sessions.destroyAll('fay')]).toEqual([1, 1])
    })

    test.each(ALGORITHMS)('%s counts', async (algorithm) => {
      const limiter = createRateLimiter({ store, ...LIMITER, algorithm })
      expect(await limiter.consume('spent')).toMatchObject({ allowed: false, resetMs: restOfLifetime() })
      expect(await limiter.peek(AWKWARD_KEY)).toMatchObject({ allowed: true, remaining: 1 })
      expect(await limiter.consume(AWKWARD_KEY)).toMatchObject({ allowed: true, remaining: 0 })
    })

    test('the counts of express-rate-limit', async () => {
      const hits = rateLimitStore({ store, name: 'hits' })
      await hits.init!({ windowMs: LIFETIME_MS } as any)
      expect((await hits.increment('192.0.2.1')).totalHits).toBe(6)
    })

    test('locks', async () => {
      const locks = createLocks({ store, ...LOCKS })
      expect(await locks.tryAcquire(AWKWARD_KEY)).toBeUndefined()
      const lock = await locks.tryAcquire('released')
      expect(lock?.fencingToken).toBeGreaterThan(fencingToken)
      await lock?.release()
    })

    test('a keyspace', async () => {
      const space = createKeyspace({ store, prefix: 'tmp:' })
      expect([await space.get(AWKWARD_KEY), await space.ttlMs(AWKWARD_KEY)]).toEqual([
        'é😀',
        restOfLifetime(),
      ])
      expect(await space.increment('count', { persist: true })).toBe(42)
      const devices = space.hash('devices')
      expect([await devices.get('phone'), await devices.ttlMs('phone')]).toEqual(['a', restOfLifetime()])
      expect([await devices.get('desk'), await devices.ttlMs('desk')]).toEqual(['b', 'persistent'])
    })

    test('Keyv entries', async () => {
      const adapter = () => keyvAdapter({ store, name: 'app' })
      const [plain, users] = [
        new Keyv({ store: adapter() }),
        new Keyv({ store: adapter(), namespace: 'users:eu' }),
      ]
      expect(await users.get('7')).toBe('Ann')
      await users.clear()
      expect(await users.get('7')).toBeUndefined()
      expect(await plain.get(AWKWARD_KEY)).toEqual({ bytes: Buffer.from([0, 255]), text: ':é😀' })
      expect(await adapter().get('unserialized')).toEqual(RICH_DATA)
    })
  })

  describe.runIf(hasRelease).each([
    ['0.1.0', 'today'],
    ['today', '0.1.0'],
  ])('in a rolling deploy, %s shares with %s', (...order) => {
    const name = `rolling-${order[0]}`
    let versions
    beforeAll(async () => {
      const release = await importRelease()
      const old = { ...release, store: release.redisStore(url, { timeout: '20s' }) }
      const adapters = {
        expressSession: { sessionStore: expressStore },
        fastifySession: { sessionStore: fastifyStore },
      }
      const today = { createSessions, createRateLimiter, ...adapters, store }
      versions = order.map((version) => (version === 'today' ? today : old))
      return () => old.store.close()
    })

    test.each(['expressSession', 'fastifySession'])('the sessions of %s', async (adapter) => {
      const [first, second] = versions.map(({ createSessions, store, [adapter]: { sessionStore } }) =>
        sessionStore(createSessions({ store, name, idle: '1h', absolute: '2h' }), { owner }),
      )
      const call = (store, method, ...args) => promisify(store[method]).call(store, adapter, ...args)
      const session = {
        user: 'eve',
        cookie: { expires: new Date(Date.now() + 600_000).toJSON(), originalMaxAge: 600_000 },
      }
      await call(first, 'set', session)
      expect(await call(second, 'get')).toEqual(session)
      await call(second, 'destroy')
      expect(await call(first, 'get')).toBeUndefined()
    })

    test('sessions, rotations and logouts', async () => {
      const [first, second] = versions.map(({ createSessions, store }) =>
        createSessions({ store, name, idle: '1h', absolute: '2h' }),
      )
      const id = await first.create(RICH_DATA)
      expect(await second.get(id)).toEqual(RICH_DATA)
      expect(await second.update(id, 'logged in', { owner: 'ann' })).toBe(true)
      const rotated = await first.rotate(id)
      expect([await second.get(id), await second.get(rotated)]).toEqual([undefined, 'logged in'])

      await first.createWithId('foreign', 1, { owner: 'ann' })
      expect([await second.createWithId('foreign', 2), await second.get('foreign')]).toEqual([false, 1])
      await first.destroy('never-saved')
      expect(await second.createWithId('never-saved', 1)).toBe(false)

      expect(await second.destroyAll('ann')).toBe(2)
      expect([await first.get(rotated), await first.update('foreign', 3)]).toEqual([undefined, false])
    })

    test.each(ALGORITHMS)('%s counts', async (algorithm) => {
      const [first, second] = versions.map(({ createRateLimiter, store }) =>
        createRateLimiter({ store, name, algorithm, limit: 30, per: '30d' }),
      )
      expect((await first.consume(AWKWARD_KEY, 10)).remaining).toBe(20)
      expect((await second.consume(AWKWARD_KEY, 20)).remaining).toBe(0)
      expect((await first.consume(AWKWARD_KEY)).allowed).toBe(false)
      expect((await second.refund(AWKWARD_KEY, 5)).remaining).toBe(5)
      await first.reset(AWKWARD_KEY)
      expect((await second.peek(AWKWARD_KEY)).remaining).toBe(30)
    })
  })
})
