import { execFile } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { promisify } from 'node:util'
import * as today from 'stalebound'
import { keyvAdapter } from 'stalebound/keyv'
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest'
import { HOUR, times } from '../patterns/contracts/backend.js'
import { open } from '../redis/support.js'
import { clientNames, connect } from '../support/clients.js'
import { hasRelease, importRelease } from '../support/release.js'
import { startCluster } from '../support/servers.js'

let cluster
beforeAll(async () => {
  cluster = await startCluster({ hasOneShard: true })
})
beforeEach(() => cluster.flush())
afterAll(() => cluster.stop())

const patternsOf = (library, store) => ({
  sessions: library.createSessions({ store, name: 'web:eu', idle: '1h', absolute: '1h' }),
  limiter: library.createRateLimiter({ store, name: 'api', limit: 5, per: '1h' }),
  locks: library.createLocks({ store, name: 'jobs', ttl: '1h' }),
  keyv: library.keyvAdapter({ store, name: 'app' }),
})
const patternsOn = (store) => patternsOf({ ...today, keyvAdapter }, store)

test.each(clientNames)('a URL and a plain client from %s lay their keys out alike', async (name) => {
  const { store, close } = await connect({ port: cluster.port }, name, { timeout: '20s' })
  onTestFinished(close)
  expect(await patternsOn(open(cluster.url)).locks.tryAcquire('{k}')).toBeDefined()
  expect(await patternsOn(store).locks.tryAcquire('{k}')).toBeUndefined()
  expect(await patternsOn(open(cluster.url, { sharded: true })).locks.tryAcquire('{k}')).toBeUndefined()
})

test.runIf(hasRelease)("the changelog's script moves what 0.1.0 stored through a plain client", async () => {
  const release = await importRelease()
  const oldStore = release.redisStore(cluster.nodes[0].admin, { timeout: '20s' })
  const old = patternsOf(release, oldStore)
  const names = times(30, (i) => `user:${i} {é}%\n😀`)
  const ids = await Promise.all(
    names.map((name, i) => old.sessions.create(name, { owner: i % 2 ? 'ann' : 'bob' })),
  )
  await old.sessions.createWithId('ended', 1)
  await old.sessions.destroy('ended')
  for (const name of names)
    await Promise.all([old.limiter.consume(name, 2), old.locks.acquire(name), old.keyv.set(name, name, HOUR)])
  await oldStore.close()

  const [, script] = /^ *```js\n( *\/\/ spread-keys\.mjs.*?)^ *```/ms.exec(
    readFileSync('CHANGELOG.md', 'utf8'),
  )!
  const args = ['--input-type=module', '--eval', script]
  // A second run changes nothing.
  for (const _ of [1, 2])
    await promisify(execFile)(process.execPath, args, { cwd: 'test', env: { REDIS_URL: cluster.url } })

  const { sessions, limiter, locks, keyv } = patternsOn(open(cluster.url))
  for (const key of await cluster.keys()) {
    expect(key).not.toContain('{0}')
    expect(await cluster.nodes[0].admin.pttl(key)).toBeGreaterThan(HOUR / 2)
  }
  expect(await Promise.all(ids.map((id) => sessions.get(id)))).toEqual(names)
  for (const name of names) {
    expect([
      (await limiter.peek(name)).remaining,
      await locks.tryAcquire(name),
      await keyv.get(name),
    ]).toEqual([3, undefined, name])
  }
  expect(await sessions.createWithId('ended', 1)).toBe(false)
  expect(await sessions.destroyAll('ann')).toBe(15)
})
