import { readFile } from 'node:fs/promises'
import keyvTestSuite from '@keyv/test-suite'
import { createCache as createCacheManager } from 'cache-manager'
import { Cacheable } from 'cacheable'
import fc from 'fast-check'
import { Keyv } from 'keyv'
import { memoryStore } from 'stalebound'
import { keyvAdapter } from 'stalebound/keyv'
import { redisStore } from 'stalebound/redis'
import { ManualClock } from 'stalebound/testing'
import * as vitest from 'vitest'
import { connect } from '../support/clients.js'
import { startCluster } from '../support/servers.js'
import { STORE_KINDS, uniqueName, useStores } from './support.js'

const { beforeAll, describe, expect, onTestFinished, test, vi } = vitest
const stores = useStores()
const keyvOn = (store, options = {}, keyvOptions = {}) =>
  new Keyv({
    store: keyvAdapter({ store, name: uniqueName(), ...options }),
    throwOnErrors: true,
    ...keyvOptions,
  })
const range = (length) => Array.from({ length }, (_, i) => String(i))

describe.each(['memory', 'redis', 'cluster'])('on %s', (kind) => {
  let store
  beforeAll(async () => {
    const cluster = kind === 'cluster' ? await startCluster() : undefined
    store =
      kind === 'memory'
        ? memoryStore()
        : (await connect(cluster ?? stores.server(), 'url', { timeout: '20s' })).store
    await keyvOn(store).get('connects')
    return () => store.close().then(cluster?.stop)
  })

  describe('@keyv/test-suite', () => {
    // Its entries live for a second of real time, which a busy machine can use up.
    const patient = { ...vitest, it: (name, body) => test(name, { retry: 3 }, body) }
    keyvTestSuite(patient, Keyv, () => keyvAdapter({ store, name: 'suite' }))
  })

  test('clear takes all of its own namespace, and nothing of one that looks like it', async () => {
    const name = uniqueName()
    const [own, ...others] = ['a*', 'ab', 'a*:b', '[a]*'].map((namespace) =>
      keyvOn(store, { name }, { namespace }),
    )
    others.push(keyvOn(store, {}, { namespace: 'a*' }))
    const keys = range(2500)
    await Promise.all(others.map((keyv) => keyv.set('0', 'kept')))
    await Promise.all(keys.map((key) => own.set(key, 1)))
    await own.clear()
    expect((await own.getMany(keys)).filter(Boolean).length).toBe(0)
    expect(await Promise.all(others.map((keyv) => keyv.get('0')))).toEqual(others.map(() => 'kept'))
  })

  test('calls act in the order they were made, on any keys and text', async () => {
    const text = fc.oneof(
      fc.constantFrom('', '=', '~', '{a}', '\ud800', '\udc00', '%00', '\0'),
      fc.string({ unit: 'binary' }),
    )
    const steps = fc.array(fc.tuple(fc.constantFrom('get', 'set', 'delete'), text, text), {
      maxLength: 60,
      size: 'max',
    })
    const property = fc.asyncProperty(steps, async (calls) => {
      const adapter = keyvAdapter({ store, name: uniqueName() })
      const model = new Map()
      const expected = calls.map(([verb, key, value]) =>
        verb === 'set' ? void model.set(key, value) : model[verb](key),
      )
      expect(await Promise.all(calls.map(([verb, key, value]) => adapter[verb](key, value)))).toEqual(
        expected,
      )
    })
    await fc.assert(property, { seed: 7, numRuns: 30 })
  })
})

describe.each(STORE_KINDS)('behind other libraries, on %s', (kind) => {
  test('cache-manager', async () => {
    const cache = createCacheManager({ stores: [keyvOn(stores.open(kind))], ttl: 600_000 })
    const load = vi.fn(async () => ({ id: 1 }))
    expect([await cache.wrap('a', load), await cache.wrap('a', load)]).toEqual([{ id: 1 }, { id: 1 }])
    await cache.mset([{ key: 'b', value: 2 }])
    await cache.del('a')
    expect([load.mock.calls.length, await cache.mget(['a', 'b'])]).toEqual([1, [undefined, 2]])
  })

  test('cacheable', async () => {
    const options = { store: stores.open(kind), name: uniqueName() }
    const [writer, reader] = range(2).map(
      () => new Cacheable({ secondary: keyvAdapter(options), ttl: '10m' }),
    )
    await writer.set('a', { id: 1 })
    expect(await reader.get('a')).toEqual({ id: 1 })
  })

  test('Keyv without a serializer', async () => {
    const keyv = keyvOn(stores.open(kind), {}, { serialize: undefined, deserialize: undefined })
    await keyv.set('a', new Date(5))
    expect(await keyv.get('a')).toEqual(new Date(5))
  })
})

test.each([
  ['level', (most) => most < 150],
  ['off', (most) => most === 3000],
])('with jitter %s, a burst of writes ends as it should, and never late', async (jitter, isRight) => {
  const clock = new ManualClock()
  const keyv = keyvOn(memoryStore(), { clock, jitter })
  const keys = range(3000)
  await keyv.setMany(keys.map((key) => ({ key, value: 1, ttl: 600_000 })))
  let [left, most] = [keys.length, 0]
  for (const _ of range(60)) {
    await clock.advance('10s')
    const live = (await Promise.all(keys.map((key) => keyv.store.get(`keyv:${key}`)))).filter(Boolean).length
    most = Math.max(most, left - live)
    left = live
  }
  expect(left).toBe(0)
  expect(most).toSatisfy(isRight)
})

test('in Redis an entry has its whole TTL, or the default, or none only if that is asked for', async () => {
  const { admin } = stores.server().nodes[0]
  async function minutesOf(options, ttl) {
    const name = uniqueName()
    await keyvOn(stores.open('redis'), { name, ...options }).set('a', 1, ttl)
    const ms = await admin.pttl(`sb-keyv:${name}:{0}:v1:keyv:keyv:a`)
    return ms < 0 ? { '-1': 'none', '-2': 'missing' }[ms] : Math.ceil(ms / 60_000)
  }
  expect(await minutesOf({}, 600_000.5)).toBe(10)
  expect(await minutesOf({}, undefined)).toBe(24 * 60)
  expect(await minutesOf({ defaultTtl: '1h' }, 0)).toBe(60)
  expect(await minutesOf({ defaultTtl: 'persist' }, undefined)).toBe('none')
  expect(await minutesOf({}, Infinity)).toBe(36_500 * 24 * 60)
  expect(await minutesOf({}, -1)).toBe('missing')
})

test('the documented ACL is enough', async () => {
  const [rules] = (await readFile('docs/keyv.md', 'utf8')).match(/^~sb-keyv.*/m)!
  const { nodes, url } = stores.server()
  await nodes[0].admin.call('acl', 'setuser', 'keyv', 'on', '>password', ...rules.split(' '))
  const store = redisStore(url.replace('//', '//keyv:password@'), { timeout: '20s' })
  onTestFinished(() => store.close())
  const keyv = keyvOn(store)
  await Promise.all([keyv.set('a', 1), keyv.set('b', 2)])
  expect([await keyv.get('a'), await keyv.delete('a')]).toEqual([1, true])
  await keyv.clear()
  expect(await keyv.get('b')).toBeUndefined()
})

test('a silent Redis is a miss, and cache-manager goes to the source', async () => {
  const keyv = keyvOn(await stores.silent(), {}, { throwOnErrors: false })
  const codes = new Set()
  keyv.on('error', (error) => codes.add(error.code))
  expect([await keyv.get('a'), await keyv.getMany(['a']), await keyv.set('a', 1)]).toEqual([
    undefined,
    [undefined],
    false,
  ])
  expect(await createCacheManager({ stores: [keyv] }).wrap('a', async () => 'loaded')).toBe('loaded')
  expect([...codes]).toEqual(['STORE_FAILED'])
})

test('in process it evicts at maxEntries', async () => {
  const keyv = keyvOn(memoryStore(), { maxEntries: 10 })
  for (const key of range(50)) await keyv.set(key, 1)
  expect((await keyv.getMany(range(50))).filter(Boolean)).toHaveLength(10)
})

test('refuses wrong options and arguments, and takes those at the limit', async () => {
  const store = memoryStore()
  expect(() => keyvAdapter({ store })).toThrow('name must be')
  expect(() => keyvOn(store, { defaultTtl: 60 })).toThrow('defaultTtl')
  expect(() => keyvOn(store, { jitter: '10%' })).toThrow('jitter must be')
  const adapter = keyvOn(store).store
  await expect(adapter.set('a', 'x', '1m')).rejects.toThrow('number of milliseconds')
  await expect(adapter.get('k'.repeat(16_001))).rejects.toMatchObject({ code: 'INVALID_KEY' })
  await expect(adapter.set('a', 'x'.repeat(2 ** 24))).rejects.toMatchObject({ code: 'INVALID_VALUE' })
  await adapter.set('k'.repeat(16_000), 'x'.repeat(2 ** 24 - 1))
  expect((await adapter.get('k'.repeat(16_000))).length).toBe(2 ** 24 - 1)
})
