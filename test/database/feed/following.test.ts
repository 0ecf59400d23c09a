// The whole way, from a commit to a cache's answer.
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { postgresFeed } from 'stalebound/postgres'
import { describe, expect, onTestFinished, test } from 'vitest'
import { fleetOf } from '../../cache/fleet.js'
import { eventually } from '../../cache/source.js'
import { onEachStore } from '../../cache/stores.js'
import { DATABASES, openClient, PRODUCTS } from './support.js'

const BOUND_MS = 300
const maxStaleness = `${BOUND_MS}ms`
const TOKEN = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'
const SHOP = `${PRODUCTS}; create table lines (order_id uuid, line int, product_id int, primary key (order_id, line));
  insert into lines values ('${TOKEN}', 1, 1), ('${TOKEN}', 2, 2)`

describe.each(DATABASES)('on %s', (_, use) => {
  const { create } = use()

  test('a row that a loader saw before its rollback goes within the bound, and older entries stay', async () => {
    const { pool, url } = await create()
    const connection = url ? await openClient(url) : pool
    const loaded: number[] = []
    const feed = postgresFeed(pool, { every: '20ms' })
    onTestFinished(feed.close)
    const resource = createCache().resource('name', {
      maxStaleness,
      follows: feed.rows('products', 'id'),
      async load(id: number) {
        loaded.push(id)
        return (await connection.query('select name from products where id = $1', [id])).rows[0]?.name
      },
    })
    await feed.sync()
    const startedAt = performance.now()
    await resource.get(2)
    // A load is taken to have lasted for as long as its whole read did.
    await sleep(performance.now() - startedAt + 5)
    await feed.sync()
    await connection.query('begin')
    await connection.query("update products set name = 'Phantom' where id = 1")
    expect(await resource.get(1)).toBe('Phantom')
    await connection.query('rollback')
    await sleep(BOUND_MS)
    await feed.sync()
    expect([await resource.get(1), await resource.get(2), loaded]).toEqual(['Kettle', 'Teapot', [2, 1, 1]])
  })

  test('a key that its loader rewrites is dropped with its row, or gets no proof', async () => {
    const { pool, run } = await create(
      `create type stage as enum ('In-Progress'); create table things (id int, token uuid, email text, stage stage, is_on bool, price int);
      insert into things values (7, '${TOKEN}', 'Ann@Example.com', 'In-Progress', true, 1)`,
      { things: ['id', 'token', 'email', 'stage', 'is_on'] },
    )
    const keys = {
      id: { proved: [7, '007', ' 7'], unproved: ['7-kettle', '7.5', '7_0', '7e1', 'thing:7'] },
      token: { proved: [TOKEN, TOKEN.toUpperCase()], unproved: [`thing_${TOKEN}`] },
      email: { proved: ['Ann@Example.com', 'ann@example.com', ' ANN@EXAMPLE.COM'], unproved: [] },
      stage: { proved: ['In-Progress', 'in-progress'], unproved: ['IN_PROGRESS'] },
      is_on: { proved: [true, 1, 'Yes'], unproved: ['enabled'] },
    }
    const load = async () => (await pool.query('select price from things')).rows[0].price
    const feed = postgresFeed(pool, { every: '20ms' })
    onTestFinished(feed.close)
    const cache = createCache()
    const reads = Object.entries(keys).flatMap(([column, { proved, unproved }]) =>
      [undefined, (key) => key].flatMap((pick) => {
        const follows = feed.rows('things', column, pick)
        const resource: any = cache.resource(`${column} ${!pick}`, { maxStaleness, follows, load })
        return [...proved, ...unproved].map((key, i) => ({ resource, key, isProved: i < proved.length }))
      }),
    )
    const readAll = () => Promise.all(reads.map(({ resource, key }) => resource.get(key)))
    await eventually(async () => {
      await readAll()
      await sleep(BOUND_MS + 20)
      await feed.sync()
      const entries = await Promise.all(reads.map(({ resource, key }) => resource.peek(key)))
      expect(reads.filter(({ isProved }, i) => isProved !== !!entries[i]).map(({ key }) => key)).toEqual([])
    })
    await run('update things set price = 2')
    await feed.sync()
    expect(await readAll()).toEqual(reads.map(() => 2))
  })

  onEachStore((target, kind) => {
    async function setUp(context) {
      const { pool, run } = await create(SHOP, { products: ['id'], lines: ['order_id'] })
      const [fleet, store] = [fleetOf(context), target()]
      let loads = 0
      const select = async (sql, ...values) => {
        loads++
        return (await pool.query(sql, values)).rows
      }
      function start() {
        const feed = postgresFeed(pool, { every: '20ms' })
        onTestFinished(feed.close)
        const { cache } = fleet.join(store, {}, kind === 'memory' ? {} : { near: true })
        const name = async (id) => (await select('select name from products where id = $1', id))[0]?.name
        const byId = { maxStaleness, follows: feed.rows('products', 'id') }
        const names = cache.resource('name', { ...byId, load: name })
        const memoized = cache.memoize('memoized', name, byId)
        const lines = cache.resource('line', {
          maxStaleness,
          follows: [
            feed.rows('lines', 'order_id', ([order]) => order),
            feed.rows('products', 'id', (_, line) => line.id),
          ],
          load: async ([order, line]) =>
            (
              await select(
                'select id, name from lines join products on id = product_id where order_id = $1 and line = $2',
                order,
                line,
              )
            )[0],
        })
        const count = () =>
          cache.wrap('count', async () => (await select('select from products')).length, {
            maxStaleness,
            follows: feed.table('products'),
          })
        const readAll = () =>
          Promise.all([
            names.get(1),
            names.get('002'),
            names.get(4),
            memoized(1),
            lines.get([TOKEN.toUpperCase(), 1]).then((line) => line.name),
            count(),
          ])
        return { feed, names, readAll }
      }
      const [a, b] = [start(), start()]
      /** Resolves once both serve these values past the bound, without a load. */
      const untilProved = (expected) =>
        eventually(async () => {
          await Promise.all([a.readAll(), b.readAll()])
          const before = loads
          await sleep(BOUND_MS + 20)
          expect([await a.readAll(), await b.readAll(), loads]).toEqual([expected, expected, before])
        })
      await untilProved(['Kettle', 'Teapot', undefined, 'Kettle', 'Kettle', 3])
      return { a, b, run, untilProved }
    }

    test('entries stay past the bound until their rows change, whatever the kind of key or call', async (context) => {
      const { a, b, run, untilProved } = await setUp(context)
      await run("update products set name = upper(name) where id < 3; insert into products values (4, 'Jug')")
      await sleep(BOUND_MS)
      expect(await b.readAll()).toEqual(['KETTLE', 'TEAPOT', 'Jug', 'KETTLE', 'KETTLE', 4])

      await run(
        'update lines set product_id = 3; update products set id = 5 where id = 4; delete from products where id = 2',
      )
      await a.feed.sync()
      const expected = ['KETTLE', undefined, undefined, 'KETTLE', 'Mug', 3]
      expect(await a.readAll()).toEqual(expected)
      await untilProved(expected)
    })

    test('the bound holds through TRUNCATE, a bulk statement and a disabled trigger', async (context) => {
      const { a, b, run } = await setUp(context)
      for (const [sql, expected] of [
        ["truncate products; insert into products values (1, 'New')", undefined],
        ["insert into products select generate_series(2, 2000), 'Bulk'", 'Bulk'],
        [
          "alter table products disable trigger user; update products set name = 'Unseen' where id = 4",
          'Unseen',
        ],
      ]) {
        await run(sql)
        await sleep(BOUND_MS)
        expect([await a.names.get('002'), await b.names.get(4)], sql).toEqual([
          expected === 'Unseen' ? 'Bulk' : expected,
          expected,
        ])
      }
      await eventually(() =>
        expect(a.feed.status()).toMatchObject({
          reason: 'uncovered',
          message: expect.stringMatching('no trigger'),
        }),
      )
      await b.feed.install({ products: ['id'] })
      await eventually(async () => {
        await a.readAll()
        expect(a.feed.status().proofAgeMs).toBeGreaterThanOrEqual(0)
      })
    })
  })
})
