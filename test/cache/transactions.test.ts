import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, test } from 'vitest'
import { DROPS, fleetOf, range } from './fleet.js'
import { deferred, eventually, versionedSource, withinMs } from './source.js'
import { onEachStore } from './stores.js'

onEachStore((targetOf, kind) => {
  function setUp(context, options = {}, cacheOptions = {}) {
    const { source, join } = fleetOf(context)
    const target = targetOf()
    const [app, other] = [
      join(target, options, { near: true, ...cacheOptions }),
      join(target, options, cacheOptions),
    ]
    return { source, app, other }
  }

  test.for(['invalidate', 'invalidateTag', 'clear', 'write'])(
    'a commit just after %s shows after one commit window, in what is built from it too',
    async (drop, context) => {
      const { source, app, other } = setUp(context, {}, { commitWindow: '400ms' })
      const pages = other.declare('page', { load: (key) => other.rows.get(key), tags: undefined })
      await withinMs(400, async () => {
        await DROPS[drop](app, () => 1)
        expect(await pages.get('a')).toBe(1)
      })
      source.change('a')
      await sleep(420)
      expect([await pages.get('a'), await other.rows.get('a'), await app.rows.get('a')]).toEqual([2, 2, 2])
    },
  )

  test('a write that outlasts its transaction invalidates for itself', async (context) => {
    const { source, app, other } = setUp(context, {}, { commitWindow: '0s' })
    const gate = deferred()
    let writing
    await app.cache.transaction(async () => {
      writing = app.rows.write('a', () => gate.promise.then(() => source.change('a')))
    })
    expect(await other.fill()).toBe(1)
    gate.resolve()
    await writing
    expect([await app.rows.get('a'), await other.rows.get('a')]).toEqual([2, 2])
  })

  test.for(['invalidate', 'invalidateTag', 'clear', 'write'])(
    'a strong key is not cached in the window of %s',
    async (drop, context) => {
      const { source, app, other } = setUp(context, { consistency: 'strong' }, { commitWindow: '1m' })
      await DROPS[drop](app, () => 1)
      for (const { rows, idle } of [app, other, app, other]) {
        expect(source.change('a')).toBe(await rows.get('a'))
        await idle()
      }
    },
  )

  test("a tag's window holds for a wrap that is the cache's first call", async (context) => {
    const target = targetOf()
    const store = target.url ? redisStore(target.url, { timeout: '20s' }) : target
    const cache = createCache({ store, namespace: randomUUID(), commitWindow: '400ms' })
    context.onTestFinished(() => cache.close().then(() => store.close()))
    await cache.invalidateTag('t')
    await cache.wrap('k', () => 'old', { maxStaleness: '1h', tags: ['t'] })
    await sleep(420)
    expect(await cache.wrap('k', () => 'new', { maxStaleness: '1h', tags: ['t'] })).toBe('new')
  })

  test.for(['invalidate', 'invalidateTag', 'clear', 'write'])(
    'what is loaded in the window of %s has no more than the window left',
    async (drop, context) => {
      const { app } = setUp(context, {}, { commitWindow: '10s' })
      await DROPS[drop](app, () => 1)
      for (const { remainingMs } of [await app.rows.getEntry('a'), await app.rows.getEntry('a')]) {
        expect(remainingMs).toBeGreaterThan(0)
        expect(remainingMs).toBeLessThan(10_500)
      }
    },
  )

  test.for(['set', 'writeThrough'])('%s vouches for its value', async (drop, context) => {
    const { app } = setUp(context, {}, { commitWindow: '100ms' })
    await app.rows.invalidate('a')
    await DROPS[drop](app, () => 7)
    await sleep(150)
    expect(await app.rows.get('a')).toBe(7)
  })

  test('one tag over 2,000 hot keys costs at most 4,000 loads', async (context) => {
    const { source, app, other } = setUp(context, {}, { commitWindow: '500ms' })
    const instances = kind === 'memory' ? [app] : [app, other]
    const readAll = () => Promise.all(instances.map(({ rows }) => rows.getMany(range(2000))))
    await readAll()
    await Promise.all([app.idle(), other.idle()])
    source.loads = 0
    await app.cache.invalidateTag('t')
    for (const end = Date.now() + 1500; Date.now() < end; await sleep(20)) await readAll()
    expect(source.loads).toBeGreaterThanOrEqual(2000)
    expect(source.loads).toBeLessThanOrEqual(4000)
  })

  describe.each(Object.keys(DROPS))('%s in a transaction', (drop) => {
    test.for(['commits', 'rolls back', 'is nested'])('that %s', async (ending, context) => {
      const { source, app, other } = setUp(context, {}, { commitWindow: '1m' })
      const pages = other.declare('page', { load: (key) => other.rows.get(key), tags: undefined })
      await other.fill('a', pages)
      const [hasWritten, gate] = [deferred(), deferred()]
      const write = () => DROPS[drop](app, () => 99)
      const transaction = app.cache.transaction(async () => {
        await (ending === 'is nested' ? app.cache.transaction(write) : write())
        hasWritten.resolve()
        await gate.promise
        if (ending === 'rolls back') throw new Error('rolled back')
        return source.change('a')
      })
      await hasWritten.promise
      expect([await pages.get('a'), await app.rows.get('a')]).toEqual([1, 1])
      gate.resolve()
      const version = ending === 'rolls back' ? 1 : 2
      expect(await transaction.catch(({ message }) => message)).toBe(version === 1 ? 'rolled back' : 2)
      expect([await pages.get('a'), await other.rows.get('a'), await app.rows.get('a')]).toEqual([
        version,
        version,
        version,
      ])
    })
  })

  test.for(['write', 'invalidate', 'invalidateTag'])(
    'no window follows %s in a transaction',
    async (drop, context) => {
      const { app } = setUp(context, { consistency: 'strong' }, { commitWindow: '1m' })
      await app.cache.transaction(() => DROPS[drop](app, () => 1))
      await app.rows.get('a')
      await app.idle()
      expect((await app.rows.getEntry('a')).source).not.toBe('load')
    },
  )

  test('a transaction reads its own changes, and shares no load or batch', async (context) => {
    const { app } = setUp(context)
    const batches: string[][] = []
    let row = 'committed'
    const loadMany = (keys) => batches.push(keys) && new Map(keys.map((key) => [key, row]))
    const rows = app.declare('batched', { load: undefined, loadMany })
    const pages = app.declare('page', { load: (key) => rows.get(key) })
    await app.fill('a', pages)
    await app.cache.transaction(async () => {
      await rows.write('a', () => (row = 'uncommitted'))
      expect([await pages.get('a'), ...(await rows.getMany(['a', 'b']))]).toEqual([row, row, row])
      row = 'committed'
    })
    expect([await pages.get('a'), await rows.get('b')]).toEqual([row, row])
    batches.length = 0
    await Promise.all([rows.get('c'), app.cache.transaction(() => rows.get('d')), rows.get('d')])
    expect(batches.map(String).sort()).toEqual(['c,d', 'd'])
  })

  test('work that a transaction leaves running is outside it', async (context) => {
    const { app } = setUp(context)
    const gate = deferred()
    const { later } = await app.cache.transaction(() => ({
      later: gate.promise.then(() => app.rows.set('a', 7)),
    }))
    await app.cache.transaction(() =>
      sleep(1)
        .then(gate.resolve)
        .then(() => later),
    )
    expect(await app.rows.get('a')).toBe(7)
  })
})

describe('on a manual clock', () => {
  test('a tag that changed before a resource with a longer lag was declared still has its window', async () => {
    const clock = new ManualClock()
    const cache = createCache({ clock, commitWindow: '0s' })
    await cache.invalidateTag('t')
    const read = (value) => cache.wrap('k', () => value, { maxStaleness: '1h', lag: '5s', tags: ['t'] })
    await read('from the replica')
    await clock.advance('5s')
    expect(await read('new')).toBe('new')
  })

  function setUp(options = {}) {
    const [clock, source, events] = [new ManualClock(0), versionedSource(), [] as string[]]
    const cache = createCache({ clock })
    cache.on('warning', ({ code }) => events.push(code))
    cache.on('fence-expired', ({ type }) => events.push(type))
    const rows = cache.resource('row', {
      maxStaleness: '1h',
      load: source.load,
      tags: () => ['t'],
      ...options,
    })
    return { clock, source, events, cache, rows }
  }

  test.for([{}, { lag: '2s' }, { maxStaleness: '10s' }, { maxStaleness: '8s', jitter: '50%' }])(
    'a tag costs each hot key two loads, with %o',
    async (options) => {
      const { clock, source, cache, rows } = setUp(options)
      await cache.invalidateTag('t')
      for (const _ of range(65)) await rows.getMany(range(2000)).then(() => clock.advance('100ms'))
      expect(source.loads).toBe(4000)
    },
  )

  test.for([false, true])(
    'the lag adds to the window, and alone follows a transaction (%s)',
    async (isInside) => {
      const { clock, cache, rows } = setUp({ lag: '2s' })
      await (isInside ? cache.transaction(() => rows.invalidate('a')) : rows.invalidate('a'))
      await rows.get('a')
      await clock.advance(isInside ? '1999ms' : '4999ms')
      expect(await rows.peek('a')).toBeDefined()
      await clock.advance('1ms')
      expect(await rows.peek('a')).toBeUndefined()
    },
  )

  test('a strong key that stays uncached warns once', async () => {
    const { clock, events, rows } = setUp({ consistency: 'strong' })
    for (const second of range(60)) {
      await rows.write('a', () => {})
      await rows.get('a')
      await clock.advance('1s')
      expect(events).toEqual(second < 30 ? [] : ['STRONG_UNCACHED'])
    }
  })

  test('a fence ends after ten minutes, and the transaction still invalidates at its end', async () => {
    const { clock, source, events, cache, rows } = setUp()
    const gate = deferred()
    const transaction = cache.transaction(() => rows.invalidate('a').then(() => gate.promise))
    await clock.advance('599s')
    await rows.get('a')
    expect([await rows.peek('a'), events]).toEqual([undefined, []])
    await clock.advance('2s')
    await rows.get('a')
    expect([(await rows.peek('a'))?.value, events]).toEqual([1, ['fence-expired']])
    source.change('a')
    gate.resolve()
    await transaction
    expect(await rows.get('a')).toBe(2)
  })

  test.for(['invalidateTag', 'clear'])('%s keeps its window while its transaction is open', async (drop) => {
    const { clock, source, cache, rows } = setUp()
    void cache.transaction(() => DROPS[drop]({ cache, rows }, () => 1).then(() => deferred().promise))
    await clock.advance('1m')
    await rows.get('a')
    source.change('a')
    await clock.advance('3s')
    await eventually(async () => expect(await rows.get('a')).toBe(2))
  })
})
