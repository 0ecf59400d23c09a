// Has release 0.1.0 write the fixtures of stored.test.ts: npx tsx test/upgrade/write-fixtures.ts
import { writeFileSync } from 'node:fs'
import { promisify } from 'node:util'
import Keyv from 'keyv'
import { importRelease } from '../support/release.js'
import { startServer } from '../support/servers.js'
import {
  ALGORITHMS,
  AWKWARD_KEY,
  EXPRESS_SESSION,
  fastifySessionOf,
  fixtureOf,
  LIFETIME,
  LIFETIME_MS,
  LIMITER,
  LOCKS,
  RICH_DATA,
  readKeys,
  SESSIONS,
} from './stored.js'

const release = await importRelease()

async function writeSessions(store) {
  const sessions = release.createSessions({ store, ...SESSIONS })
  const anonymous = await sessions.create(RICH_DATA)
  const owned: string[] = []
  for (let i = 0; i < 8; i++) owned.push(await sessions.create({ i }, { owner: 'ann' }))
  const rotatedAway = owned[0]
  owned[0] = await sessions.rotate(rotatedAway)
  await sessions.createWithId(AWKWARD_KEY, 'foreign', { owner: 7 })
  await sessions.createWithId('logged-out', 'gone')
  await sessions.destroy('logged-out')

  const owner = (session) => session.user
  const express = release.expressSession.sessionStore(sessions, { owner })
  await promisify(express.set).call(express, 'express-id', EXPRESS_SESSION)
  const fastify = release.fastifySession.sessionStore(sessions, { owner })
  await promisify(fastify.set)('fastify-id', fastifySessionOf('fastify-id'))
  await promisify(fastify.compareAndSet)('fastify-id', 'fastify-id', fastifySessionOf('second'))
  return { anonymous, owned, rotatedAway }
}

async function writeCounts(store) {
  for (const algorithm of ALGORITHMS) {
    const limiter = release.createRateLimiter({ store, ...LIMITER, algorithm })
    await limiter.consume('spent', 3)
    await limiter.consume(AWKWARD_KEY)
    await limiter.consume(AWKWARD_KEY)
  }
  const hits = release.expressRateLimit.rateLimitStore({ store, name: 'hits' })
  hits.init({ windowMs: LIFETIME_MS })
  for (let i = 0; i < 5; i++) await hits.increment('192.0.2.1')
}

async function writeLocks(store) {
  const locks = release.createLocks({ store, ...LOCKS })
  await locks.acquire(AWKWARD_KEY)
  const released = await locks.acquire('released')
  await released.release()
  return released.fencingToken
}

async function writeKeyspace(store) {
  const keys = release.createKeyspace({ store, prefix: 'tmp:' })
  await keys.set(AWKWARD_KEY, 'é😀', { ttl: LIFETIME })
  await keys.increment('count', { by: 41, persist: true })
  await keys.hash('devices').set('phone', 'a', { ttl: LIFETIME })
  await keys.hash('devices').set('desk', 'b', { persist: true })
}

async function writeKeyv(store) {
  const open = (options) =>
    new Keyv({ store: release.keyvAdapter({ store, name: 'app', defaultTtl: 'persist' }), ...options })
  await open({}).set(AWKWARD_KEY, { bytes: Buffer.from([0, 255]), text: ':é😀' }, LIFETIME_MS)
  await open({ namespace: 'users:eu' }).set('7', 'Ann')
  await release.keyvAdapter({ store, name: 'app' }).set('unserialized', RICH_DATA, LIFETIME_MS)
}

for (const kind of ['single', 'cluster'] as const) {
  const server = await startServer(kind)
  const store = release.redisStore(server.url, { timeout: '20s' })
  const writtenAt = Date.now()
  const ids = await writeSessions(store)
  await writeCounts(store)
  const fencingToken = await writeLocks(store)
  await writeKeyspace(store)
  await writeKeyv(store)
  const keys = await readKeys(server)
  writeFileSync(fixtureOf(kind), `${JSON.stringify({ writtenAt, ids, fencingToken, keys }, null, 1)}\n`)
  await store.close()
  await server.stop()
}
