import { setTimeout as sleep } from 'node:timers/promises'
import { createFeed, createLocks } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { describe, expect, test } from 'vitest'
import { startSteppingEndpoint } from '../support/endpoints.js'
import { startRedis } from '../support/servers.js'
import { fleetOf } from './fleet.js'
import { startAddress } from './losses.js'
import { eventually } from './source.js'

async function setUp(context, options = {}) {
  const fleet = fleetOf(context)
  const { port } = await fleet.started(startRedis())
  const server = await fleet.started(startSteppingEndpoint(port))
  return { ...fleet, server, first: fleet.join(server, options) }
}

describe.concurrent("after the server's clock steps back", () => {
  const BRIEF = { maxStaleness: '3s', refreshAhead: false }

  test.for(['had read before', 'is new'])('an instance that %s keeps the bound', async (which, context) => {
    const { server, first, join, source } = await setUp(context, BRIEF)
    await first.fill()
    source.change('a')
    await server.stepBack(2000)
    const reader = which === 'is new' ? join(server, BRIEF) : first
    if (which === 'is new') await reader.rows.get('a')
    await sleep(3005)
    expect(await reader.rows.get('a')).toBe(2)
  })

  test('a value that was read before the step is not dated by a later reply that arrives with it', async (context) => {
    const { server, started, join } = await setUp(context)
    const held: string[] = []
    let isHolding = false
    const holding = () => (reply: string) =>
      isHolding ? held.push(reply) && '' : held.splice(0).join('') + reply
    const reader = join(await started(startAddress(server.port, holding)))
    await reader.rows.set('a', 'the value')
    const setBy = performance.now()
    isHolding = true
    const peeking = reader.rows.peek('a')
    await eventually(() => expect(held.join()).toContain('the value'))
    await server.stepBack(400)
    const invalidating = reader.rows.invalidate('b')
    await sleep(450)
    const ageMs = performance.now() - setBy
    isHolding = false
    await Promise.all([invalidating, reader.rows.invalidate('c')])
    expect((await peeking)?.ageMs ?? Infinity).toBeGreaterThanOrEqual(ageMs - 2)
  })

  test('a set that was dated by the old clock keeps the bound', async (context) => {
    const { server, first } = await setUp(context, BRIEF)
    await first.fill('b')
    await server.stepBack(2000)
    await first.rows.set('a', 'set')
    await sleep(3005)
    expect(await first.rows.get('a')).toBe(1)
  })

  test.for([2000, 19])('by %i ms, a set is still dropped by its tag', async (ms, context) => {
    const { server, first } = await setUp(context)
    await first.fill('b')
    await server.stepBack(ms)
    await first.rows.set('a', 'set')
    await first.cache.invalidateTag('t')
    expect(await first.rows.get('a')).toBe(1)
  })

  test.for([true, false])(
    'an earlier change does not prolong a commit window, near: %s',
    async (near, context) => {
      const { server, join, source } = await setUp(context)
      const reader = join(server, { commitWindow: '1s' }, { near })
      await reader.fill()
      await reader.rows.invalidate('a')
      await server.stepBack(60_000)
      await reader.cache.invalidateTag('t')
      await reader.rows.get('a').then(reader.idle)
      source.change('a')
      await sleep(1005)
      expect(await reader.rows.get('a')).toBe(2)
      await eventually(async () =>
        expect((await reader.rows.getEntry('a')).remainingMs).toBeGreaterThan(60_000),
      )
    },
  )

  test('a running load is still voided by an invalidation', async (context) => {
    const { server, first, join, source } = await setUp(context)
    const [load, other] = [source.hold(), join(server)]
    const reading = first.rows.get('a')
    await load.started
    await server.stepBack(2000)
    source.change('a')
    await other.cache.invalidateTag('t')
    load.release()
    await reading.then(first.idle)
    expect(await other.fill()).toBe(2)
  })
})

test("after the server's clock steps forward, a reader that has not seen it takes no value for younger", async (context) => {
  const { server, first, join } = await setUp(context)
  const reader = join(server)
  await first.fill('b')
  await reader.fill('b')
  await server.stepBack(-200)
  await first.rows.get('a').then(first.idle)
  const loadedBy = performance.now()
  await sleep(250)
  const ageMs = performance.now() - loadedBy
  const entry = await reader.rows.peek('a')
  expect(entry?.ageMs ?? Infinity).toBeGreaterThanOrEqual(ageMs - 2)
  await first.fill('a')
  expect(await reader.rows.getEntry('a')).toMatchObject({ source: 'redis' })
})

test('a step forward that no instance sees makes no value look younger', async (context) => {
  const { server, first, join } = await setUp(context)
  await first.fill('b')
  await server.stepBack(-200)
  const writer = join(server)
  await writer.rows.get('a').then(writer.idle)
  const loadedBy = performance.now()
  await sleep(250)
  const ageMs = performance.now() - loadedBy
  expect((await first.rows.peek('a'))?.ageMs ?? Infinity).toBeGreaterThanOrEqual(ageMs - 2)
})

test.for([true, false])('nor does it make a proof look younger, near: %s', async (near, context) => {
  const { server, join } = await setUp(context)
  const follower = (every, options = {}) => {
    const feed = createFeed({ changesSince: () => ({ source: 'quiet', cursor: '', changes: [] }) }, { every })
    return { feed, ...join(server, { maxStaleness: '10s', follows: feed.table('rows') }, options) }
  }
  // It keeps the turn, so the reader only watches.
  await follower('1h').fill('b')
  const reader = follower(near ? '20ms' : '1h', { near })
  await reader.fill()
  await server.stepBack(-200)
  const poller = follower('1h')
  await poller.rows.peek('b')
  await poller.feed.sync()
  const provenBy = performance.now()
  await sleep(250)
  const ageMs = performance.now() - provenBy
  const entry = await reader.rows.peek('a')
  expect(entry?.ageMs ?? Infinity).toBeGreaterThanOrEqual(ageMs - 2)
})

test("fencing tokens rise though the server's clock steps back after the last lock has run out", async (context) => {
  const { server } = await setUp(context)
  const store = redisStore(server.url, { timeout: '30s' })
  context.onTestFinished(() => store.close())
  const locks = createLocks({ store, name: 'jobs', ttl: '20ms' })
  const { fencingToken } = await locks.acquire('a')
  await sleep(50)
  await server.stepBack(60_000)
  expect((await locks.acquire('a')).fencingToken).toBeGreaterThan(fencingToken)
})
