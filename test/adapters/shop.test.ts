import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { createShop } from '../../examples/shop/app.js'
import { type Database, openDatabase } from '../../examples/shop/database.js'
import { listenFastify, SECRET, STORE_KINDS, uniqueName, useStores, visitor } from './support.js'

const stores = useStores()
let database: Database
const query = async (sql) => ((await database.db.execute(sql)) as any).rows

// SHOP_TEST_DATABASE_URL runs these on a PostgreSQL server, whose shop tables they overwrite.
beforeAll(async () => {
  database = await openDatabase(process.env.SHOP_TEST_DATABASE_URL)
})
afterAll(() => database.close())
beforeEach(async () => {
  await stores.server().flush()
  await query('delete from orders')
  await query('update stock set units = 5')
  await query('update products set price_cents = 1000')
})

describe.each(STORE_KINDS)('on %s', (kind) => {
  /** On Redis, two instances of the shop. In process there can be only one. */
  async function open() {
    const start = async () => listenFastify(await createShop(database, stores.open(kind), SECRET))
    const here = await start()
    const there = kind === 'redis' ? await start() : here
    const customer = visitor(here)
    await customer.send('/login', 'POST', { customer: uniqueName() })
    return { customer, elsewhere: visitor(there, customer.cookie) }
  }

  test('the catalogue is cached, and a new price shows at once', async () => {
    const { customer } = await open()
    const read = () => customer.send('/products/1')
    const { body, headers } = await read()
    expect(body).toEqual({ id: 1, name: 'Kettle', priceCents: 1000 })
    expect([headers.get('cache-control')?.split(',')[0], headers.get('set-cookie')]).toEqual(['public', null])
    await expect
      .poll(async () => (await read()).headers.get('cache-status'), { timeout: 20_000 })
      .toContain('hit')
    await customer.send('/products/1/price', 'PUT', { priceCents: 1200 })
    expect((await read()).body.priceCents).toBe(1200)
    expect((await customer.send('/products/99')).status).toBe(404)
  })

  test('changes that are made by hand are followed', async () => {
    const { customer, elsewhere } = await open()
    const read = async () => [
      (await elsewhere.send('/products/2')).body.priceCents,
      (await customer.send('/products/2/stock')).body.units,
    ]
    expect(await read()).toEqual([1000, 5])
    await query('update products set price_cents = 700 where id = 2')
    await query('update stock set units = 9 where product_id = 2')
    await database.feed.sync()
    expect(await read()).toEqual([700, 9])
    expect(database.feed.status().reason).toBeUndefined()
  })

  test('no instance shows a unit that has been sold', async () => {
    const { customer, elsewhere } = await open()
    for (const units of [5, 3, 1]) {
      expect((await elsewhere.send('/products/1/stock')).body).toEqual({ units })
      const { body } = await customer.send('/products/1/orders', 'POST', { units: 2 })
      expect(body.totalCents).toBe(units > 1 ? 2000 : undefined)
    }
  })

  test('a rush of orders sells what there is, and meets the limit', async () => {
    const { customer, elsewhere } = await open()
    const order = (_, i) => (i % 2 ? customer : elsewhere).send('/products/1/orders', 'POST', { units: 1 })
    const statuses = (await Promise.all(Array.from({ length: 12 }, order))).map(({ status }) => status)
    expect(statuses.sort()).toEqual([...Array(5).fill(201), ...Array(5).fill(409), 429, 429])
    expect(await query('select id from orders')).toHaveLength(5)
    expect((await customer.send('/products/1/stock')).body).toEqual({ units: 0 })
  })

  test('orders need a live session and a sound body', async () => {
    const { customer, elsewhere } = await open()
    expect((await elsewhere.send('/products/1/orders', 'POST', { units: -1 })).status).toBe(400)
    expect((await customer.send('/logout-everywhere', 'POST')).body).toEqual({ ended: 1 })
    expect((await elsewhere.send('/products/1/orders', 'POST', { units: 1 })).status).toBe(401)
  })
})

test('the program serves, and exits on SIGTERM', { timeout: 120_000 }, async () => {
  const env = {
    ...process.env,
    PORT: '0',
    REDIS_URL: '',
    DATABASE_URL: process.env.SHOP_TEST_DATABASE_URL ?? '',
  }
  const shop = spawn(process.execPath, ['--import', 'tsx', 'examples/shop/main.ts'], {
    env,
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  onTestFinished(() => void shop.kill('SIGKILL'))
  const [url] = String(await once(shop.stdout, 'data')).match(/http:[/\d.:]+\d/)!
  expect((await visitor(url).send('/products/2')).body.name).toBe('Teapot')
  shop.kill()
  expect(await once(shop, 'exit')).toEqual([0, null])
})
