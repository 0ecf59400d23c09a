import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import fc from 'fast-check'
import { createCache } from 'stalebound'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { connect, createClient } from '../support/clients.js'
import { startServer } from '../support/servers.js'
import { deferred, eventually, versionedSource } from './source.js'

describe.each(['single', 'cluster'] as const)('instances on one Redis (%s)', (kind) => {
  let server
  let outsider
  const connections: any[] = []
  beforeAll(async () => {
    server = await startServer(kind)
    outsider = await createClient(server, 'ioredis')
    for (let i = 0; i < 2; i++) connections.push(await connect(server, 'url', { timeout: '10s' }))
  })
  afterAll(async () => {
    await Promise.all(connections.map(({ close }) => close()))
    await outsider?.destroy()
    await server?.stop()
  })

  function setUp(options = {}, cacheOptions = {}, secondOptions = {}) {
    const [namespace, source] = [randomUUID(), versionedSource()]
    const caches = connections.map(({ store }) => createCache({ store, namespace, ...cacheOptions }))
    const [a, b] = caches.map((cache, i) =>
      cache.resource('row', {
        maxStaleness: '10m',
        load: source.load,
        tags: () => ['t'],
        ...options,
        ...(i && secondOptions),
      }),
    )
    const keys = async () => (await server.keys()).filter((key) => key.startsWith(`sb:${namespace}:`))
    const send = (key, name, ...args) => outsider.client.call(name, key, ...args)
    /** Reads twice, since the first read may end before its value is stored. */
    const fill = (rows = a, key = 'a') => rows.get(key).then(() => rows.get(key))
    return {
      namespace,
      source,
      caches,
      a,
      b,
      keys,
      send,
      fill,
      entryKey: async () => (await keys()).find((key) => key.endsWith(':a')),
    }
  }

  const drops = {
    invalidate: ({ b }) => b.invalidate('a'),
    invalidateTag: ({ caches }) => caches[1].invalidateTag('t'),
    clear: ({ b }) => b.clear(),
    write: ({ b }) => b.write('a', () => {}),
  }

  test.concurrent.each(Object.keys(drops))("%s beats another instance's running load", async (how) => {
    const parts = setUp()
    const load = parts.source.hold()
    const before = parts.a.get('a')
    await load.started
    parts.source.change('a')
    await drops[how](parts)
    const joined = parts.a.get('a')
    load.release()
    expect([await before, await joined, await parts.b.get('a')]).toEqual([1, 2, 2])
  })

  test.concurrent.each(Object.keys(drops))(
    "%s reaches another instance's near copy, of any version",
    async (how) => {
      const parts = setUp({ version: 1 }, { maxInvalidationLag: '1h' }, { version: 2 })
      await parts.fill()
      expect((await parts.a.getEntry('a')).source).toBe('memory')
      parts.source.change('a')
      expect([await parts.b.get('a'), await parts.a.get('a')]).toEqual([2, 1])
      await drops[how](parts)
      await eventually(async () => expect(await parts.a.get('a')).toBe(2))
    },
  )

  test.concurrent('one load serves both, even if it outlasts a lease', async () => {
    const { a, b, source } = setUp()
    const load = source.hold()
    const first = a.get('a')
    await load.started
    const second = b.getEntry('a')
    await sleep(2200)
    load.release()
    expect([await first, (await second).source, source.loads]).toEqual([1, 'redis', 1])
  })

  test.concurrent("a waiter takes over when the holder's load fails", async () => {
    const { a, b, source } = setUp()
    const load = source.hold()
    const first = expect(a.get('a')).rejects.toThrow('Failed.')
    await load.started
    const second = b.get('a')
    load.fail(new Error('Failed.'))
    await first
    expect(await second).toBe(1)
  })

  test.concurrent('a copy keeps the age of its load, and each reader applies its own budget', async () => {
    const { a, b, source, fill } = setUp({ refreshAhead: false }, {}, { maxStaleness: '3s' })
    await fill()
    const loadedBy = performance.now()
    source.change('a')
    await sleep(500)
    const entry = await b.getEntry('a')
    expect(entry).toMatchObject({ value: 1, source: 'redis' })
    expect(entry.ageMs).toBeGreaterThanOrEqual(499)
    await sleep(loadedBy + 3002 - performance.now())
    expect([await a.get('a'), await b.get('a')]).toEqual([1, 2])
  })

  test.concurrent('a strong write on one instance sends reads on the other to the source', async () => {
    const { a, b, source, fill } = setUp({ consistency: 'strong' })
    await fill(b)
    const [begun, end] = [deferred(), deferred()]
    const slowWrite = a.write('a', () => {
      begun.resolve()
      return end.promise
    })
    await begun.promise
    await b.write('a', () => source.change('a'))
    expect(await b.get('a')).toBe(2)
    source.change('a')
    expect(await b.get('a')).toBe(3)
    end.resolve()
    await slowWrite
  })

  test.concurrent('reads return at once during a refresh, which happens once', async () => {
    const { a: one, b: two, source } = setUp({ maxStaleness: '7s' }, { near: false })
    const slowLoad = source.hold()
    await Promise.all([one.get('a'), slowLoad.started.then(() => sleep(1200)).then(() => slowLoad.release())])
    source.change('a')
    const refresh = source.hold()
    await eventually(async () => expect([await one.get('a'), source.loads]).toEqual([1, 2]))
    expect([await one.get('a'), await two.get('a'), await two.get('a')]).toEqual([1, 1, 1])
    refresh.release()
    await eventually(async () => expect(await two.get('a')).toBe(2))
    expect(source.loads).toBe(2)
  })

  test.concurrent('staleIfError serves what Redis holds, unless it was invalidated meanwhile', async () => {
    const parts = setUp({ maxStaleness: '50ms', staleIfError: '1h', refreshAhead: false })
    await parts.fill()
    await sleep(60)
    parts.source.failing = true
    expect(await parts.b.getEntry('a')).toMatchObject({ value: 1, stale: true, source: 'redis' })
    const load = parts.source.hold()
    const reading = parts.a.get('a')
    await load.started
    await drops.invalidateTag(parts)
    load.release()
    await expect(reading).rejects.toThrow('down')
  })

  test.concurrent.each(Object.keys(drops))(
    'a load within the lag of %s elsewhere expires with that window',
    async (how) => {
      const parts = setUp({ lag: '3s', commitWindow: '0s' })
      await drops[how](parts)
      await parts.fill()
      parts.source.change('a')
      await sleep(3010)
      expect([await parts.a.get('a'), await parts.b.get('a')]).toEqual([2, 2])
    },
  )

  test('a new reader with a longer window does not prolong that of a stored value', async () => {
    const { a, b, source, fill } = setUp({ commitWindow: '1s' }, { near: false }, { lag: '1s' })
    await fill()
    await a.invalidate('a')
    await fill()
    const windowEnd = sleep(1005)
    source.change('a')
    await sleep(600)
    await Promise.all(Array.from({ length: 100 }, (_, key) => a.invalidate(key).then(() => b.get(key))))
    await a.invalidateMany(Array.from({ length: 100 }, (_, key) => key))
    await windowEnd
    expect(await a.get('a')).toBe(2)
  })

  test('a step of the wall clock during a read does not make an old value look young', async () => {
    const { b, source, fill } = setUp({ maxStaleness: '50ms', staleIfError: '1h', refreshAhead: false })
    await fill()
    source.change('a')
    await sleep(60)
    const reading = b.get('a')
    const realNow = Date.now
    const stepped = vi.spyOn(Date, 'now').mockImplementation(() => realNow() + 60_000)
    onTestFinished(() => stepped.mockRestore())
    expect(await reading).toBe(2)
  })

  test('a step of the wall clock before a load does not make what it reads look young', async () => {
    const agesMs = [1000, 0, 1000]
    const { a } = setUp({
      load(_, { aged }) {
        const milliseconds = agesMs.shift()
        aged({ milliseconds })
        return milliseconds
      },
    })
    const realNow = Date.now
    const now = vi.spyOn(Date, 'now')
    onTestFinished(() => now.mockRestore())
    const tight = { maxStaleness: '500ms' }

    const sharing = Promise.all([a.get('a'), a.get('a', tight)])
    now.mockImplementation(() => realNow() + 2000)
    expect(await sharing).toEqual([1000, 0])
    const leading = a.get('b', tight)
    now.mockImplementation(() => realNow() + 4000)
    await expect(leading).rejects.toMatchObject({ code: 'OVER_BUDGET' })
  })

  test('a step of the wall clock during a load does not lose the age of what it reads', async () => {
    const { caches, a, fill } = setUp()
    await fill()
    await sleep(300)
    const realNow = Date.now
    const now = vi.spyOn(Date, 'now')
    onTestFinished(() => now.mockRestore())
    const load = (key: string, { read }) => now.mockImplementation(() => realNow() + 60_000) && read(a, key)
    const [one, two] = caches.map((cache) => cache.resource('page', { maxStaleness: '1h', load }))
    await one.get('a').then(() => one.get('a'))
    expect((await two.getEntry('a')).ageMs).toBeGreaterThanOrEqual(299)
  })

  test('a step of the wall clock before an inner load does not let the outer value outlive it', async () => {
    const { caches, a } = setUp({ maxStaleness: '1m' })
    const realNow = Date.now
    const now = vi.spyOn(Date, 'now')
    onTestFinished(() => now.mockRestore())
    const load = (key: string) => now.mockImplementation(() => realNow() + 20_000) && a.get(key)
    const [one, two] = caches.map((cache) => cache.resource('page', { maxStaleness: '1h', load }))
    await one.get('a').then(() => one.get('a'))
    const { source, remainingMs } = await two.getEntry('a')
    expect(source).toBe('redis')
    expect(remainingMs).toBeGreaterThan(45_000)
    expect(remainingMs).toBeLessThan(61_000)
  })

  test.concurrent.each(Object.keys(drops))('closing finishes a pending %s', async (how) => {
    const parts = setUp({}, { near: false })
    await parts.fill()
    parts.source.change('a')
    const own = await connect(server, 'url', { timeout: '10s' })
    const cache = createCache({ store: own.store, namespace: parts.namespace })
    const b = cache.resource('row', { maxStaleness: '10m', load: parts.source.load })
    await Promise.all([drops[how]({ b, caches: [cache, cache] }), cache.close().then(own.close)])
    expect(await parts.a.get('a')).toBe(2)
  })

  test.concurrent("a waiter gives up at its loadTimeout, and waitUntil sees a lease's end", async () => {
    const work: Promise<unknown>[] = []
    const { a, b, source } = setUp({}, { waitUntil: (promise) => work.push(promise) }, { loadTimeout: '1s' })
    const load = source.hold()
    const first = a.get('a').catch(() => {})
    await load.started
    await expect(b.get('a')).rejects.toMatchObject({ code: 'LOAD_TIMEOUT' })
    load.fail(new Error('Failed.'))
    await first
    expect([(await Promise.all(work)).length, await b.get('a')]).toEqual([1, 1])
  })

  test('waiting for a lease works under fake timers', async () => {
    const { a, b, source } = setUp()
    const load = source.hold()
    const first = a.get('a')
    await load.started
    vi.useFakeTimers()
    onTestFinished(() => void vi.useRealTimers())
    const second = b.get('a')
    while (b.stats().misses === 0) await outsider.client.ping()
    load.release()
    expect([await first, await second, source.loads]).toEqual([1, 1, 1])
  })

  test.concurrent('context.read does not build on a near copy', async () => {
    const { caches, a, source, fill, send, entryKey } = setUp({}, { maxInvalidationLag: '1h' })
    await fill()
    source.change('a')
    await send(await entryKey(), 'del')
    const pages = caches[0].resource('page', {
      maxStaleness: '1h',
      load: (key: string, { read }) => read(a, key),
    })
    expect([await a.get('a'), await pages.get('a')]).toEqual([1, 2])
  })

  test.concurrent('every key has a TTL, and only the metadata outlives the entries', async () => {
    const { a, caches, keys, send } = setUp({ maxStaleness: '500ms', ttl: () => ({ seconds: 0.40555 }) })
    await a.getMany(Array.from({ length: 100 }, (_, i) => i))
    await Promise.all([a.clear(), a.write(1, () => {}), a.set(2, 2), caches[1].invalidateTag('t')])
    for (const key of await keys()) {
      const ttlMs = await send(key, 'pttl')
      expect(ttlMs, key).not.toBe(-1)
      expect(ttlMs, key).toBeLessThan(120_000 + (key.includes(':registry') ? 86_400_000 : 0))
    }
    await eventually(async () => expect((await keys()).filter((key) => key.includes(':row:'))).toEqual([]))
  })

  test.concurrent('losing any one piece of metadata never brings a value back', async () => {
    for (const lost of [/}$/, /:state$/, /:marks$/, /:log$/]) {
      const { a, source, caches, keys, send, fill } = setUp({}, { near: false })
      await fill()
      source.change('a')
      await caches[1].invalidateTag('t')
      for (const key of await keys()) if (lost.test(key)) await send(key, 'del')
      await caches[1].invalidateTag('another')
      expect(await a.get('a')).toBe(2)
    }
  })

  test.concurrent('a corrupt or foreign entry is a miss and an event', async () => {
    const { a, caches, send, entryKey, fill, source } = setUp({}, { near: false })
    let events = 0
    caches[0].on('bad-entry', () => events++)
    await fill()
    const key = await entryKey()
    const good = await send(key, 'get')
    const plant = [
      ...['junk', good.replace('sb2', 'sb3'), good.replace('\n', ''), good.replace(/1$/, '{"a')].map(
        (text) => () => send(key, 'set', text),
      ),
      () => send(key, 'del').then(() => send(key, 'hset', 'a', 'b')),
    ]
    for (const [i, damage] of plant.entries()) {
      await damage()
      expect([await fill(), source.loads, events, (await send(key, 'pttl')) > 0]).toEqual([
        1,
        i + 2,
        i + 1,
        true,
      ])
    }

    // Damage to the value itself can leave another valid value; damage elsewhere must not show.
    const edits = fc.tuple(
      fc.nat(good.length - 3),
      fc.nat(3),
      fc.constantFrom('', ' ', '\n', '9', 'x', '\0', '-'),
    )
    const survives = async ([at, length, text]) => {
      await send(
        key,
        'set',
        `${good.slice(0, at)}${text}${good.slice(Math.min(at + length, good.length - 2))}`,
      )
      expect(await fill()).toBe(1)
    }
    await fc.assert(fc.asyncProperty(edits, survives), { seed: 1, numRuns: 300 })
    expect(a.stats().loadErrors).toBe(0)
  })

  test.concurrent('an unlisted instance is served uncached with one warning, and a codec caches it', async () => {
    class Money {
      constructor(readonly cents: number) {}
    }
    const { a, caches } = setUp({ load: () => ({ lines: [{ price: new Money(5) }] }) })
    const warnings: string[] = []
    caches[0].on('warning', ({ message }) => warnings.push(message))
    for (let i = 0; i < 2; i++)
      expect(await a.getEntry('a')).toMatchObject({
        source: 'load',
        value: { lines: [{ price: { cents: 5 } }] },
      })
    expect(warnings).toEqual([expect.stringMatching(/"row": value.lines\[0\].price is an instance of Money/)])
    const codec = { encode: ({ cents }) => cents, decode: (cents) => new Money(cents) }
    const coded = setUp({ load: () => new Money(5), codec })
    expect([await coded.fill(), await coded.b.get('a')]).toStrictEqual([new Money(5), new Money(5)])
    expect(coded.b.stats().loads).toBe(0)
  })

  test('a value of 8 MiB is cached, and a larger one only reaches its caller', async () => {
    const { a, caches, fill } = setUp({ load: (size) => 'x'.repeat(size) })
    const oversized: number[] = []
    caches[0].on('oversized', ({ bytes }) => oversized.push(bytes))
    const limit = 8 * 2 ** 20
    for (const size of [limit - 2, limit - 1]) expect(await fill(a, size as never)).toHaveLength(size)
    expect([a.stats().loads, oversized]).toEqual([3, [limit + 1, limit + 1]])
  })

  test('entries spread over all shards, and clear leaves foreign keys alone', async () => {
    await server.flush()
    const { a, send } = setUp()
    await send('theirs', 'set', 'x')
    await a.getMany(Array.from({ length: 600 }, (_, i) => i))
    for (const admin of await server.primaries()) expect(await admin.dbsize()).toBeGreaterThan(120)
    await a.clear()
    expect(await send('theirs', 'get')).toBe('x')
  })
})
