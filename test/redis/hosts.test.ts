import fc from 'fast-check'
import { createExpiringMaps } from 'stalebound'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { slotOf } from '../../src/redis/slot-map.js'
import { about, HOUR, times } from '../patterns/contracts/backend.js'
import { exercises, patternsOn } from '../patterns/exercises.js'
import { clientNames, createClient } from '../support/clients.js'
import { startLookAlike, startShardedEndpoint } from '../support/endpoints.js'
import { availableFlavors, HOST, startCluster, startRedis } from '../support/servers.js'
import { startTwemproxy } from '../support/twemproxy.js'
import { countedResource, failureOf, listen, open, record, spyOnWarnings } from './support.js'

const programs = await availableFlavors(['redis6', 'valkey9', 'twemproxy'])

let shards, secureCluster, valkeyCluster
beforeAll(async () => {
  // These form while the first tests run.
  secureCluster = startCluster({ tls: true })
  valkeyCluster =
    programs.includes('valkey9') && startCluster({ flavor: 'valkey9', args: ['--cluster-databases', '4'] })
  shards = await Promise.all([startRedis(), startRedis()])
})
beforeEach(() => Promise.all(shards.map((shard) => shard.flush())))
afterAll(() =>
  Promise.all([...shards, secureCluster, valkeyCluster].map(async (each) => each && (await each).stop())),
)

async function started<Program extends { stop(): Promise<unknown> }>(start: Promise<Program>) {
  const program = await start
  onTestFinished(async () => void (await program.stop()))
  return program
}

async function asUser(server, ...rules: string[]) {
  await server.nodes[0].admin.acl('SETUSER', 'user', 'reset', 'on', '>secret', '~*', '&*', '+@all', ...rules)
  return `redis://user:secret@${HOST}:${server.port}`
}

describe('a server that cannot do what the store needs says so once, and reads go to the source', () => {
  async function expectOneWarning(store, cause: RegExp) {
    const warnings = spyOnWarnings()
    const { resource } = countedResource(store)
    for (const key of times(8, String)) expect(await resource.get(key)).toBe(`value of ${key}`)
    expect(warnings.mock.calls.map(([message]) => message)).toEqual([expect.stringMatching(cause)])
    expect((await failureOf(patternsOn(store).locks.acquire('k'))).message).toMatch(cause)
  }

  test.runIf(programs.includes('redis6'))('Redis 6.0, even without INFO', async () => {
    const server = await started(startRedis({ flavor: 'redis6' }))
    await server.nodes[0].admin.acl('SETUSER', 'user', 'on', '>secret', '~*', '+@all', '-info')
    for (const url of [server.url, server.url.replace('//', '//user:secret@')]) {
      await expectOneWarning(open(url), /is Redis 6\.\d.*needs Redis 7\.0/)
      spyOnWarnings().mockClear()
    }
    expect(await server.keys()).toEqual([])
  })

  test.runIf(programs.includes('twemproxy')).each(['url', 'node-redis5'] as const)(
    'twemproxy, through %s',
    async (name) => {
      const proxy = await started(startTwemproxy(shards.map(({ port }) => port)))
      const target =
        name === 'url' ? `redis://${HOST}:${proxy.port}` : (await createClient(proxy, name)).client
      const store = open(target)
      await expectOneWarning(store, /twemproxy/)
      const sets = await Promise.allSettled(
        times(20, (i) => patternsOn(store).keys.set(`k${i}`, 'v', { ttl: '1h' })),
      )
      expect(sets.filter(({ status }) => status === 'fulfilled')).toEqual([])
    },
  )

  test('a server without scripts', async () => {
    const server = await started(
      startRedis({ args: ['eval', 'evalsha'].flatMap((name) => ['--rename-command', name, '']) }),
    )
    await expectOneWarning(open(server.url), /unknown command.*evalsha/)
  })

  test('a replica', async () => {
    const replica = await started(startRedis({ args: ['--replicaof', HOST, String(shards[0].port)] }))
    await expectOneWarning(open(replica.url), /needs the primary/)
  })

  test("to the user's listener on the store or the cache, if there is one", async () => {
    const warnings = spyOnWarnings()
    const url = await asUser(shards[0], '-@scripting')
    for (const where of ['store', 'cache']) {
      const store = open(url)
      const { cache, resource } = countedResource(store)
      const heard: string[] = []
      ;({ store, cache })[where].on('store-error', ({ error }) => heard.push(error.message))
      await resource.get('k')
      expect(heard[0]).toContain('NOPERM')
    }
    expect(warnings.mock.calls).toEqual([])
  })
})

test('Upstash is not refused for the old version that it may claim', async () => {
  const host = await started(
    startLookAlike(shards[0].port, 'upstash_version:1.13.3\r\nredis_version:6.2.6\r\n'),
  )
  const { link } = open(host.url)
  expect(await link.command('k', 'echo', ({ version, id }) => [`${version} ${id}`])).toBe('6.2.6 undefined')
})

test('where scripts may not call TIME, everything works, on the right time', async () => {
  const store = open(await asUser(shards[0], '-time'))
  const { events } = record(store)
  const patterns = patternsOn(store)
  for (const exercise of Object.values(exercises)) await exercise(patterns, '1h')
  await countedResource(store).untilCached(['a'])
  await patterns.limiter({ algorithm: 'fixed' }).consume('timed')
  expect(await shards[0].nodes[0].admin.pttl('sb-limit:api:{0}:f1:3600000:timed')).toEqual(about(HOUR))
  expect((await patterns.locks.acquire('timed')).fencingToken / 1000 / Date.now()).toBeCloseTo(1, 6)
  expect((await shards[0].keys()).filter((key) => key.endsWith('clock'))).toEqual([])
  expect(events).toEqual([])
})

describe.each([false, true])('many shards behind one endpoint (a proxy: %s)', (isProxy) => {
  const start = () =>
    started(
      startShardedEndpoint(
        shards.map(({ port }) => port),
        { isProxy },
      ),
    )

  test("a tick's keyspace calls each reach their own shard", async () => {
    const store = open((await start()).url)
    const { events } = record(store)
    const { keys } = patternsOn(store)
    const names = times(20, (i) => `k${i}`)
    for (const round of [1, 2, 3]) {
      const counts = await Promise.all(names.map((name) => keys.increment(name, { ttl: '1h' })))
      expect(counts).toEqual(names.map(() => round))
    }
    for (const name of names) expect(await keys.get(name)).toBe('3')
    expect(events).toEqual([])
  })

  test('sharded: true spreads the keys, whatever braces they hold', async () => {
    const store = open((await start()).url, { sharded: true })
    const names = times(60, (i) => [`k${i}`, `{k${i}}`, `k${i}}`][i % 3])
    const limiter = patternsOn(store).limiter()
    const map = createExpiringMaps({ store, name: 'maps' })('')
    await Promise.all(names.flatMap((name) => [limiter.consume(name), map.set(name, name, '1h')]))
    await countedResource(store).untilCached(names)
    expect(await Promise.all(names.map((name) => map.get(name)))).toEqual(names)
    for (const { remaining } of await Promise.all(names.map((name) => limiter.peek(name))))
      expect(remaining).toBe(4)
    for (const shard of shards) {
      for (const family of ['sb:', 'sb-limit:', 'sb-keyv:'])
        expect((await shard.keys()).filter((key) => key.startsWith(family)).length).toBeGreaterThan(10)
    }
  })
})

test.each(clientNames)('TLS on a Cluster, through %s', async (name) => {
  const cluster = await secureCluster
  const { ca } = cluster
  const settings = name.startsWith('io')
    ? { lazyConnect: true, redisOptions: { tls: { ca } } }
    : { defaults: { socket: { tls: true, ca } } }
  const store =
    name === 'url'
      ? open(cluster.url, { tls: { ca } })
      : open((await createClient(cluster, name, settings)).client)
  await cluster.flush()
  await countedResource(store).untilCached(times(40, String))
  await listen(store.link, 'news').untilLive()
  for (const { admin } of cluster.nodes) expect(await admin.dbsize()).toBeGreaterThan(0)
})

test('a key is in the slot that the server says', async () => {
  const { admin } = (await secureCluster).nodes[0]
  const keys = fc.string({ unit: fc.constantFrom('{', '}', 'a', 'é', '😀'), maxLength: 8 })
  const property = fc.asyncProperty(
    keys,
    async (key) => slotOf(key) === (await admin.cluster('KEYSLOT', key)),
  )
  await fc.assert(property, { seed: 1, numRuns: 300 })
})

test.runIf(programs.includes('valkey9'))("a Valkey 9 Cluster's other databases", async () => {
  const cluster = await valkeyCluster
  const store = open(`${cluster.url}/2`)
  for (const exercise of Object.values(exercises)) await exercise(patternsOn(store), '1h')
  await countedResource(store).untilCached(times(40, String))
  for (const { admin } of cluster.nodes)
    expect((await admin.info('keyspace')).match(/db\d+/g)).toEqual(['db2'])
})
