import { AsyncLocalStorage } from 'node:async_hooks'
import fc from 'fast-check'
import { createCache, createFeed } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { deferred } from '../cache/source.js'
import { fakeDatabase } from './database.js'

function setUp(own: (feed, db) => object = () => ({}), cacheOptions = {}) {
  const [clock, db] = [new ManualClock(), fakeDatabase()]
  const link = db.connect()
  const { feed } = link
  const cache = createCache({ clock, ...cacheOptions })
  const events: any[] = []
  for (const type of ['feed', 'mismatch', 'warning'] as const) cache.on(type, (event) => events.push(event))
  const products: any = cache.resource('product', {
    maxStaleness: '1s',
    follows: feed.rows('products', 'id'),
    verify: '0%',
    load: (id) => db.read('products', id),
    ...own(feed, db),
  })
  /** Reads every 250 ms, and gives the number of loads that this took. */
  async function readFor(seconds: number, read = () => products.get(1)) {
    const before = db.loads
    for (let i = 0; i < seconds * 4; i++) {
      await read()
      await clock.advance('250ms')
    }
    return db.loads - before
  }
  return { clock, db, link, feed, cache, products, events, readFor }
}

describe('while the feed proves that nothing changed', () => {
  test('the first load lasts for keepFor, and its age counts from the proof', async () => {
    const { products, readFor, feed } = setUp(() => ({ keepFor: '20s' }))
    expect(await readFor(19)).toBe(1)
    expect(await products.getEntry(1)).toMatchObject({ source: 'memory', ageMs: 0, remainingMs: 1000 })
    expect(feed.status()).toEqual({ proofAgeMs: 0, reason: undefined, message: undefined })
    expect(products.stats()).toMatchObject({ proofAgeMs: 0, noProofReason: undefined })
    expect(await readFor(2)).toBe(1)
  })

  test('nothing is polled before the first read or after the last, and a later read sees what it missed', async () => {
    const { clock, db, link, products, feed } = setUp(() => ({ maxStaleness: '1h' }))
    await clock.advance('5s')
    expect(link.polls).toBe(0)
    await products.getMany([1, 2])
    await clock.advance('3s')
    const { polls } = link
    db.change('products', 1)
    await clock.advance('5m')
    expect([link.polls, feed.status().reason]).toEqual([polls, 'idle'])
    expect([await products.get(1), await products.get(2), db.loads]).toEqual([2, 1, 3])
  })

  test('a read after a long pause, or after a frozen process, costs a poll and no load', async () => {
    const { clock, db, products } = setUp()
    await products.get(1)
    await clock.advance('4m')
    await products.get(1)
    clock.jump('4m')
    expect([(await products.getEntry(1)).source, db.loads]).toEqual(['memory', 1])
  })

  test('entries that were loaded together do not end together', async () => {
    const { clock, db, products } = setUp(() => ({ keepFor: '60s' }))
    const ids = Array.from({ length: 1000 }, (_, id) => id)
    await products.getMany(ids)
    let most = 0
    for (let second = 0; second < 61; second++) {
      await clock.advance('1s')
      const before = db.loads
      await products.getMany(ids)
      most = Math.max(most, db.loads - before)
    }
    expect(db.loads).toBeGreaterThanOrEqual(2000)
    expect(most).toBeLessThan(100)
  })

  test('a value that was set has a plain TTL', async () => {
    const { clock, products, feed } = setUp()
    await feed.sync()
    await products.set(1, 'set')
    await products.writeThrough(2, () => 'written')
    await clock.advance('500ms')
    expect(await products.getMany([1, 2])).toEqual(['set', 'written'])
    await clock.advance('500ms')
    expect(await products.getMany([1, 2])).toEqual([1, 1])
  })

  test.each([
    ['a ttl function', () => ({ ttl: () => '5s' }), 2],
    ['rows that are not known', (feed) => ({ follows: feed.rows('products', 'id', () => undefined) }), 10],
    ['context.aged', (_, db) => ({ load: (id, { aged }) => aged('1ms') ?? db.read('products', id) }), 10],
    [
      'a join on the loaded value',
      (feed) => ({ follows: feed.rows('brands', 'id', (_, value) => value) }),
      1,
    ],
  ])('%s decides how long it lasts', async (_, options, loads) => {
    expect(await setUp(options).readFor(10)).toBe(loads)
  })

  test.each([
    ['get', (inner) => inner.get(1), 3],
    ['context.read', (inner, { read }) => read(inner, 1), 12],
    ['track: false', (inner) => inner.get(1, { track: false }), 3],
  ])('it says nothing of a cached value that was read with %s', async (_, readInner, loads) => {
    const { cache, readFor } = setUp((_, db) => ({
      load: async (id, context) => (await readInner(inner, context)) + db.read('products', id),
    }))
    const inner = cache.resource('inner', { maxStaleness: '4s', load: () => 0 })
    expect(await readFor(12)).toBe(loads)
  })

  test('it says nothing of a cached value that the loader peeked at', async () => {
    const { db, cache, products, readFor } = setUp(() => ({
      load: async (id) => (await inner.peek(id))?.value ?? db.read('products', id),
    }))
    const inner = cache.resource('inner', { maxStaleness: '2s', load: (id) => db.read('products', id) })
    await inner.get(1)
    db.change('products', 1)
    expect(await products.get(1)).toBe(1)
    await readFor(3, () => Promise.all([inner.get(1), products.get(1)]))
    expect(await products.get(1)).toBe(2)
  })

  test.each([
    ['failed', (inner, { reject }) => reject(new Error('Down.')) ?? inner.get(1)],
    ['failed untracked', (inner, { reject }) => reject(new Error('Down.')) ?? inner.get(1, { track: false })],
    ['lost a race', (inner) => Promise.race([inner.get(1), 'nothing'])],
  ])('a value that made do without an inner read, which %s, has a plain TTL', async (_, tryInner) => {
    const outage = deferred()
    outage.promise.catch(() => {})
    let isDown = true
    const { cache, products, readFor } = setUp(() => ({
      load: () => (isDown ? tryInner(inner, outage).catch(() => 'nothing') : inner.get(1)),
    }))
    const inner = cache.resource('inner', {
      maxStaleness: '1s',
      load: () => (isDown ? outage.promise : 'all'),
    })
    expect(await products.get(1)).toBe('nothing')
    isDown = false
    outage.resolve('all')
    await readFor(1)
    expect(await products.get(1)).toBe('all')
  })

  test('a host that allows waitUntil only inside a request gets the first poll, and no warnings', async () => {
    const request = new AsyncLocalStorage()
    const accepted: unknown[] = []
    function waitUntil(work) {
      if (!request.getStore()) throw new Error('Outside a request.')
      accepted.push(work)
    }
    const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {})
    onTestFinished(() => warn.mockRestore())
    const { products, clock, link } = setUp(undefined, { waitUntil })
    await request.run('the reader', () => products.get(1))
    await clock.advance('3s')
    expect(link.polls).toBeGreaterThan(10)
    expect([accepted.length, warn.mock.calls.length]).toEqual([1, 0])
  })
})

describe('a change', () => {
  test('costs one load, with no commit window', async () => {
    const { db, readFor } = setUp()
    await readFor(1)
    db.change('products', 1)
    expect(await readFor(10)).toBe(1)
  })

  test.each(['key', 'tag'])('that a replica shows late is not kept, by %s', async (by) => {
    let replica = 1
    const { db, clock, products, readFor } = setUp((feed) => ({
      maxStaleness: '3s',
      lag: '2s',
      follows: feed.rows('products', 'id', by === 'tag' ? (id) => id : undefined),
      load: () => replica,
    }))
    await readFor(5)
    db.change('products', 1)
    clock.setTimer(() => replica++, 2000)
    await readFor(3)
    expect(await products.get(1)).toBe(2)
  })

  test('of a whole table only ends the proof, so a busy one costs what a plain TTL does', async () => {
    const { db, products, readFor } = setUp((feed) => ({ follows: feed.table('products') }))
    expect(await readFor(5)).toBe(1)
    const changeAndRead = () => db.change('products', 9) ?? products.get(1)
    expect(await readFor(10, changeAndRead)).toBeOneOf([9, 10])
    expect(await readFor(10)).toBe(1)
  })
})

describe('a rollback', () => {
  test('ends the proof of a load that began long before the transaction, and saw it', async () => {
    const { db, clock, products, readFor } = setUp((_, db) => ({
      maxStaleness: '5s',
      load: async (id) => (id === 2 && (await clock.sleep('1s'))) || db.read('products', id),
    }))
    await readFor(1)
    const reading = products.get(2)
    await readFor(0.75)
    const rollBack = db.begin('products', 2)
    await readFor(2)
    expect(await reading).toBe(-1)
    rollBack()
    expect(await readFor(5)).toBe(0)
    expect(await products.peek(2)).toBeUndefined()
  })

  test('each second costs few loads, and none is forgotten while its entry lasts', async () => {
    const { db, clock, products, readFor } = setUp()
    const ids = Array.from({ length: 100 }, (_, id) => id)
    for (const id of ids) {
      const rollBack = db.begin('products', `unread ${id}`)
      await products.get(`unread ${id}`)
      rollBack()
      await clock.advance('500ms')
      await readFor(0.5, () => products.getMany(ids.slice(0, id)))
    }
    // A plain TTL would make 5,050.
    expect(db.loads).toBeLessThan(400)
    expect(await products.getMany(ids.map((id) => `unread ${id}`))).toEqual(ids.map(() => 1))
  })
})

test('wrap refuses rows without a value, since its key is a name that no row would match', async () => {
  const feed = fakeDatabase().connect().feed
  const follows = [feed.table('rates'), feed.rows('products', 'id')]
  await expect(createCache().wrap('product:1', () => 1, { maxStaleness: '1s', follows })).rejects.toThrow(
    'Give feed.rows("products", "id") a third argument',
  )
})

describe('without a proof', () => {
  test('the resource has a plain TTL, and an event and one warning for each reason say why', async () => {
    const { db, link, events, feed, readFor, products } = setUp()
    await readFor(1)
    link.before = () => Promise.reject(new Error('The connection was cut.'))
    expect(await readFor(10)).toBe(9)
    expect(products.stats()).toMatchObject({ proofAgeMs: undefined, noProofReason: 'feed-failed' })
    await expect(feed.sync()).rejects.toMatchObject({ code: 'FEED_FAILED' })
    link.before = undefined
    await readFor(3)
    db.gaps = [{ table: 'products', column: 'id', reason: 'uncovered', message: 'It has no trigger.' }]
    expect(await readFor(10)).toBe(9)
    link.before = () => Promise.reject(new Error('The connection was cut again.'))
    await readFor(1)
    await feed.close()
    expect(events.map(({ type, reason, code }) => `${type} ${reason ?? code}`)).toEqual([
      'feed feed-failed',
      'warning NO_PROOF',
      'feed undefined',
      'feed uncovered',
      'warning NO_PROOF',
      'feed feed-failed',
      'feed closed',
    ])
    expect(events[0].message).toBe('The poll failed: The connection was cut.')
    await expect(feed.sync()).rejects.toMatchObject({ code: 'CLOSED' })
  })

  test('a gap of another table or column takes nothing away', async () => {
    const { db, readFor } = setUp()
    db.gaps = [{ table: 'orders' }, { table: 'products', column: 'sku' }].map((gap) => ({
      ...gap,
      reason: 'uncovered',
    }))
    expect(await readFor(5)).toBe(1)
  })

  test('another source, as after a failover, starts following anew', async () => {
    const { db, products, readFor } = setUp()
    await readFor(2)
    db.changeUnseen('products', 1)
    db.name = 'the heir'
    expect([await readFor(5), await products.get(1)]).toEqual([1, 2])
  })

  test('a feed that never answers delays only the first read', async () => {
    const { link, readFor } = setUp()
    link.before = () => deferred().promise
    expect([await readFor(5), link.polls]).toEqual([5, 1])
  })
})

test('no read passes the bound, whatever the feed and the writers do', async () => {
  const step = fc.record({
    what: fc.constantFrom('read', 'read', 'read', 'change', 'fail', 'slow', 'gap', 'mend', 'sync'),
    id: fc.integer({ min: 1, max: 2 }),
    ms: fc.constantFrom(0, 1, 60, 400, 999, 2500),
  })
  const follows = [
    (feed) => feed.rows('products', 'id'),
    (feed) => feed.rows('products', 'id', (id) => id),
    (feed) => feed.table('products'),
  ]
  const property = fc.asyncProperty(
    fc.constantFrom(...follows),
    fc.array(step, { minLength: 25, maxLength: 40 }),
    async (follow, steps) => {
      const load = async (id) => {
        const version = db.read('products', id)
        await clock.sleep('150ms')
        return version
      }
      const { clock, db, link, products, feed, cache } = setUp((feed) => ({ follows: follow(feed), load }))
      const outdated = new Map<string, number>()
      const reads: Promise<unknown>[] = []
      let isBlind = false
      link.after = () => {
        if (!isBlind) db.gaps = []
      }
      for (const { what, id, ms } of steps) {
        const startedAt = clock.now()
        if (what === 'read') {
          const check = (version) =>
            expect(outdated.get(`${id} ${version}`) ?? Infinity).toBeGreaterThan(startedAt - 1001)
          reads.push(products.get(id).then(check))
        } else if (what === 'change') {
          outdated.set(`${id} ${db.versionOf('products', id)}`, startedAt)
          db[isBlind ? 'changeUnseen' : 'change']('products', id)
        } else if (what === 'gap') {
          isBlind = true
          db.gaps = [{ table: 'products', reason: 'uncovered', message: '' }]
        } else if (what === 'sync') {
          feed.sync().catch(() => {})
        } else {
          if (what === 'mend') isBlind = false
          link.before = { fail: () => Promise.reject(new Error()), slow: () => clock.sleep('700ms') }[what]
        }
        await clock.advance(`${ms}ms`)
      }
      const all = Promise.all(reads)
      while (!(await Promise.race([all, clock.advance('1s')])));
      await cache.close()
    },
  )
  await fc.assert(property, { seed: 15, numRuns: 60 })
})

describe('verify', () => {
  test('measures the stale share of a plain resource, and reports nothing that the bound allows', async () => {
    const { db, products, readFor, events } = setUp(() => ({
      follows: undefined,
      maxStaleness: '1m',
      verify: '100%',
    }))
    await readFor(5.25)
    db.change('products', 1)
    await readFor(5)
    expect(products.stats()).toMatchObject({
      verified: 40,
      measuredStaleRatio: 0.5,
      mismatches: 0,
      loads: 41,
    })
    expect(events).toEqual([])
  })

  test('checks about its share of hits, and by default one in a thousand of those that follow', async () => {
    const verifiedOf = async (options) => {
      const { products, clock } = setUp(() => ({ maxStaleness: '1h', ...options }))
      for (let i = 0; i < 10_000; i++) {
        await products.get(1)
        if (i % 100 === 0) await clock.advance('200ms')
      }
      return products.stats().verified
    }
    expect(Math.abs((await verifiedOf({ verify: '10%' })) - 1000)).toBeLessThan(60)
    expect(Math.abs((await verifiedOf({ verify: undefined })) - 10)).toBeLessThan(6)
    expect(await verifiedOf({ verify: undefined, follows: undefined })).toBe(0)
  })

  test('takes no race for a mismatch', async () => {
    const { db, products, readFor, events } = setUp(() => ({ verify: '100%' }))
    await readFor(20, () => db.change('products', 1) ?? products.get(1))
    expect(products.stats().measuredStaleRatio).toBeGreaterThan(0.2)
    expect(events).toEqual([])
  })

  test('finds a change that the feed does not see, names no value, and ends the proof', async () => {
    const { db, products, readFor, events, feed } = setUp((_, db) => ({
      verify: '100%',
      load: (id) => `secret ${db.read('brands', id)}`,
    }))
    await readFor(2)
    db.change('brands', 1)
    await readFor(4)
    expect(events).toContainEqual({ type: 'mismatch', resource: 'product', key: '1' })
    expect(events.filter(({ code }) => code === 'MISMATCH')).toHaveLength(1)
    expect(JSON.stringify(events)).not.toContain('secret')
    expect(feed.status().reason).toBe('mismatch')
    db.change('brands', 1)
    await readFor(1)
    expect(await products.get(1)).toBe('secret 3')
  })

  test('finds a change of a strong resource that went round write', async () => {
    const options = { follows: undefined, maxStaleness: '1m', consistency: 'strong', verify: '100%' }
    const { db, products, readFor } = setUp(() => options)
    await readFor(1)
    await products.write(1, () => db.change('products', 1))
    await readFor(8)
    expect(products.stats().mismatches).toBe(0)
    db.change('products', 1)
    await readFor(3)
    expect(products.stats().mismatches).toBeGreaterThan(0)
  })
})

describe('bundles that share a cache, each with a feed of its own', () => {
  function twoBundles() {
    const singleton = crypto.randomUUID()
    const first = setUp(undefined, { singleton })
    const { db, clock } = first
    const link = db.connect()
    const products: any = createCache({ clock, singleton }).resource('product', {
      maxStaleness: '1s',
      follows: link.feed.rows('products', 'id'),
      verify: '100%',
      load: (id) => db.read('products', id),
    })
    return { ...first, second: { link, products } }
  }

  test('share one stream of polls', async () => {
    const { link, products, second, readFor } = twoBundles()
    await readFor(10, () => Promise.all([products.get(1), second.products.get(2)]))
    expect(link.polls + second.link.polls).toBeLessThan(110)
  })

  test("a mismatch that one finds ends the proof of the other's copies", async () => {
    const { db, second, readFor } = twoBundles()
    await second.products.get(2)
    await readFor(2)
    db.changeUnseen('products', 1)
    await readFor(5, () => second.products.get(1))
    expect(await second.products.get(1)).toBe(2)
  })
})

describe('bad input', () => {
  test.each([
    [() => ({ follows: 'products' }), /follows must be feed.rows/],
    [() => ({ follows: [] }), /follows must be feed.rows/],
    [(feed, db) => ({ follows: [feed.table('a'), db.connect().feed.table('b')] }), /one feed/],
    [() => ({ follows: undefined, keepFor: '1m' }), /keepFor is about follows/],
    [() => ({ keepFor: '500ms' }), /keepFor is 500ms, under the budget/],
    [() => ({ verify: 0.01 }), /verify must be a share/],
    [() => ({ ttl: { strategy: 'learned' } }), /strategy cannot go with follows/],
  ])('%# is refused at the declaration', (options, message) => {
    expect(() => setUp(options)).toThrow(message)
  })

  test('a key that no column can equal says how to pick the value', async () => {
    await expect(setUp().products.get({ id: 1 })).rejects.toThrow(/third argument that picks/)
  })

  test.each([
    ['a change that is a string', { changes: ['products'] }],
    ['a change without a table', { changes: [{ table_name: 'products' }] }],
    ['a change whose column is null', { changes: [{ table: 'products', column: null, value: null }] }],
    [
      'a change whose value is an object',
      { changes: [{ table: 'products', column: 'id', value: { id: 1 } }] },
    ],
    ['a gap without a table', { gaps: [{ reason: 'reset', message: 'All was lost.' }] }],
    ['a lone gap', { gaps: { table: 'products', reason: 'reset', message: 'All was lost.' } }],
  ])('a report with %s proves nothing', async (_, fields) => {
    const feed = createFeed({
      changesSince: () => ({ source: 'a', cursor: '', changes: [], ...fields }),
    } as never)
    const { readFor } = setUp(() => ({ follows: feed.rows('products', 'id') }))
    expect([await readFor(5), feed.status().reason]).toEqual([5, 'feed-failed'])
  })

  test('a feed without the contract is refused, or named as failing', async () => {
    expect(() => createFeed({} as never)).toThrow(/changesSince/)
    const feed = createFeed({ changesSince: () => [] } as never)
    const { products } = setUp(() => ({ follows: feed.table('products') }))
    expect(await products.get(1)).toBe(1)
    expect(feed.status().message).toMatch(/must give \{ source, cursor, changes \}/)
  })
})
