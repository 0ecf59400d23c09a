import { randomUUID } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { describe, expect, test } from 'vitest'
import { connect } from '../support/clients.js'
import { startRelay } from '../support/relay.js'
import { startRedis, startSentinel } from '../support/servers.js'
import { eventually, versionedSource } from './source.js'

/** Instance `a` reaches its own server through a relay, and `b` directly. */
async function setUp(
  { onTestFinished },
  { client = 'url', timeout = '10s', args = [], near = true, ...options }: any = {},
) {
  const server = await startRedis({ args })
  const relay = await startRelay(server.port)
  const links = [await connect(relay, client, { timeout }), await connect(server, 'url', { timeout: '10s' })]
  const [namespace, source] = [randomUUID(), versionedSource()]
  const caches = links.map(({ store }) => createCache({ store, namespace, near }))
  const [a, b] = caches.map((cache) =>
    cache.resource('row', { maxStaleness: '10m', load: source.load, tags: () => ['t'], ...options }),
  )
  const events: string[] = []
  for (const type of ['store-down', 'store-up', 'warning'] as const)
    caches[0].on(type, () => events.push(type))
  onTestFinished(async () => {
    await Promise.all(links.map(({ close }) => close()))
    await Promise.all([relay.stop(), server.stop()])
  })
  /** Until `a` has the value from Redis, which a short timeout on a busy machine can delay. */
  const fill = async (key = 'a') => {
    await b.get(key).then(() => b.get(key))
    await eventually(async () => expect((await a.getEntry(key)).source).not.toBe('load'))
  }
  return { server, admin: server.nodes[0].admin, relay, source, caches, a, b, events, fill }
}

describe.concurrent('a silent link', () => {
  test('reads go to the source, copies shield it, and all recovers by itself', async (context) => {
    const { relay, a, source, events } = await setUp(context, { timeout: '200ms' })
    relay.silence()
    expect(await Promise.all([a.get('a'), a.get('a')])).toEqual([1, 1])
    await eventually(async () => {
      await a.get(randomUUID())
      expect(events).toEqual(['store-down'])
    })
    const before = source.loads
    await Promise.all([a.get('b'), a.get('b')])
    expect([(await a.getEntry('b')).source, source.loads - before]).toEqual(['memory', 1])
    source.change('b')
    await sleep(1002)
    expect(await a.get('b')).toBe(2)
    relay.resume()
    await eventually(() => expect(events).toContain('store-up'))
  })

  test('a near copy goes within maxInvalidationLag of an invalidation that it never heard of', async (context) => {
    const { relay, a, b, source, fill } = await setUp(context, { timeout: '200ms' })
    await fill()
    relay.silence()
    await b.write('a', () => source.change('a'))
    await sleep(1002)
    expect(await a.get('a')).toBe(2)
  })

  test.for(['invalidate', 'invalidateTag', 'clear', 'write', 'set'])(
    '%s rejects, and is retried',
    async (how, context) => {
      const { relay, a, b, caches, source, fill } = await setUp(context, { timeout: '200ms' })
      await fill()
      relay.silence()
      source.change('a')
      const call =
        how === 'invalidateTag'
          ? caches[0].invalidateTag('t')
          : a[how]('a', how === 'set' ? 7 : () => 'changed')
      const error = await call.catch((reason) => reason)
      expect([error.code, error.result]).toEqual([
        'INVALIDATION_FAILED',
        how === 'write' ? 'changed' : undefined,
      ])
      relay.cut()
      relay.resume()
      await eventually(async () => {
        context.expect.soft(await a.get('a')).toBe(2)
        expect(await b.get('a')).toBe(2)
      })
    },
  )

  test('a strong write rejects before its change runs', async (context) => {
    const { relay, a, source } = await setUp(context, { timeout: '200ms', consistency: 'strong' })
    relay.silence()
    await expect(a.write('a', () => source.change('a'))).rejects.toMatchObject({ code: 'STORE_FAILED' })
    expect(await a.get('a')).toBe(1)
  })
})

describe.concurrent('the server', () => {
  test('restarts empty, or loses its scripts', async (context) => {
    const { server, admin, a, b, source, fill } = await setUp(context)
    await fill()
    await admin.script('FLUSH')
    await a.write('a', () => source.change('a'))
    await fill()
    await server.nodes[0].restart()
    source.change('a')
    await eventually(() => b.invalidate('a'))
    await sleep(1002)
    expect(await a.get('a')).toBe(3)
    await fill('b')
  })

  test('evicts under allkeys-lru, and no invalidated value comes back', async (context) => {
    const args = ['--maxmemory', '3mb', '--maxmemory-policy', 'allkeys-lru']
    const { admin, a, b, caches, source, events } = await setUp(context, { args, near: false })
    const keys = Array.from({ length: 50 }, (_, i) => i)
    for (let round = 0; round < 40; round++) {
      await b.getMany(keys)
      for (const key of keys) source.change(key)
      await [() => a.clear(), () => caches[0].invalidateTag('t'), () => a.invalidateMany(keys)][round % 3]()
      for (let i = 0; i < round; i++) await admin.set(randomUUID(), 'x'.repeat(20_000))
      expect(await b.getMany(keys)).toEqual(keys.map(source.version))
    }
    expect(await admin.info('stats')).not.toContain('evicted_keys:0')
    caches[0].resource('stock', { maxStaleness: '1m', consistency: 'strong', load: source.load })
    await eventually(() => expect(events).toEqual(['warning']))
  })

  test('is full, and still takes invalidations', async (context) => {
    const { admin, a, b, caches, source, fill } = await setUp(context, { near: false })
    await Promise.all([fill('a'), fill('b')])
    await admin.config('SET', 'maxmemory', '1')
    await a.write('a', () => source.change('a'))
    source.change('b')
    await caches[0].invalidateTag('t')
    expect(await b.getMany(['a', 'b'])).toEqual([2, 2])
  })

  test('is full, and a set leaves no lease to wait for', async (context) => {
    const { admin, a, b, fill, source } = await setUp(context, { near: false, commitWindow: '0s' })
    await fill()
    await admin.config('SET', 'maxmemory', '1')
    await a.set('a', source.change('a'))
    await a.invalidate('another')
    expect([await admin.keys('*:row:a'), await b.get('a')]).toEqual([[], 2])
  })

  test('fails over, and invalidations go on reaching near copies', async ({ onTestFinished }) => {
    const server = await startSentinel()
    const links = await Promise.all([0, 1].map(() => connect(server, 'node-redis', { timeout: '10s' })))
    onTestFinished(() => Promise.all(links.map(({ close }) => close())).then(server.stop))
    const source = versionedSource()
    const [a, b] = links.map(({ store }) =>
      createCache({ store, namespace: 'shop' }).resource('row', { maxStaleness: '10m', load: source.load }),
    )
    await a.get('a')
    await server.failover()
    source.change('a')
    await eventually(() => b.invalidate('a'))
    await sleep(1002)
    expect(await a.get('a')).toBe(2)
    await eventually(async () => {
      const key = randomUUID()
      await a.get(key).then(() => a.get(key))
      expect((await b.getEntry(key)).source).toBe('redis')
    })
  })

  test.for(['with', 'without'])(
    'allows only the documented ACL, %s its channel',
    async (channel, context) => {
      const { server, admin, source } = await setUp(context)
      const page = readFileSync(new URL('../../docs/redis.md', import.meta.url), 'utf8')
      const rule = page.match(/^ACL SETUSER (.*)$/m)![1].split(' ')
      await admin.call('acl', 'setuser', ...rule.filter((word) => channel === 'with' || word[0] !== '&'))
      const stores = [0, 1].map(() =>
        redisStore(`redis://shop:PASSWORD@127.0.0.1:${server.port}`, { timeout: '10s' }),
      )
      context.onTestFinished(async () => void (await Promise.all(stores.map((store) => store.close()))))
      const caches = stores.map((store) => createCache({ store, namespace: 'shop' }))
      const options = { maxStaleness: '10m', lag: '1ms', load: source.load, tags: () => ['t'] }
      const [a, b] = caches.map((cache) => cache.resource('row', options))
      for (const store of stores) store.on('warning', () => {})
      for (const drop of [
        () => b.clear(),
        () => caches[1].invalidateTag('t'),
        () => b.write('a', () => {}),
      ]) {
        await eventually(async () => expect((await a.getEntry('a')).source).toBe('memory'))
        const version = source.change('a')
        await drop()
        await eventually(async () => expect(await a.get('a')).toBe(version))
      }
      const refusals = (await admin.call('acl', 'log')) as any[]
      expect(JSON.stringify(refusals).match(/"(command|key)"/)).toBeNull()
    },
  )
})
