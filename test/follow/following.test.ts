// What following does on every store. The proof's timing is tested on a manual clock, in proof.test.ts.
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { fleetOf, range } from '../cache/fleet.js'
import { deferred, eventually } from '../cache/source.js'
import { onEachStore } from '../cache/stores.js'
import { fakeDatabase } from './database.js'

const BUDGET_MS = 400

onEachStore((targetOf, kind) => {
  function setUp(context, near = true) {
    const { join } = fleetOf(context)
    const [db, target] = [fakeDatabase(), targetOf()]
    function start(own: (feed) => object = () => ({}), every = '20ms') {
      const link = db.connect({ every })
      const { feed } = link
      const instance = join(target, {}, { near })
      const products = instance.cache.resource('product', {
        maxStaleness: '1m',
        follows: feed.rows('products', 'id'),
        verify: '0%',
        load: (id) => db.read('products', id),
        ...own(feed),
      })
      return { ...instance, link, feed, products }
    }
    return { db, start }
  }
  const tight = () => ({ maxStaleness: `${BUDGET_MS}ms` })

  /** Reads until the key has been answered from the cache, by the proof, long after its load. */
  const untilProved = (resource, key) =>
    eventually(async () => {
      await resource.getEntry(key)
      await sleep(BUDGET_MS + 20)
      await resource.peek(key)
      const { source, ageMs } = await resource.getEntry(key)
      expect(source).not.toBe('load')
      expect(ageMs).toBeLessThan(BUDGET_MS)
    })

  describe.concurrent.each(kind === 'memory' ? [true] : [true, false])('near: %s', (near) => {
    test('an entry outlives its budget, in every instance', async (context) => {
      const { start } = setUp(context, near)
      for (const { products } of [start(tight), start(tight)]) await untilProved(products, 1)
    })

    test('a value that was rolled back goes within the bound, though its load began earlier', async (context) => {
      const { db, start } = setUp(context, near)
      const [hasBegun, gate] = [deferred(), deferred()]
      const load = async (id) => (hasBegun.resolve() ?? (await gate.promise)) || db.read('products', id)
      const [a, b] = [start(() => ({ ...tight(), load })), start(() => ({ ...tight(), load }))]
      await Promise.all([a.feed.sync(), b.feed.sync()])
      const reading = a.products.get(1)
      await hasBegun.promise
      await sleep(50)
      await a.feed.sync()
      const rollBack = db.begin('products', 1)
      gate.resolve(undefined)
      expect(await reading).toBe(-1)
      rollBack()
      await sleep(BUDGET_MS + 5)
      expect([await b.products.get(1), await a.products.get(1)]).toEqual([1, 1])
    })

    test('a change drops its own entry, and no other', async (context) => {
      const { db, start } = setUp(context, near)
      const { products, feed, fill } = start()
      await feed.sync()
      for (const id of [1, 2, 'a%b\t']) await fill(id, products)
      db.change('products', 1)
      db.change('products', 'a%b\t')
      db.change('orders', 2)
      await feed.sync()
      const loads = db.loads
      expect(await products.getMany([1, 2, 'a%b\t'])).toEqual([2, 1, 2])
      expect(db.loads - loads).toBe(2)
    })

    test('a change reaches the other instances, with no call of sync', async (context) => {
      const { db, start } = setUp(context, near)
      const apps = [start(), start()]
      for (const { fill, products } of apps) await fill(1, products)
      db.change('products', 1)
      for (const { products } of apps) await eventually(async () => expect(await products.get(1)).toBe(2))
    })

    test.for([
      ['its key', () => ({}), 7],
      ['a key that the source spells otherwise', () => ({}), '007'],
      ['a picked value', (feed) => ({ follows: feed.rows('products', 'id', (key) => Number(key)) }), '7'],
      ['a list of values', (feed) => ({ follows: feed.rows('products', 'id', () => [3, 7n]) }), 7],
      ['a key function', () => ({ key: (id) => `tenant:${id}` }), 7],
      ['a whole table', (feed) => ({ follows: [feed.rows('orders', 'id'), feed.table('products')] }), 7],
    ] as const)('a change beats a running load, through %s', async ([, options, key], context) => {
      const { db, start } = setUp(context, near)
      const [hasRead, gate] = [deferred(), deferred()]
      const load = async (id) => {
        const value = db.read('products', id)
        hasRead.resolve()
        await gate.promise
        return value
      }
      const { products, feed, idle } = start((feed) => ({ ...options(feed), load }))
      const first = products.get(key)
      await hasRead.promise
      db.change('products', 7)
      await feed.sync()
      gate.resolve()
      expect(await first).toBe(1)
      await idle()
      expect(await products.get(key)).toBe(2)
      db.change('products', 7)
      await feed.sync()
      expect(await products.get(key)).toBe(3)
    })

    test('a statement on the whole table drops every entry', async (context) => {
      const { db, start } = setUp(context, near)
      const { products, fill } = start()
      await fill(1, products)
      db.changeUnseen('products', 1)
      db.sweep('products')
      await eventually(async () => expect(await products.get(1)).toBe(2))
    })

    test('a change drops what was built from the entry, and a value that was set', async (context) => {
      const { db, start } = setUp(context, near)
      const { cache, products, feed, fill } = start()
      const pages = cache.resource('page', { maxStaleness: '1m', load: (id) => products.get(id) })
      await feed.sync()
      await fill(1, pages)
      await products.set(2, 'set')
      db.change('products', 1)
      db.change('products', 2)
      await feed.sync()
      expect([await pages.get(1), await products.get(2)]).toEqual([2, 2])
    })

    test('memoize and wrap follow too', async (context) => {
      const { db, start } = setUp(context, near)
      const { cache, feed } = start()
      const options = { maxStaleness: '1m', follows: feed.rows('products', 'id') }
      const find = cache.memoize('find', (id) => db.read('products', id), options)
      const wrapped = (id) =>
        cache.wrap(['product', id], () => db.read('products', id), {
          maxStaleness: '1m',
          follows: feed.rows('products', 'id', () => id),
        })
      const readAll = () => Promise.all([find(1), wrapped(1), find(2), wrapped(2)])
      await readAll()
      await feed.sync()
      await eventually(async () => {
        const loads = db.loads
        await readAll()
        expect(db.loads).toBe(loads)
      })
      db.change('products', 1)
      await feed.sync()
      const loads = db.loads
      expect(await readAll()).toEqual([2, 2, 1, 1])
      expect(db.loads - loads).toBe(2)
    })

    test.for(['stalls', 'fails', 'has a gap'])(
      'the bound holds while the feed %s',
      async (fault, context) => {
        const { db, start } = setUp(context, near)
        const { products, link, feed } = start(tight)
        await untilProved(products, 1)
        const gate = deferred()
        context.onTestFinished(() => gate.resolve())
        if (fault === 'has a gap')
          db.gaps = [{ table: 'products', reason: 'uncovered', message: 'No trigger.' }]
        else link.before = () => (fault === 'stalls' ? gate.promise : Promise.reject(new Error('Cut.')))
        // A poll that had begun may still prove the time at which it did.
        db.changeUnseen('products', 1)
        await sleep(BUDGET_MS + 5)
        expect(await products.get(1)).toBe(2)
        const reason = { stalls: 'stalled', fails: 'feed-failed', 'has a gap': 'uncovered' }[fault]
        await eventually(async () => {
          await products.get(1)
          expect(feed.status()).toMatchObject({ proofAgeMs: undefined, reason })
        })
        db.gaps = []
        link.before = undefined
        gate.resolve()
        await untilProved(products, 1)
      },
    )
  })

  test('20,000 changes in one poll drop their entries', async (context) => {
    const { db, start } = setUp(context)
    const { products, feed, fill } = start(undefined, '1h')
    await feed.sync()
    for (const id of [0, 19_999, 20_000]) await fill(id, products)
    for (const id of range(20_000)) db.change('products', id)
    await feed.sync()
    const loads = db.loads
    expect(await products.getMany([0, 19_999, 20_000])).toEqual([2, 2, 1])
    expect(db.loads - loads).toBe(2)
  })

  if (kind === 'memory') return

  test('one instance polls for all, also for resources that it does not declare', async (context) => {
    const { db, start } = setUp(context)
    const [poller, other] = [start(undefined, '300ms'), start(undefined, '300ms')]
    const follows = other.feed.rows('orders', 'id')
    const orders = other.cache.resource('order', {
      maxStaleness: '1m',
      follows,
      load: (id) => db.read('orders', id),
    })
    await other.feed.sync()
    await other.fill(1, orders)
    other.link.before = () => Promise.reject(new Error('Cut.'))
    db.change('orders', 1)
    await poller.feed.sync()
    expect(poller.link.targets).toContainEqual({ table: 'orders', column: 'id' })
    await eventually(async () => expect(await orders.get(1)).toBe(2))
  })

  test('five instances of two releases make one stream of polls', async (context) => {
    const { start } = setUp(context)
    const apps = range(5).map((i) => start(() => (i % 2 ? { load: () => 'new' } : {}), '200ms'))
    const polls = () => apps.reduce((sum, { link }) => sum + link.polls, 0)
    const readFor = async (ms) => {
      for (const end = Date.now() + ms; Date.now() < end; await sleep(20))
        await Promise.all(apps.map(({ products }) => products.get(1)))
    }
    await readFor(600)
    const [before, startedAt] = [polls(), Date.now()]
    await readFor(1200)
    expect(polls() - before).toBeGreaterThan(0)
    expect(polls() - before).toBeLessThanOrEqual((Date.now() - startedAt) / 200 + 2)
  })

  test('another instance takes over from one whose poll hangs, and the late answer changes nothing', async (context) => {
    const { db, start } = setUp(context)
    const [first, second] = [start(), start()]
    await first.fill(1, first.products)
    const [isHanging, gate] = [deferred(), deferred()]
    first.link.after = () => isHanging.resolve() ?? gate.promise
    await isHanging.promise
    db.change('products', 1)
    await eventually(async () => expect(await second.products.get(1)).toBe(2))
    gate.resolve()
    db.change('products', 1)
    await Promise.all([first.feed.sync(), second.feed.sync()])
    expect([await first.products.get(1), await second.products.get(1)]).toEqual([3, 3])
  })

  test('an entry from a deploy without follows is not trusted', async (context) => {
    const { db, start } = setUp(context)
    const [old, next] = [start(() => ({ follows: undefined })), start()]
    await next.feed.sync()
    await old.fill(1, old.products)
    db.changeUnseen('products', 1)
    expect(await next.products.get(1)).toBe(2)
  })

  test.concurrent.for(['resource', 'memoize', 'wrap'])(
    'the proof keeps no entry of another loader, in %s, and two releases share their drops',
    async (way, context) => {
      const { db, start } = setUp(context, false)
      function release(load) {
        const { cache, feed } = start(() => ({ follows: undefined }))
        const options = { ...tight(), follows: feed.rows('products', 'id', () => 1) }
        const resource = way === 'resource' && cache.resource(way, { ...options, load })
        const memoized = way === 'memoize' && cache.memoize(way, load, options)
        const read = () =>
          resource ? resource.get(1) : memoized ? memoized(1) : cache.wrap(way, load, options)
        return { feed, read }
      }
      const old = release(() => `old ${db.read('products', 1)}`)
      const next = release(() => `new ${db.read('products', 1)}`)
      await old.read()
      await old.feed.sync()
      await old.read()
      await sleep(BUDGET_MS + 5)
      await next.feed.sync()
      expect(await next.read()).toBe('new 1')

      db.change('products', 1)
      await old.feed.sync()
      expect([await next.read(), await old.read()].map((value) => value.at(-1))).toEqual(['2', '2'])
    },
  )

  test('a mismatch that one instance finds ends the proof for all', async (context) => {
    const { db, start } = setUp(context)
    const [finder, other] = [start(() => ({ ...tight(), verify: '100%' })), start(tight)]
    await untilProved(other.products, 1)
    db.changeUnseen('products', 1)
    await eventually(async () => {
      await Promise.all([finder.products.get(1), other.products.get(1)])
      if (!finder.warnings.includes('MISMATCH')) db.changeUnseen('products', 1)
      expect(other.feed.status().reason).toBe('mismatch')
    })
    db.changeUnseen('products', 1)
    await sleep(BUDGET_MS + 5)
    expect(await other.products.get(1)).toBe(db.versionOf('products', 1))
  })
})
