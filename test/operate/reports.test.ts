import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { MAX_POSTS, POST_SCRIPT, REPORT_EVERY_MS } from '../../src/operate/boards.js'
import { bypass } from '../../src/operate/bypass.js'
import { readFleet } from '../../src/operate/fleet.js'
import { inspectEntry } from '../../src/operate/inspect.js'
import { purgeKey } from '../../src/operate/purge.js'
import { commandCounts, pastTheLag, range } from '../cache/fleet.js'
import { fakeDatabase } from '../follow/database.js'
import { stalebound } from '../support/cli.js'
import { startLua54Endpoint } from '../support/endpoints.js'
import { availableFlavors, startCluster, startRedis } from '../support/servers.js'
import { eventually, operatedFleet } from './support.js'

const servers: any = {}
let admin
const hasLua54 = (await availableFlavors(['lua54'])).length > 0
beforeAll(async () => {
  ;[servers.single, servers.cluster] = await Promise.all([startRedis(), startCluster()])
  ;[admin] = await servers.single.primaries()
})
afterAll(() => Promise.all([servers.single?.stop(), servers.cluster?.stop()]))

test.for(['single', 'cluster'])(
  "a worker that lacks its readers' key is warned (%s)",
  async (kind, context) => {
    const { join, namespace, registered } = operatedFleet(context, servers[kind])
    const key = (id) => `row:${id}`
    const reader = join()
    await reader.declare('keyed', { key }).get(1)
    await registered('keyed')

    async function warningsOf(name, options = {}) {
      const store = redisStore(servers[kind].url, { timeout: '20s' })
      const cache = createCache({ store, namespace })
      const warnings: unknown[] = []
      cache.on('warning', (warning) => warnings.push(warning))
      await cache.resource(name, options).invalidate(1)
      // On a Cluster, the registry may be on another node than the key.
      await store.link.command(store.link.partitions![0]!, 'ping', [])
      await store.close()
      return warnings
    }
    expect(await warningsOf('keyed')).toMatchObject([
      { code: 'MISSING_KEY', resource: 'keyed', message: expect.stringContaining('"keyed"') },
    ])
    expect(await warningsOf('keyed', { key })).toEqual([])
    expect(await warningsOf('row')).toEqual([])
    expect(await warningsOf('unread')).toEqual([])
  },
)

describe.concurrent("the fleet's reports", () => {
  test.for([
    ['single', {}],
    ['cluster', {}],
    ['single', { sharded: true, keyPrefix: 'app:' }],
  ] as const)('add up by resource and tier (%s, %o)', async ([kind, storeOptions], context) => {
    const { join, run } = operatedFleet(context, servers[kind], storeOptions)
    const load = (key) => (key === 'bad' ? Promise.reject(new Error('No.')) : sleep(20, key))
    const [near, far] = [join({ load }, { maxInvalidationLag: '1m' }), join({ load }, { near: false })]
    far.declare('unread')
    await near.rows.getMany(['a', 'b']).then(near.idle)
    for (const _ of range(5)) await near.rows.get('a')
    for (const _ of range(3)) await far.rows.get('b')
    await expect(far.rows.get('bad')).rejects.toThrow('No.')
    await Promise.all([near.cache.close(), far.cache.close()])

    await eventually(async () => {
      const { instances, resources } = await run(readFleet)
      expect({ instances, resources }).toMatchObject({
        instances: 2,
        resources: {
          row: { hits: 8, redisHits: 3, misses: 3, loads: 3, loadErrors: 1, budgetMs: 600_000 },
          unread: { hits: 0, loads: 0, budgetMs: 600_000, recent: { nearHitRatio: null } },
        },
      })
      expect(resources.row.loadMs).toBeGreaterThanOrEqual(36)
    })
  })

  test('come every 10 s for near hits alone, and an idle instance sends nothing', async (context) => {
    const quiet = await startRedis()
    const [busy, idle] = [servers.single, quiet].map((server) => operatedFleet(context, server))
    await busy.started(Promise.resolve(quiet))
    const { rows, fill } = busy.join()
    await fill()
    await idle.join({}, { near: false }).rows.peek('a')
    await idle.registered()
    const [quietAdmin] = await quiet.primaries()
    await quietAdmin.config('RESETSTAT')

    const startedAt = Date.now()
    const reading = setInterval(() => rows.get('a'), 20)
    context.onTestFinished(() => clearInterval(reading))
    await sleep(REPORT_EVERY_MS + 300)
    await eventually(async () => expect((await busy.run(readFleet)).resources.row.hits).toBeGreaterThan(20))
    const { hits, recent } = (await busy.run(readFleet)).resources.row
    expect(hits / recent.readsPerSecond).toBeGreaterThan(9)
    expect(hits / recent.readsPerSecond).toBeLessThan(20)
    expect(recent.nearHitRatio).toBeGreaterThan(0.5)
    expect(recent.oldestAgeMs).toBeGreaterThan(5000)
    expect(recent.oldestAgeMs).toBeLessThan(Date.now() - startedAt + 5000)
    expect(Object.keys(await commandCounts(quietAdmin)).filter((name) => !/config|ping/.test(name))).toEqual(
      [],
    )
  })

  test('give what verify measured, and the proof of the instance that is worst off', async (context) => {
    const { join, run, namespace } = operatedFleet(context, servers.single)
    const db = fakeDatabase()
    const [finder, other] = [db.connect({ every: '20ms' }), db.connect({ every: '20ms' })].map(
      ({ feed }, i) => {
        const { cache } = join()
        const declare = (name, verify) =>
          cache.resource(name, {
            maxStaleness: '1s',
            follows: feed.rows(name, 'id'),
            verify,
            load: (id) => db.read(name, id),
          })
        return { cache, resources: [declare('well', '0%'), declare('unseen', i === 0 ? '100%' : '0%')] }
      },
    )
    const readAll = () =>
      Promise.all([finder, other].flatMap(({ resources }) => resources.map((each) => each.get(1))))
    const reading = setInterval(readAll, 50)
    context.onTestFinished(() => clearInterval(reading))
    await eventually(async () => {
      await sleep(200)
      db.changeUnseen('unseen', 1)
      expect(finder.cache.stats().unseen.mismatches).toBeGreaterThan(0)
    })
    await sleep(REPORT_EVERY_MS / 2)
    const { well, unseen } = await eventually(async () => {
      const { resources } = await run(readFleet)
      expect([resources.well.noProofReason, resources.unseen.noProofReason]).toEqual([null, 'mismatch'])
      return resources
    })
    expect(well).toMatchObject({ proofAgeMs: expect.any(Number), measuredStaleRatio: null, mismatches: 0 })
    expect(unseen.measuredStaleRatio).toBe(unseen.verifiedStale / unseen.verified)
    expect(unseen.measuredStaleRatio).toBeGreaterThan(0)
    const { status, stdout } = await stalebound(['top', servers.single.url, namespace])
    expect(status).toBe(1)
    expect(stdout).toMatch(/^unseen .*% +mismatch$/m)
    expect(stdout).toContain('unseen was staler than promised')

    await eventually(async () =>
      expect((await run(inspectEntry, 'well', '1', false)).state).toBe('following'),
    )
    db.changeUnseen('well', 1)
    await run(purgeKey, 'well', '1')
    await pastTheLag()
    expect(await other.resources[0].get(1)).toBe(2)
  })

  test('expire, and hold no key, tag or value', async (context) => {
    const { join, run, head } = operatedFleet(context, servers.single)
    const { cache, fill } = join({ maxStaleness: '30d', load: () => 'secret', tags: () => ['secret'] })
    await fill('secret')
    await cache.close()
    await eventually(async () => expect((await run(readFleet)).resources.row.hits).toBe(1))
    const lives = { registry: 31 * 864e5, reports: 60_000 }
    for (const [board, lifeMs] of Object.entries(lives)) {
      expect(JSON.stringify(await admin.hgetall(`${head}:${board}`))).not.toContain('secret')
      for (const key of [board, `${board}-expiry`]) {
        const ttlMs = await admin.pttl(`${head}:${key}`)
        expect(ttlMs).toBeLessThanOrEqual(lifeMs)
        expect(ttlMs).toBeGreaterThan(lifeMs - 30_000)
      }
    }
  })

  test('are bounded in number, and those that have expired or are corrupt are left out', async (context) => {
    const { join, run, head, registered } = operatedFleet(context, servers.single)
    const keys = [`${head}:reports`, `${head}:reports-expiry`]
    const post = (posts) => admin.eval(POST_SCRIPT.source, 2, ...keys, JSON.stringify(posts.flat()))
    const report = JSON.stringify({ format: 1, host: 'h', pid: 1, periodMs: 1000, resources: [] })
    await post([
      ['lasting', 50_000, report],
      ['brief', 1, report],
      ['corrupt', 50_000, '{'],
      ['later', 50_000, '{"format":2}'],
    ])
    await eventually(async () => expect((await run(readFleet)).instances).toBe(1))
    await post(range(MAX_POSTS).map((i) => [`old ${i}`, 55_000, report]))
    await join().fill()
    await registered()
    expect([await admin.hlen(keys[0]), await admin.zcard(keys[1])]).toEqual([MAX_POSTS, MAX_POSTS])
    expect((await run(readFleet)).reporters.filter(({ pid }) => pid === process.pid)).toHaveLength(1)
  })

  test('may be forbidden by an ACL, and the cache and a purge then work without a word', async (context) => {
    const { join, source, run, head, channel } = operatedFleet(context, servers.single)
    const keys = [head, `${head}:state`, `${head}:marks`, `${head}:log`, `${head}:row:*`].map(
      (key) => `~${key}`,
    )
    await admin.call('acl', 'setuser', 'narrow', 'on', '>pw', ...keys, `&${channel}`, '+@all')
    const { cache, rows, fill, warnings } = join(
      {},
      { url: servers.single.url.replace('//', '//narrow:pw@') },
    )
    const errors: unknown[] = []
    cache.on('store-error', (event) => errors.push(event))
    await fill()
    await eventually(async () =>
      expect(JSON.stringify(await admin.call('acl', 'log'))).toContain(':registry'),
    )
    source.change('a')
    await run(purgeKey, 'row', 'a')
    await eventually(async () => expect(await rows.get('a')).toBe(2))
    expect([...errors, ...warnings]).toEqual([])
  })

  test("need, like the commands, no more than the docs' ACL line grants", async (context) => {
    const [line] = /^ACL SETUSER shop .*/m.exec(readFileSync('docs/redis.md', 'utf8'))!
    const url = servers.single.url.replace('//', '//listed:PASSWORD@')
    const { join, run, namespace, registered } = operatedFleet(context, { url })
    await admin.call('acl', 'setuser', 'listed', ...line.replaceAll('shop', namespace).split(' ').slice(3))
    await join().fill()
    await registered()
    expect((await run(inspectEntry, 'row', 'a', false)).state).toBe('cached')
    await run(bypass, 'row', 60_000)
    expect(await run(readFleet)).toMatchObject({ instances: 1 })
    expect((await run(readFleet)).resources.row.bypassedMs).toBeGreaterThan(0)
  })

  test.runIf(hasLua54)('are written and read on Lua 5.4', async (context) => {
    const endpoint = await startLua54Endpoint(servers.single.port)
    const { join, run, started } = operatedFleet(context, endpoint)
    await started(Promise.resolve(endpoint))
    const { cache, fill } = join({}, { near: false })
    await fill()
    await run(bypass, 'row', 60_000)
    await cache.close()
    await eventually(async () => expect((await run(readFleet)).resources.row.hits).toBe(1))
    expect((await run(inspectEntry, 'row', 'a', false)).bypassedMs).toBeGreaterThan(0)
  })
})
