import fc from 'fast-check'
import { createKeyspace, createLocks, createRateLimiter, createSessions, memoryStore } from 'stalebound'
import { keyvAdapter } from 'stalebound/keyv'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { connect } from '../support/clients.js'
import { type ClusterServer, type SingleServer, startCluster, startRedis } from '../support/servers.js'
import { times, unique } from './contracts/backend.js'

let server: SingleServer
let cluster: ClusterServer
beforeAll(async () => {
  ;[server, cluster] = await Promise.all([startRedis(), startCluster()])
})
afterAll(() => Promise.all([server.stop(), cluster.stop()]))

describe.each(['memory', 'url', 'ioredis', 'node-redis'] as const)("a store's first calls, on %s", (kind) => {
  async function unusedStore() {
    if (kind === 'memory') return memoryStore()
    const { store, close } = await connect(server, kind, { timeout: '20s' })
    onTestFinished(close)
    return store
  }

  test('Keyv keeps the last value', async () => {
    const adapter = keyvAdapter({ store: await unusedStore(), name: unique() })
    await Promise.all([adapter.set('a', '1'), adapter.set('a', '2')])
    expect(await adapter.get('a')).toBe('2')
  })

  test('a keyspace keeps the last value', async () => {
    const keys = createKeyspace({ store: await unusedStore(), prefix: unique() })
    await Promise.all(['1', '2'].map((value) => keys.set('a', value, { ttl: '1h' })))
    expect(await keys.get('a')).toBe('2')
  })

  test('the first to ask gets the lock', async () => {
    const locks = createLocks({ store: await unusedStore(), name: unique(), ttl: '1h' })
    const attempts = await Promise.all(times(3, () => locks.tryAcquire('k')))
    expect(attempts.map(Boolean)).toEqual([true, false, false])
  })

  test('a limiter allows the first requests', async () => {
    const limiter = createRateLimiter({ store: await unusedStore(), name: unique(), limit: 2, per: '1h' })
    const results = await Promise.all(times(3, () => limiter.consume('k')))
    expect(results.map(({ allowed }) => allowed)).toEqual([true, true, false])
  })

  test('a session is made before it is changed, and changed before it is read', async () => {
    const store = await unusedStore()
    const sessions = createSessions({ store, name: unique(), idle: '1h', absolute: '1h' })
    const calls = [sessions.createWithId('id', 1), sessions.update('id', 2), sessions.get('id')]
    expect(await Promise.all(calls)).toEqual([true, true, 2])
  })
})

describe.each(['single', 'cluster'])("one tick's calls of different verbs, on a %s server", (kind) => {
  async function open() {
    const { store, close } = await connect(kind === 'single' ? server : cluster, 'url', { timeout: '20s' })
    onTestFinished(close)
    return store
  }

  const verbs = {
    create: (sessions, id, n) => sessions.createWithId(id, n, { owner: n % 2 }),
    get: (sessions, id) => sessions.get(id),
    touch: (sessions, id) => sessions.touch(id),
    update: (sessions, id, n) => sessions.update(id, n, { owner: n % 2 }),
    rotate: (sessions, id) => sessions.rotate(id).then(Boolean),
    destroy: (sessions, id) => sessions.destroy(id),
    destroyAll: (sessions, _, n) => sessions.destroyAll(n % 2),
  }
  const call = fc.tuple(fc.constantFrom('create', 'get', ...Object.keys(verbs)), fc.constantFrom(...'abcd'))

  test('sessions answer as if each call had waited for the one before', async () => {
    const answersOn = (store, calls) => {
      const sessions = createSessions({ store, name: unique(), idle: '1h', absolute: '1h' })
      return Promise.all(calls.map(([verb, id], n) => verbs[verb](sessions, id, n)))
    }
    const connected = await open()
    const agree = async (calls, isNew) => {
      const answers = await answersOn(isNew ? await open() : connected, calls)
      expect(answers).toEqual(await answersOn(memoryStore(), calls))
    }
    const calls = fc.array(call, { minLength: 5, maxLength: 50, size: 'max' })
    await fc.assert(fc.asyncProperty(calls, fc.boolean(), agree), {
      seed: 1,
      numRuns: 40,
      endOnFailure: true,
    })
  })

  test('a limiter and a lock keep the order for each key', async () => {
    const store = await open()
    const limiter = createRateLimiter({ store, name: unique(), limit: 5, per: '1h' })
    const counts = await Promise.all([limiter.peek('k'), limiter.consume('k'), limiter.peek('k')])
    expect(counts.map(({ remaining }) => remaining)).toEqual([5, 4, 4])
    const locks = createLocks({ store, name: unique(), ttl: '1h' })
    const lock = await locks.acquire('k')
    const turns = await Promise.all([locks.tryAcquire('k'), lock.release(), locks.tryAcquire('k')])
    expect(turns.map(Boolean)).toEqual([false, true, true])
  })
})
