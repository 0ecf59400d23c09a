import { createCache, memoryStore } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { expect, test } from 'vitest'
import { startRelay } from '../support/relay.js'
import { startRedis } from '../support/servers.js'
import { commandCounts, fleetOf, pastTheLag } from './fleet.js'
import { eventually } from './source.js'
import { onEachStore } from './stores.js'

const unaffected = async (cache, time, tags) =>
  (await cache.tagHistory(tags)).map(
    ({ invalidatedAt, knownSince }) => time > Math.max(invalidatedAt, knownSince),
  )

onEachStore((targetOf) => {
  test('each invalidation falls between the times taken before and after it', async (context) => {
    const { join } = fleetOf(context)
    const target = targetOf()
    const [{ cache }, other] = [join(target), join(target)]
    for (let i = 0; i < 30; i++) {
      const before = await cache.storeTime()
      await other.cache.invalidateTag('t')
      const after = await cache.storeTime()
      expect(await unaffected(cache, before, ['t', 'u'])).toEqual([false, true])
      expect(await unaffected(cache, after, ['u', 't'])).toEqual([true, true])
    }
  })

  test("a near copy of a history goes with its own cache's invalidation at once, and with another's", async (context) => {
    const { join } = fleetOf(context)
    const target = targetOf()
    const [{ cache }, other] = [join(target, {}, { near: true }), join(target)]
    const time = await cache.storeTime()
    expect(await unaffected(cache, time, ['t', 'u', 'v'])).toEqual([true, true, true])
    await cache.invalidateTag('t')
    expect(await unaffected(cache, time, ['t', 'u', 'v'])).toEqual([false, true, true])
    await other.cache.invalidateTag('v')
    await pastTheLag()
    expect(await unaffected(cache, time, ['t', 'u', 'v'])).toEqual([false, true, false])
  })
})

test('a lost history vouches for no earlier time, and a near one costs no script', async (context) => {
  const { join, started } = fleetOf(context)
  const server = await started(startRedis())
  const { cache } = join(server, {}, { near: true, maxInvalidationLag: '1m' })
  const time = await cache.storeTime()
  await eventually(async () => {
    const before = await commandCounts(server.nodes[0].admin)
    await cache.tagHistory(['t'])
    expect((await commandCounts(server.nodes[0].admin)).evalsha).toBe(before.evalsha)
  })
  await cache.invalidateTag('t')
  await server.flush()
  expect(await unaffected(cache, time, ['t'])).toEqual([false])
})

test('both reject while Redis is silent', async (context) => {
  const { join, started } = fleetOf(context)
  const relay = await started(startRelay((await started(startRedis())).port))
  const { cache } = join(relay, {}, { timeout: '200ms' })
  relay.silence()
  await expect(cache.storeTime()).rejects.toMatchObject({ code: 'STORE_FAILED' })
  await expect(cache.tagHistory(['t'])).rejects.toMatchObject({ code: 'STORE_FAILED' })
})

test('in process, the history reaches back as far as the longest-lived resource', async () => {
  const clock = new ManualClock()
  const cache = createCache({ clock })
  cache.resource('row', { maxStaleness: '1h', load: () => 1 })
  const time = await cache.storeTime()
  await cache.invalidateTag('t')
  await clock.advance('1h')
  expect(await unaffected(cache, time, ['t', 'u'])).toEqual([false, true])
  await clock.advance('1h')
  expect(await unaffected(cache, time, ['t', 'u'])).toEqual([false, false])
})

test('bad tags, and a backend without a history, are refused by name', async () => {
  await expect(createCache().tagHistory([''])).rejects.toThrow(/tagHistory: a tag must be/)
  await expect(createCache().tagHistory('t' as never)).rejects.toThrow(/tagHistory: expected an array/)
  const openBackend = (host) => Object.assign(memoryStore().openBackend(host), { readHistory: undefined })
  await expect(createCache({ store: { openBackend } }).storeTime()).rejects.toThrow(/readHistory/)
})
