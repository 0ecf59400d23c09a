import { createKeyspace, createLocks, createRateLimiter, createSessions, memoryStore } from 'stalebound'
import { keyvAdapter } from 'stalebound/keyv'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { connect } from '../support/clients.js'
import { type SingleServer, startRedis } from '../support/servers.js'
import { times, unique } from './contracts/backend.js'

let server: SingleServer
beforeAll(async () => {
  server = await startRedis()
})
afterAll(() => server.stop())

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
