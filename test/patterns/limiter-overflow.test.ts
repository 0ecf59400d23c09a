import fc from 'fast-check'
import { createRateLimiter, memoryStore } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, onTestFinished, test } from 'vitest'
import { startRedis } from '../support/servers.js'
import { times } from './contracts/backend.js'

const settings = { name: 'api', limit: 2, per: '1m', maxEntries: 3 }
const ask = async (limiter, keys) =>
  (await Promise.all(keys.map((key) => limiter.consume(key)))).map(({ allowed }) => allowed)

describe.each(['sliding', 'fixed', 'bucket'] as const)('a %s limiter at maxEntries', (algorithm) => {
  async function openFull() {
    const clock = new ManualClock()
    const open = () => createRateLimiter({ store, clock, algorithm, ...settings })
    const store = memoryStore()
    await ask(open(), ['a', 'b', 'c'])
    return { clock, open, limiter: open() }
  }

  test('serves and limits new keys, and keeps the counts that it has', async () => {
    const { limiter, open } = await openFull()
    expect(await ask(limiter, ['new', 'new', 'new', 'other'])).toEqual([true, true, false, true])
    expect(await open().peek('new')).toMatchObject({ allowed: false })
    expect(await ask(limiter, ['a', 'a'])).toEqual([true, false])
    expect((await limiter.refund('new')).remaining).toBe(1)
  })

  test('gives a flood of new keys a fixed number of counters, which none of them can reset', async () => {
    const { limiter, clock } = await openFull()
    const keys = times(20_000, (i) => `user:${i}`)
    expect((await ask(limiter, keys)).filter(Boolean)).toHaveLength(1024 * settings.limit)
    await limiter.reset('user:1')
    expect(await ask(limiter, ['user:1'])).toEqual([false])
    await clock.advance('1m')
    expect(await ask(limiter, ['user:1', 'user:1', 'user:1'])).toEqual([true, true, false])
  })

  test('does not start a key afresh when room comes free', async () => {
    const { limiter } = await openFull()
    await limiter.consume('new')
    await limiter.reset('a')
    expect(await ask(limiter, ['new', 'new'])).toEqual([true, false])
  })
})

test('however keys come and go, none gets more than the limit in any span of per', async () => {
  const calls = fc.array(fc.tuple(fc.nat(20), fc.nat(6)), { minLength: 60 })
  const property = fc.asyncProperty(calls, async (calls) => {
    const clock = new ManualClock()
    const limiter = createRateLimiter({ store: memoryStore(), clock, ...settings })
    const passedAt = times(7, (): number[] => [])
    for (const [seconds, key] of calls) {
      await clock.advance(`${seconds % 4 === 0 ? seconds : 0}s`)
      if ((await limiter.consume(key)).allowed) passedAt[key]!.push(clock.now())
      expect(passedAt[key]!.filter((at) => at > clock.now() - 60_000).length).toBeLessThanOrEqual(2)
    }
  })
  await fc.assert(property, { seed: 11, numRuns: 50 })
})

test("onStoreError: 'local' overflows likewise", async () => {
  const server = await startRedis()
  onTestFinished(server.stop)
  server.nodes[0]!.pause()
  const store = redisStore(server.url, { timeout: '50ms' })
  store.on('store-error', () => {})
  onTestFinished(() => store.close())
  const limiter = createRateLimiter({ store, onStoreError: 'local', ...settings })
  await ask(limiter, ['a', 'b', 'c'])
  expect(await ask(limiter, ['new', 'new', 'new'])).toEqual([true, true, false])
})
