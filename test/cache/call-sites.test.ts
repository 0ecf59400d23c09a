import { AsyncLocalStorage } from 'node:async_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, test } from 'vitest'
import { fleetOf, range } from './fleet.js'
import { deferred, eventually, versionedSource } from './source.js'
import { onEachStore } from './stores.js'

const LONG = { maxStaleness: '10m' } as const

onEachStore((targetOf, kind) => {
  function setUp(context, cacheOptions = {}) {
    const { source, join } = fleetOf(context)
    const target = targetOf()
    const start = (options = {}, own = {}) =>
      join(target, options, { commitWindow: '0s', ...cacheOptions, ...own })
    const app = start({}, { near: true })
    const wrap = async (options = {}) => {
      const value = await app.cache.wrap(['row', 1], () => source.load('a'), { ...LONG, ...options })
      await app.idle()
      return value
    }
    return { source, start, app, wrap }
  }

  test('each call of wrap applies its own maxStaleness and staleIfError', async (context) => {
    const { source, wrap } = setUp(context)
    await wrap()
    source.change('a')
    await sleep(120)
    source.failing = true
    expect(await wrap()).toBe(1)
    expect(await wrap({ maxStaleness: '100ms', staleIfError: '1m' })).toBe(1)
    await expect(wrap({ maxStaleness: '100ms' })).rejects.toThrow('down')
    source.failing = false
    expect(await wrap({ maxStaleness: '100ms' })).toBe(2)
  })

  test.for([
    ['x', false],
    ['y', false],
    ['x', true],
    ['y', true],
  ])('wrap keeps the tags of both calls: %s, at once: %s', async ([tag, isAtOnce], context) => {
    const { source, app, wrap } = setUp(context)
    const first = wrap({ tags: ['x'] })
    if (!isAtOnce) await first
    await Promise.all([first, wrap({ tags: ['y'] })])
    await wrap({ tags: ['x'] })
    expect(source.loads).toBe(isAtOnce ? 1 : 2)
    source.change('a')
    await app.cache.invalidateTag(tag as string)
    expect(await wrap()).toBe(2)
  })

  test('wrap works past its cap on sets of options', async (context) => {
    const { source, app, wrap } = setUp(context)
    for (const i of range(1100)) await wrap({ maxStaleness: { seconds: 600 + i } })
    expect(source.loads).toBe(1)
    source.change('a')
    await app.cache.invalidate(['row', 1])
    expect(await wrap()).toBe(2)
  })

  test('memoize keys by the data of all arguments, across instances and in events', async (context) => {
    const { app, start } = setUp(context, { near: false })
    let calls = 0
    const [find, elsewhere] = [app, start()].map(({ cache }) =>
      cache.memoize('find', (..._: any[]) => ++calls, LONG),
    )
    const keys: string[] = []
    app.cache.on('miss', ({ key }) => keys.push(key))
    const filter = { a: 1, b: new Date(5) }
    const lists = [[], [undefined], [7], ['7'], [7, filter], [7, { b: new Date(5), a: 1 }], [undefined, 7]]
    const results: unknown[] = []
    for (const args of lists) results.push(await find(...args))
    expect(results).toEqual([1, 1, 2, 3, 4, 4, 5])
    expect(keys.slice(0, 3)).toEqual(['[]', '[7]', '["7"]'])
    await app.idle()
    await elsewhere.invalidate(7, { b: new Date(5), a: 1 })
    await eventually(async () => expect(await find(7, filter)).toBe(6))
    await expect(find(() => {})).rejects.toThrow('function')
  })

  describe('loadMany alone', () => {
    const tenant = new AsyncLocalStorage<string>()
    function batched(context, options = {}) {
      const calls: { ids: any[]; tenant: unknown }[] = []
      const loadMany = async (ids) => {
        calls.push({ ids, tenant: tenant.getStore() })
        return new Map(ids.map((id) => [id, `${calls.length}:${id}`]))
      }
      return { calls, rows: setUp(context).app.declare('batched', { load: undefined, loadMany, ...options }) }
    }

    test("serves 300 concurrent gets with at most 5 queries, in no caller's context", async (context) => {
      const { calls, rows } = batched(context)
      const values = await Promise.all(range(300).map((id) => tenant.run(`t${id}`, () => rows.get(id))))
      expect(values.map((value) => Number(value.split(':')[1]))).toEqual(range(300))
      expect(calls.length).toBeLessThanOrEqual(5)
      expect(calls.filter((call) => call.tenant)).toEqual([])
    })

    test('keeps to maxBatchSize', async (context) => {
      const { calls, rows } = batched(context, { maxBatchSize: 4 })
      await Promise.all([rows.getMany(range(9)), rows.get(9)])
      expect(calls.map(({ ids }) => ids.length)).toEqual([4, 4, 2])
    })

    test.for([undefined, true])(
      "with a key function and batch: %s, mixes no tenants' equal ids",
      async (batch, context) => {
        const { calls, rows } = batched(context, { key: (id) => `${tenant.getStore()}:${id}`, batch })
        const asked = [
          ['x', 1],
          ['y', 2],
          ['y', 1],
        ] as const
        const values = await Promise.all(asked.map(([name, id]) => tenant.run(name, () => rows.get(id))))
        expect(values[0]).not.toBe(values[2])
        expect(calls.map((call) => call.tenant).sort()).toEqual(
          batch ? [undefined, undefined] : ['x', 'y', 'y'],
        )
        expect(await tenant.run('y', () => rows.get(1))).toBe(values[2])
      },
    )

    test('is not held up by a key that another batch is loading', async (context) => {
      const gate = deferred()
      const loadMany = async (ids) => {
        if (ids[0] === 1) await gate.promise
        return new Map(ids.map((id) => [id, id]))
      }
      const { rows } = batched(context, { loadMany })
      const slow = [rows.get(1)]
      await eventually(() => expect(rows.stats().loads).toBe(1))
      slow.push(rows.get(1))
      expect(await rows.get(2)).toBe(2)
      gate.resolve()
      expect(await Promise.all(slow)).toEqual([1, 1])
    })
  })

  test("each of the user's functions runs in the context of the call that it serves", async (context) => {
    const tenant = new AsyncLocalStorage<string>()
    const seen = new Set<string>()
    const spy = (name, result) => (id) => {
      seen.add(tenant.getStore() === id ? name : `${name} of ${id} in ${tenant.getStore()}`)
      return result(id)
    }
    const options = {
      load: spy('load', (id) => sleep(1, id)),
      key: spy('key', String),
      tags: spy('tags', () => ['t']),
      ttl: spy('ttl', () => '1m'),
      sizeOf: spy('sizeOf', () => 1),
      codec: { encode: spy('encode', String), decode: spy('decode', String) },
      maxBytes: 1000,
      maxConcurrentLoads: 2,
    }
    const { start } = setUp(context)
    for (const { rows, idle } of [start(options), start(options)]) {
      await Promise.all(range(20).map((i) => tenant.run(`t${i}`, () => rows.get(`t${i}`))))
      await Promise.all(
        range(5).map((i) => tenant.run(`t${i}`, () => rows.writeThrough(`t${i}`, () => `t${i}`))),
      )
      await idle()
    }
    const names = ['key', 'load', 'sizeOf', 'tags', 'ttl', ...(kind === 'memory' ? [] : ['decode', 'encode'])]
    expect([...seen].sort()).toEqual(names.sort())
  })

  test('peek never loads, refresh always does, and a worker needs no loader', async (context) => {
    const { source, app, start } = setUp(context)
    const worker = start().cache.resource('other')
    const rows = app.declare('other')
    expect([await rows.peek('a'), source.loads]).toEqual([undefined, 0])
    await app.fill('a', rows)
    source.change('a')
    expect(await rows.refresh('a')).toBe(2)
    expect(await rows.peek('a')).toMatchObject({ value: 2, stale: false })
    if (kind !== 'memory') expect(await worker.peek('a')).toMatchObject({ value: 2 })
    await expect(worker.get('b')).rejects.toThrow('only be invalidated and peeked')
    await worker.invalidate('a')
    await eventually(async () => expect(await rows.peek('a')).toBeUndefined())
    await expect(rows.set('a', 1, { ttl: '1s' })).rejects.toThrow('no third argument')
  })

  test('context.previous is the held value, unless that was invalidated', async (context) => {
    const { app } = setUp(context)
    const rows = app.declare('counter', { load: (_, { previous = 0 }) => previous + 1 })
    await app.fill('a', rows)
    await sleep(120)
    expect(await rows.get('a', { maxStaleness: '100ms' })).toBe(2)
    await app.idle()
    expect(await rows.refresh('a')).toBe(3)
    await app.cache.invalidateTag('t')
    expect(await rows.get('a')).toBe(1)
  })

  test('context.previous omits a value whose tag was invalidated while the load was queued', async (context) => {
    const { app } = setUp(context)
    const gate = deferred()
    const load = (key, { previous = 0 }) => (key === 'slow' ? gate.promise : previous + 1)
    const rows = app.declare('counter', { load, maxConcurrentLoads: 1 })
    await app.fill('a', rows)
    await sleep(120)
    const slow = rows.get('slow')
    await eventually(() => expect(rows.stats().loads).toBe(2))
    const queued = rows.get('a', { maxStaleness: '100ms' })
    await eventually(() => expect(rows.stats().misses).toBe(3))
    await app.cache.invalidateTag('t')
    gate.resolve()
    expect([await slow, await queued]).toEqual([undefined, 1])
  })

  test('a ttl of zero or less caches nothing', async (context) => {
    const { source, start } = setUp(context)
    for (const ttl of [0, '0s', { milliseconds: -5 }]) {
      const { rows, idle } = start({ ttl: () => ttl })
      await rows.get('a').then(idle)
      expect(source.change('a')).toBe(await rows.get('a'))
    }
  })

  test('switched off, it reads the source and still invalidates', async (context) => {
    const { source, start } = setUp(context)
    const [on, off] = [start(), start({}, { enabled: false })]
    await on.fill()
    source.change('a')
    expect([await off.rows.get('a'), await on.rows.get('a')]).toEqual([2, 1])
    await off.rows.set('a', 7)
    expect(await on.rows.get('a')).toBe(2)
  })

  test('listed classes come back, copies are their own, and a Date cannot be changed for others', async (context) => {
    class Order {
      lines = [{ count: 1 }]
      at = new Date(5)
    }
    const { start } = setUp(context, { classes: [Order], near: true })
    for (const copy of [true, false]) {
      const { rows, fill } = start({ load: () => new Order(), copy })
      const order = await fill()
      if (copy) order.lines.push({ count: 2 })
      else expect(() => order.lines.push({ count: 2 })).toThrow(TypeError)
      await Promise.resolve()
        .then(() => order.at.setTime(6))
        .catch(() => {})
      expect(await rows.get('a')).toStrictEqual(new Order())
    }
  })

  test('an unlisted class fails no read, and warns once', async (context) => {
    class Money {}
    const { rows, warnings, idle } = setUp(context).start({ load: () => ({ price: new Money() }) })
    await rows.get('a').then(idle)
    const { value, source } = await rows.getEntry('a')
    expect([value.price instanceof Money, source]).toEqual([true, kind === 'memory' ? 'memory' : 'load'])
    expect(warnings.filter((code) => code === 'UNLISTED_CLASS')).toHaveLength(1)
  })

  test('entries from before a deploy obey the tags that it adds', async (context) => {
    const { source, start } = setUp(context)
    await start({ tags: undefined }).fill()
    const { cache, rows } = start()
    source.change('a')
    await cache.invalidateTag('t')
    expect(await rows.get('a')).toBe(2)
  })
})

describe('staleIfError', () => {
  function setUp(options) {
    const [clock, source] = [new ManualClock(0), versionedSource()]
    const rows = createCache({ clock }).resource('row', { load: source.load, ...options })
    return { clock, source, rows }
  }

  test('counts from the end that a ttl function gave', async () => {
    const { clock, source, rows } = setUp({ maxStaleness: '1h', ttl: () => '200ms', staleIfError: '100ms' })
    expect((await rows.getEntry('a')).remainingMs).toBe(200)
    source.failing = true
    await clock.advance('299ms')
    expect(await rows.getEntry('a')).toMatchObject({ value: 1, stale: true })
    await clock.advance('1ms')
    await expect(rows.get('a')).rejects.toThrow('down')
  })

  test('answers at once after one failure, and backs off', async () => {
    const { clock, source, rows } = setUp({ maxStaleness: '1s', staleIfError: '1h' })
    await rows.get('a')
    source.failing = true
    await clock.advance('1s')
    for (const _ of range(700)) await rows.get('a').then(() => clock.advance('10ms'))
    expect(source.loads).toBe(8)
    source.failing = false
    source.change('a')
    await clock.advance('6s')
    const retry = source.hold()
    expect(await rows.getEntry('a')).toMatchObject({ value: 1, stale: true })
    retry.release()
    await clock.advance('1ms')
    expect(await rows.getEntry('a')).toMatchObject({ value: 2, stale: false })
  })
})
