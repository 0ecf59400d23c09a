// A proof must never outlive the invalidations that it stands on, whatever happens to Redis.
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { fleetOf, range } from '../cache/fleet.js'
import { LOSSES } from '../cache/losses.js'
import { eventually } from '../cache/source.js'
import { HOST, startCluster, startRedis } from '../support/servers.js'
import { fakeDatabase } from './database.js'

const BUDGET_MS = 400

function setUp(context) {
  const [fleet, db] = [fleetOf(context), fakeDatabase()]
  function start(target, { pick, ...cacheOptions }: any = {}) {
    const link = db.connect({ every: '20ms' })
    const instance = fleet.join(target, {}, { near: true, ...cacheOptions })
    const products = instance.cache.resource('product', {
      maxStaleness: `${BUDGET_MS}ms`,
      follows: link.feed.rows('products', 'id', pick),
      load: (id) => db.read('products', id),
    })
    /** Resolves once the keys are served by the proof, without a load. */
    const untilProved = (ids) =>
      eventually(async () => {
        await products.getMany(ids)
        const { loads } = db
        await sleep(BUDGET_MS + 20)
        await products.getMany(ids)
        expect(db.loads).toBe(loads)
      })
    /** Every read for a while, from one budget on, gives the current versions. */
    async function expectCurrent(ids) {
      await sleep(BUDGET_MS + 5)
      for (const _ of range(10)) {
        expect(await products.getMany(ids)).toEqual(ids.map((id) => db.versionOf('products', id)))
        await sleep(30)
      }
    }
    return { ...instance, products, feed: link.feed, untilProved, expectCurrent }
  }
  return { ...fleet, db, start }
}

describe.concurrent.each(Object.keys(LOSSES))('%s', (loss) => {
  test.for([{}, { afterFailover: 'keep' }, { afterFailover: 'keep', pick: (id) => id }])(
    'brings back no changed value, with %o',
    async (options, context) => {
      const fleet = setUp(context)
      const server = await LOSSES[loss](fleet)
      const app = fleet.start(server, options)
      await app.untilProved([1])
      await server.remember()
      fleet.db.change('products', 1)
      await app.feed.sync()
      await server.forget()
      await app.expectCurrent([1])
      await app.untilProved([1])
    },
  )
})

describe.concurrent('the bound holds', () => {
  test('for a near copy whose process gets no messages', async (context) => {
    const { db, start, started } = setUp(context)
    const server = await started(startRedis())
    await server.nodes[0].admin.acl('SETUSER', 'mute', 'on', '>secret', '~*', 'resetchannels', '+@all')
    const muted = { url: `redis://mute:secret@${HOST}:${server.port}` }
    const [reader, poller] = [start(muted, { maxInvalidationLag: '10m' }), start(muted)]
    await reader.untilProved([1, 2])
    db.change('products', 1)
    await poller.feed.sync()
    await reader.expectCurrent([1, 2])
  })

  test.for(['deleted', 'overwritten', 'of another type'])('when the ledger is %s', async (fate, context) => {
    const { db, start, started, head } = setUp(context)
    const server = await started(startRedis())
    const { admin } = server.nodes[0]
    const app = start(server)
    await app.untilProved([1])
    const [key] = await admin.keys(`${head}:%ledger:*`)
    const spoiling = admin.multi().del(key)
    if (fate === 'overwritten') spoiling.set(key, `${(await admin.get(key))!.slice(0, 60)}…`)
    if (fate === 'of another type') spoiling.sadd(key, 'x')
    await spoiling.exec()
    db.change('products', 1)
    await app.expectCurrent([1])
    await app.untilProved([1])
  })

  test('while Redis is full, and the status says so', async (context) => {
    const { db, start, started } = setUp(context)
    const server = await started(startRedis())
    const app = start(server)
    await app.untilProved([1])
    await server.nodes[0].admin.config('SET', 'maxmemory', '1')
    db.change('products', 1)
    await app.expectCurrent([1])
    await eventually(async () => {
      await app.products.get(1)
      expect(app.feed.status().reason).toBe('store-failed')
    })
    await expect(app.feed.sync()).rejects.toMatchObject({ code: 'STORE_FAILED', reason: 'full' })
    await server.nodes[0].admin.config('SET', 'maxmemory', '0')
    await app.untilProved([1])
  })

  test('on a shard that was stopped while the others went on', async (context) => {
    const { db, start, started } = setUp(context)
    const cluster = await started(startCluster())
    const app = start(cluster, { timeout: '200ms' })
    const ids = range(40)
    await app.untilProved(ids)
    cluster.nodes[0].pause()
    for (const id of ids) db.change('products', id)
    await app.expectCurrent(ids)
    await expect(app.feed.sync()).rejects.toMatchObject({ code: 'STORE_FAILED' })
    cluster.nodes[0].resume()
    await app.expectCurrent(ids)
    await app.untilProved(ids)
  })
})

test('many changes leave no key in Redis, and a bounded number of marks', async (context) => {
  const { db, start, started, head } = setUp(context)
  const server = await started(startRedis())
  const { admin } = server.nodes[0]
  const apps = [start(server), start(server, { pick: (id) => id })]
  for (const { feed } of apps) await feed.sync()
  for (const round of range(3)) {
    for (const id of range(15_000)) db.change('products', round * 15_000 + id)
    await apps[0].feed.sync()
  }
  expect(await admin.dbsize()).toBeLessThan(10)
  expect(await admin.zcard(`${head}:marks`)).toBeOneOf(range(5).map((more) => 16_384 + more))
})
