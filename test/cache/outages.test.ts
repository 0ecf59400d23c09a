import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { startRelay } from '../support/relay.js'
import { startCluster, startRedis, until } from '../support/servers.js'
import { fleetOf, range } from './fleet.js'
import { eventually } from './source.js'

async function behindRelay(context, options = {}, cacheOptions = {}) {
  const { source, started, join } = fleetOf(context)
  const server = await started(startRedis())
  const relay = await started(startRelay(server.port))
  const app = join(relay, options, { timeout: '300ms', near: true, commitWindow: '0s', ...cacheOptions })
  await app.fill()
  await app.idle()
  return { source, relay, app, other: join(server) }
}

test.for(['reject', 'report'])('a transaction whose end Redis misses, under %s', async (mode, context) => {
  const { source, relay, app, other } = await behindRelay(context, {}, { onInvalidationError: mode })
  const errors: any[] = []
  app.cache.on('invalidation-error', ({ error }) => errors.push(error))
  relay.silence()
  const result = await app.cache
    .transaction(() => app.rows.write('a', () => source.change('a')))
    .catch((error) => ({ rejected: error.result }))
  expect(result).toEqual(mode === 'report' ? 2 : { rejected: 2 })
  expect(errors).toHaveLength(mode === 'report' ? 1 : 0)
  expect(await app.rows.get('a')).toBe(2)
  relay.resume()
  await eventually(async () => expect(await other.rows.get('a')).toBe(2))
})

test.for(['invalidate', 'set', 'clear', 'invalidateTag'])(
  '%s in a transaction rejects while Redis is away, so that the transaction rolls back',
  async (call, context) => {
    const { source, relay, app } = await behindRelay(context)
    relay.silence()
    const transaction = app.cache.transaction(async () => {
      await (call === 'invalidateTag' ? app.cache.invalidateTag('t') : app.rows[call]('a', 2))
      source.change('a')
    })
    await expect(transaction).rejects.toThrow('did not confirm')
    const { message, cause } = await transaction.catch((error) => error)
    expect(message).toContain(cause.message)
    expect(await app.rows.get('a')).toBe(1)
    relay.resume()
  },
)

test.for(['invalidate', 'set', 'clear', 'invalidateTag'])(
  "under 'report', %s lets a transaction commit while Redis is away",
  async (call, context) => {
    const { source, relay, app, other } = await behindRelay(context, {}, { onInvalidationError: 'report' })
    const errors: any[] = []
    app.cache.on('invalidation-error', ({ error }) => errors.push(error))
    relay.silence()
    await app.cache.transaction(async () => {
      await (call === 'invalidateTag' ? app.cache.invalidateTag('t') : app.rows[call]('a', 2))
      source.change('a')
    })
    expect(errors).toHaveLength(1)
    relay.resume()
    await eventually(async () => expect(await other.rows.get('a')).toBe(2))
  },
)

test('staleIfError serves a copy while Redis is away too, unless it was invalidated', async (context) => {
  const options = { maxStaleness: '500ms', staleIfError: '1m', maxInvalidationLag: '100ms' }
  const { source, relay, app } = await behindRelay(context, options)
  relay.silence()
  source.failing = true
  await sleep(520)
  expect(await app.rows.getEntry('a')).toMatchObject({ value: 1, stale: true })
  await app.rows.invalidate('a').catch(() => {})
  await expect(app.rows.get('a')).rejects.toThrow('down')
  relay.resume()
})

test("a resource's own maxInvalidationLag limits its near copies", async (context) => {
  const options = { maxInvalidationLag: '100ms' }
  const { source, relay, app, other } = await behindRelay(context, options, { maxInvalidationLag: '1m' })
  relay.silence()
  await other.rows.write('a', () => source.change('a'))
  await sleep(110)
  expect(await app.rows.get('a')).toBe(2)
  relay.resume()
})

test.for(['loses its state', 'is away'])(
  'dependencies hold on a Cluster whose shard %s',
  async (fault, context) => {
    const { source, started, join } = fleetOf(context)
    const server = await started(startCluster())
    const app = join(server, {}, { commitWindow: '0s' })
    const keys = range(30)
    const pages = app.declare('page', { load: (key) => app.rows.get(key + 100), tags: undefined })
    await Promise.all(keys.map((key) => app.fill(key, pages)))
    const worker = join(server, {}, { timeout: '500ms', commitWindow: '0s' })
    await eventually(() => worker.declare('other').clear())
    const shard = await server.ownerOf(0)
    if (fault === 'is away') shard.pause()
    else await shard.admin.flushall()
    await Promise.allSettled(keys.map((key) => worker.rows.write(key + 100, () => source.change(key + 100))))
    const check = async () => expect(await pages.getMany(keys)).toEqual(keys.map(() => 2))
    if (fault !== 'is away') return await check()
    shard.resume()
    await eventually(check)
  },
)

test('past 100,000 unconfirmed invalidations, all is dropped in their place', async (context) => {
  const { source, started, join } = fleetOf(context)
  const server = await started(startRedis())
  const { admin } = server.nodes[0]
  const [app, other] = [join(server), join(server)]
  await Promise.all([app.fill('a'), app.fill('unchanged')])
  await admin.acl('SETUSER', 'default', '-eval', '-evalsha')
  source.change('a')
  for (const keys of [['a'], range(100_000)])
    await expect(app.rows.invalidateMany(keys)).rejects.toMatchObject({ code: 'INVALIDATION_FAILED' })
  await admin.acl('SETUSER', 'default', '+@all')
  await eventually(async () => expect(await other.rows.get('a')).toBe(2))
  expect((await other.rows.getEntry('unchanged')).source).toBe('load')
})

test("under 'report', a write that Redis misses gives its result, and an event", async (context) => {
  const { source, relay, app, other } = await behindRelay(context, {}, { onInvalidationError: 'report' })
  const events: unknown[] = []
  app.cache.on('invalidation-error', (event) => events.push(event))
  relay.silence()
  expect(await app.rows.write('a', () => source.change('a'))).toBe(2)
  expect(events).toMatchObject([{ resource: 'row', error: { code: 'INVALIDATION_FAILED' } }])
  relay.resume()
  await eventually(async () => expect(await other.rows.get('a')).toBe(2))
})

test('a read that joins a load from an outage goes back to Redis, so that a hot key does not stay away', async (context) => {
  const { started, join, source } = fleetOf(context)
  const server = await started(startRedis())
  const relay = await started(startRelay(server.port))
  const [cutOff, other] = [join(relay, {}, { timeout: '300ms' }), join(server)]
  await cutOff.fill('b')
  relay.silence()
  const load = source.hold()
  const first = cutOff.rows.get('a')
  await load.started
  relay.resume()
  await other.fill()
  await until('Redis is back', async () => (await cutOff.rows.peek('a')) !== undefined)
  const latecomer = cutOff.rows.getEntry('a')
  load.release()
  await first
  expect(await latecomer).toMatchObject({ source: 'redis' })
})
