import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { bypass } from '../../src/operate/bypass.js'
import { inspectEntry, listResources } from '../../src/operate/inspect.js'
import { purgeKey, purgeResource, purgeTags } from '../../src/operate/purge.js'
import { pastTheLag, range } from '../cache/fleet.js'
import { deferred } from '../cache/source.js'
import { hasRelease, importRelease } from '../support/release.js'
import { HOST, startCluster, startRedis } from '../support/servers.js'
import { eventually, operatedFleet } from './support.js'

const servers: any = {}
beforeAll(async () => {
  ;[servers.single, servers.cluster] = await Promise.all([startRedis(), startCluster()])
})
afterAll(() => Promise.all([servers.single?.stop(), servers.cluster?.stop()]))

/** Each way to purge the key 'a' of 'row', which has the tag 't'. */
const PURGES = {
  'a key': [purgeKey, 'row', 'a'],
  'a resource': [purgeResource, 'row'],
  'a tag': [purgeTags, ['other', 't']],
} as const
const HOWS = Object.keys(PURGES)

describe.concurrent.each([
  ['one server', 'single', {}],
  ['a Cluster', 'cluster', {}],
  ['a sharded store with a keyPrefix', 'single', { sharded: true, keyPrefix: 'app:' }],
])('on %s', (_, kind, storeOptions) => {
  function setUp(context) {
    const fleet = operatedFleet(context, servers[kind], storeOptions)
    return {
      ...fleet,
      purge: (how) => fleet.run(...(PURGES[how] as [unknown])),
      inspect: (key = 'a', resource = 'row', showsValue = false) =>
        fleet.run(inspectEntry, resource, key, showsValue),
    }
  }

  test.for(HOWS)(
    'a purge of %s reaches near copies, other versions and values built from it',
    async (how, context) => {
      const { join, source, purge } = setUp(context)
      const [one, two] = [join(), join({ version: 2 })]
      const pages = two.declare('page', { load: (key) => two.rows.get(key), tags: undefined })
      for (const filling of [() => one.fill(), () => two.fill(), () => two.fill('a', pages)]) await filling()
      source.change('a')
      expect([await one.rows.get('a'), await two.rows.get('a'), await pages.get('a')]).toEqual([1, 1, 1])
      await purge(how)
      await pastTheLag()
      expect([await pages.get('a'), await one.rows.get('a'), await two.rows.get('a')]).toEqual([2, 2, 2])
    },
  )

  test.for(HOWS)("a purge of %s voids a running load, even the resource's first", async (how, context) => {
    const { join, source, purge } = setUp(context)
    const { rows, idle } = join({ commitWindow: '0s' })
    const load = source.hold()
    const reading = rows.get('a')
    await load.started
    source.change('a')
    await purge(how)
    load.release()
    await reading.then(idle)
    expect(await join({ commitWindow: '0s' }).rows.get('a')).toBe(2)
  })

  test.for(HOWS)("a purge of %s opens the readers' commit window and lag", async (how, context) => {
    const { join, purge, inspect } = setUp(context)
    const { rows, fill } = join({ maxStaleness: '1h', commitWindow: '1m', lag: '2m' }, { near: false })
    await fill()
    await purge(how)
    const { source, remainingMs } = await rows.getEntry('a')
    expect(source).toBe('load')
    for (const ms of [remainingMs, (await inspect()).expiresInMs]) {
      expect(ms).toBeGreaterThan(150_000)
      expect(ms).toBeLessThan(181_000)
    }
  })

  test('inspect gives the age, expiry, tags and size, and the value only when asked', async (context) => {
    const { join, inspect, registered } = setUp(context)
    const { rows, declare, fill } = join({ version: 'v:1', jitter: 'off', load: () => ({ price: 'é' }) })
    const startedAt = Date.now()
    await fill('a', declare('page', { load: (key) => rows.get(key), tags: () => ['p'] }))
    await registered()
    const entry = await inspect()
    expect(entry).toMatchObject({
      state: 'cached',
      version: 'v:1',
      tags: ['t'],
      bytes: 14,
      lease: null,
      fence: null,
    })
    expect(entry.terms.budgetMs).toBe(600_000)
    expect(entry.ageMs).toBeLessThan(Date.now() - startedAt + 1000)
    expect(Math.abs(entry.ageMs + entry.expiresInMs - 600_000)).toBeLessThan(50)
    expect(JSON.stringify(entry)).not.toContain('price')
    expect((await inspect('a', 'row', true)).value).toEqual({ price: 'é' })
    expect(await inspect('a', 'page')).toMatchObject({
      tags: ['p', 't'],
      builtFrom: [{ resource: 'row', key: 'a' }],
    })
    expect(await inspect('b')).toMatchObject({ state: 'missing', ageMs: null, tags: [] })
  })

  test('inspect shows a lease, a fence and an invalidated value', async (context) => {
    const { join, source, inspect } = setUp(context)
    const { cache, rows, idle } = join()
    const load = source.hold()
    const reading = rows.get('a')
    await load.started
    expect(await inspect()).toMatchObject({
      state: 'missing',
      lease: { ageMs: expect.any(Number) },
      fence: null,
    })
    load.release()
    await reading.then(idle)
    await cache.invalidateTag('t')
    expect(await inspect()).toMatchObject({ state: 'invalidated', ageMs: null, lease: null })
    const change = deferred()
    const writing = rows.write('a', () => change.promise)
    await eventually(async () => expect((await inspect()).fence.remainingMs).toBeGreaterThan(0))
    change.resolve()
    await writing
    expect(await inspect()).toMatchObject({ state: 'missing', fence: null })
  })

  test('keys are given as text, as JSON in any order, or as events spell them', async (context) => {
    const { join, run, inspect, registered } = setUp(context)
    const { cache, rows, idle } = join({ load: () => 1 }, { near: false })
    const orders = cache.memoize('orders', () => 1, { maxStaleness: '1m' })
    const spelled: string[] = []
    cache.on('miss', ({ key }) => spelled.push(key))
    const wrap = (key) => cache.wrap(key, () => 1, { maxStaleness: '1m' })
    const cases: [string, () => unknown, string?][] = [
      ['row', () => rows.get(42), '42'],
      ['row', () => rows.get('007'), '007'],
      ['row', () => rows.get('null'), 'null'],
      ['row', () => rows.get('{a}%\n'), '"{a}%\\n"'],
      ['row', () => rows.get({ a: 1, b: [true] }), '{ "b": [true], "a": 1 }'],
      ['row', () => rows.get('{"is":"text"}'), '{"is":"text"}'],
      ['row', () => rows.get([new Date(0), 7n])],
      ['row', () => rows.get(['long'.repeat(100)])],
      ['wrap', () => wrap(['user', 7]), '["user",7]'],
      ['(wrap)', () => wrap(['user', '7']), '["user","7"]'],
      ['orders', () => orders('acme', { open: true }), '["acme",{"open":true}]'],
      ['orders', () => orders(42), '42'],
      ['orders', () => orders('acme'), 'acme'],
      ['orders', () => orders(), '[]'],
    ]
    for (const [, read] of cases) await read()
    await idle()
    await registered('orders')
    for (const [i, [resource, , typed = spelled[i]]] of cases.entries()) {
      expect(await run(purgeKey, resource, typed)).toMatchObject({ key: spelled[i], wasStored: true })
      expect((await inspect(typed, resource)).state).toBe('missing')
    }
    for (const [, read] of cases) await read()
    expect(spelled).toHaveLength(2 * cases.length)
  })

  test('a bypass binds near copies, later instances, set and outer values, until it is ended', async (context) => {
    const { join, source, run } = setUp(context)
    const early = join()
    const others = early.declare('other', { load: () => 'kept' })
    const pages = early.declare('page', { load: (key) => early.rows.get(key), tags: undefined })
    for (const resource of [early.rows, others, pages]) await early.fill('a', resource)
    await run(bypass, 'row', 600_000)
    await pastTheLag()
    const late = join({ version: 2 })
    await early.rows.set('a', 'set')
    await late.rows.writeThrough('b', () => 'written')
    for (const key of ['a', 'a', 'b', 'c', 'c']) {
      for (const resource of [early.rows, late.rows, pages]) {
        const version = source.change(key)
        expect(await resource.get(key)).toBe(version)
      }
    }
    expect((await others.getEntry('a')).source).not.toBe('load')
    const { resources } = await run(listResources, undefined)
    expect(resources.row.bypassedMs).toBeGreaterThan(500_000)
    expect(resources.other.bypassedMs).toBe(0)

    await run(bypass, 'row', 0)
    for (const { fill } of [early, late]) expect(await fill()).toBe(source.version('a'))
    expect((await run(listResources, 'row')).resources.row.bypassedMs).toBe(0)
  })

  test('a bypass ends by itself', async (context) => {
    const { join, run } = setUp(context)
    const { fill } = join({}, { near: false })
    await fill()
    const startedAt = Date.now()
    await run(bypass, 'row', 1500)
    await fill()
    expect(Date.now() - startedAt).toBeGreaterThanOrEqual(1499)
  })

  test('an unknown namespace or resource is an error', async (context) => {
    const { join, run, registered } = setUp(context)
    const commands = [...Object.values(PURGES), [bypass, 'row', 1000], [listResources, undefined]]
    for (const command of [...commands, ...commands])
      await expect(run(...(command as [unknown]))).rejects.toThrow('No cache has the namespace')
    await join().fill()
    await registered()
    await expect(run(purgeResource, 'rows')).rejects.toThrow('has no resource "rows". Did you mean "row"?')
  })
})

describe.concurrent('when Redis loses something', () => {
  test('a resource with entries is known without the registry', async (context) => {
    const { join, source, run, registered, head } = operatedFleet(context, servers.single)
    const { cache, fill } = join()
    await fill()
    await registered()
    await cache.close()
    const [admin] = await servers.single.primaries()
    await eventually(async () => {
      await admin.del(`${head}:registry`)
      expect(await run(inspectEntry, 'row', 'a', false)).toMatchObject({ state: 'cached', terms: null })
    })
    source.change('a')
    await run(purgeKey, 'row', 'a')
    expect(await join().rows.get('a')).toBe(2)
  })

  test('a bypass outlasts a new epoch, and keeps the state for as long as itself', async (context) => {
    const { join, run, head } = operatedFleet(context, servers.single)
    const { rows, fill, idle } = join({}, { near: false })
    await fill()
    await run(bypass, 'row', 36e5)
    const [admin] = await servers.single.primaries()
    await admin.del(head)
    for (const _ of range(3)) {
      expect((await rows.getEntry('a')).source).toBe('load')
      await idle()
    }
    expect(await admin.pttl(`${head}:state`)).toBeGreaterThan(35e5)
  })

  test('a full server still takes a purge and a bypass', async (context) => {
    const server = await startRedis()
    const { join, source, run, started } = operatedFleet(context, server)
    await started(Promise.resolve(server))
    const { rows, fill } = join({}, { near: false })
    for (const key of ['a', 'b']) await fill(key)
    await (await server.primaries())[0].config('SET', 'maxmemory', '1')
    for (const key of ['a', 'b']) source.change(key)
    await run(purgeKey, 'row', 'a')
    expect(await rows.getMany(['a', 'b'])).toEqual([2, 1])
    await run(bypass, 'row', 60_000)
    expect(await rows.get('b')).toBe(2)
  })

  test('while a shard is away, a key elsewhere is purged, and a purge that needs the shard fails', async (context) => {
    const cluster = await startCluster({ args: ['--cluster-require-full-coverage', 'no'] })
    const { join, run, started, registered } = operatedFleet(context, cluster)
    await started(Promise.resolve(cluster))
    const { cache, fill } = join({}, { near: false })
    const keys = range(12).map(String)
    for (const key of keys) await fill(key)
    await registered()
    await cache.close()
    const holdsRegistry = await Promise.all(
      cluster.nodes.map(async ({ admin }) => (await admin.keys('*:registry')).length > 0),
    )
    const away = cluster.nodes[holdsRegistry.indexOf(true)]
    const lost = (await away.admin.keys('*:row:*')).map((name) => name.split(':').at(-1))
    await away.kill()
    const [live] = cluster.nodes.filter((node) => node !== away)
    cluster.url = `redis://${HOST}:${live.port}`
    expect(
      await run(
        purgeKey,
        'row',
        keys.find((key) => !lost.includes(key)),
      ),
    ).toMatchObject({ wasStored: true })
    await expect(run(purgeKey, 'row', lost[0])).rejects.toMatchObject({ code: 'STORE_FAILED' })
    await expect(run(purgeResource, 'row')).rejects.toMatchObject({ code: 'STORE_FAILED' })
  })

  test("inspect drops nothing where the application cannot see the server's identity", async (context) => {
    const { join, run } = operatedFleet(context, servers.single)
    const [admin] = await servers.single.primaries()
    await admin.call('acl', 'setuser', 'blind', 'on', '>pw', '~*', '&*', '+@all', '-info')
    const { rows, fill } = join({}, { near: false, url: servers.single.url.replace('//', '//blind:pw@') })
    await fill()
    expect((await run(inspectEntry, 'row', 'a', false)).state).toBe('cached')
    expect((await rows.getEntry('a')).source).toBe('redis')
  })
})

describe.runIf(hasRelease).concurrent.each(['single', 'cluster'])('beside 0.1.0 (%s)', (kind) => {
  test.for(HOWS)("a purge of %s reaches that release's near copies", async (how, context) => {
    const { join, joinAs, source, run, registered } = operatedFleet(context, servers[kind])
    await join().fill()
    await registered()
    const old = joinAs(servers[kind], {}, { library: await importRelease(), near: true })
    await old.fill()
    source.change('a')
    expect(await old.rows.get('a')).toBe(1)
    await run(...(PURGES[how] as [unknown]))
    await pastTheLag()
    expect(await old.rows.get('a')).toBe(2)
  })
})
