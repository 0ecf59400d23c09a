import { readFile } from 'node:fs/promises'
import KeyvRedis from '@keyv/redis'
import keyvTestSuite, { keyvIteratorTests } from '@keyv/test-suite'
import { createCache as createCacheManager } from 'cache-manager'
import { Cacheable } from 'cacheable'
import fc from 'fast-check'
import { Keyv } from 'keyv'
import { Keyv as Keyv6 } from 'keyv6'
import { createExpiringMaps, memoryStore } from 'stalebound'
import { keyvAdapter } from 'stalebound/keyv'
import { redisStore } from 'stalebound/redis'
import { ManualClock } from 'stalebound/testing'
import * as vitest from 'vitest'
import { connect } from '../support/clients.js'
import { hasRelease, importRelease } from '../support/release.js'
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
const KEYVS = [
  { version: 5, Keyv },
  { version: 6, Keyv: Keyv6 },
]

async function entriesOf(keyv) {
  const entries: [string, unknown][] = []
  for await (const entry of keyv.iterator()) entries.push(entry)
  return Object.fromEntries(entries)
}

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
    keyvIteratorTests(patient, Keyv, () => keyvAdapter({ store, name: 'suite' }))
  })

  describe.each(KEYVS)('Keyv $version', ({ Keyv }) => {
    // With its own prefix, Keyv 5's iterator cuts each key at the first colon.
    const open = (name, namespace) =>
      new Keyv({ store: keyvAdapter({ store, name }), namespace, useKeyPrefix: false })

    test.each([undefined, 'a'])('clear and iterator keep to the namespace %s', async (namespace) => {
      const name = uniqueName()
      const all = [undefined, 'a', 'a::b', 'b'].map((each) => ({ each, keyv: open(name, each) }))
      await Promise.all(all.map(({ each, keyv }) => keyv.set('b::k', `in ${each}`)))
      expect(await entriesOf(open(name, namespace))).toEqual({ 'b::k': `in ${namespace}` })
      await open(name, namespace).clear()
      expect(await Promise.all(all.map(({ keyv }) => keyv.get('b::k')))).toEqual(
        all.map(({ each }) => (each === namespace ? undefined : `in ${each}`)),
      )
    })

    test('the iterator gives every entry, whatever its key', async () => {
      const keyv = open(uniqueName(), 'é*[')
      const keys = [...range(1500), '%41', '\0', '\ud800', '{é}', '%u0041']
      await keyv.setMany(keys.map((key) => ({ key, value: [key] })))
      expect(await entriesOf(keyv)).toEqual(Object.fromEntries(keys.map((key) => [key, [key]])))
      await keyv.clear()
      expect(await entriesOf(keyv)).toEqual({})
    })
  })

  test('clear takes what was set before it in the same tick', async () => {
    const adapter = keyvAdapter({ store, name: uniqueName() })
    await Promise.all([...range(20).map((key) => adapter.set(key, 'x')), adapter.clear()])
    expect(await Promise.all(range(20).map((key) => adapter.get(key)))).toEqual(
      range(20).map(() => undefined),
    )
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
        verb === 'set' ? Boolean(model.set(key, value)) : model[verb](key),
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

describe.each(STORE_KINDS)('in place of @keyv/redis, on %s', (kind) => {
  test('Keyv 5 gives the same answers', async () => {
    const theirs = new Keyv(new KeyvRedis(stores.server().url), { namespace: uniqueName() })
    onTestFinished(() => theirs.disconnect())
    const key = fc.constantFrom('a', 'b', 'c:d')
    const keys = fc.array(key, { maxLength: 3 })
    const ttl = fc.constantFrom(undefined, null, 0, Number.NaN, '', false, 600_000, '600000')
    const value = fc.constantFrom(0, '', null, { a: [1] }, Buffer.from('é'))
    const call = fc.oneof(
      fc.tuple(fc.constant('set'), key, value, ttl),
      fc.tuple(fc.constant('setMany'), fc.array(fc.record({ key, value, ttl }), { maxLength: 3 })),
      fc.tuple(fc.constantFrom('get', 'has', 'delete'), key),
      fc.tuple(fc.constantFrom('getMany', 'hasMany', 'deleteMany'), keys),
    )
    const property = fc.asyncProperty(fc.array(call, { maxLength: 20, size: 'max' }), async (calls) => {
      const ours = keyvOn(stores.open(kind))
      await theirs.clear()
      for (const [verb, ...args] of calls) {
        // @keyv/redis answers setMany with nothing, where Keyv promises a flag for each entry.
        const answer = await theirs[verb](...args)
        expect(await ours[verb](...args)).toEqual(
          verb === 'setMany' ? (args[0] as []).map(() => true) : answer,
        )
      }
      expect(await entriesOf(ours)).toEqual(await entriesOf(theirs))
    })
    await fc.assert(property, { seed: 3, numRuns: 30 })
  })

  test('Keyv 6 gets an answer for each key, and may give keys that are not strings', async () => {
    const keyv: any = new Keyv6(keyvAdapter({ store: stores.open(kind), name: uniqueName() }), {
      namespace: 'n',
      checkExpired: false,
    })
    const id = { toString: () => '65f1' }
    expect(await keyv.setMany([id, 7].map((key) => ({ key, value: 1n })))).toEqual([true, true])
    expect([await keyv.has('7'), await keyv.hasMany(['65f1', 'x'])]).toEqual([true, [true, false]])
    expect(await keyv.deleteMany(['x', 7])).toEqual([false, true])
    expect(await keyv.getMany(['7', '65f1'])).toEqual([undefined, 1n])
    await expect(keyv.get({ id: 1 })).rejects.toMatchObject({ code: 'INVALID_KEY' })
  })
})

describe.each(KEYVS)('Keyv $version', ({ Keyv }) => {
  test('2,000 one-time codes all last their ten minutes', async () => {
    const clock = new ManualClock()
    const [store, name] = [stores.open('redis'), uniqueName()]
    const local = new Keyv(keyvAdapter({ store: memoryStore(), name, clock }))
    for (const keyv of [local, new Keyv(keyvAdapter({ store, name }))]) {
      await Promise.all(range(2000).map((key) => keyv.set(key, 'code', 600_000)))
    }
    const { admin } = stores.server().nodes[0]
    const ttls = await Promise.all((await admin.keys(`sb-keyv:${name}:*`)).map((key) => admin.pttl(key)))
    expect(ttls.filter((ms) => ms > 540_000 && ms <= 600_000)).toHaveLength(2000)
    await clock.advance('9m')
    expect((await local.getMany(range(2000))).filter(Boolean)).toHaveLength(2000)
    await clock.advance('1m')
    expect((await local.getMany(range(2000))).filter(Boolean)).toHaveLength(0)
  })

  test('each call that fails is one error event, and a miss', async () => {
    const keyv = new Keyv(keyvAdapter({ store: await stores.silent(), name: 'a' }))
    const codes: string[] = []
    keyv.on('error', (error) => codes.push(error.code))
    const keys = ['a', 'b']
    const calls = [keyv.get('a'), keyv.getMany(keys), keyv.has('a'), keyv.hasMany(keys), keyv.set('a', 1)]
    expect(await Promise.all(calls)).toEqual([
      undefined,
      [undefined, undefined],
      false,
      [false, false],
      false,
    ])
    expect(codes).toEqual(calls.map(() => 'STORE_FAILED'))
  })
})

test("in process, the TTL '45000' is 45 s", async () => {
  const clock = new ManualClock()
  const keyv = keyvOn(memoryStore(), { clock }, { ttl: '45000' })
  await keyv.set('a', 1)
  await clock.advance('44999ms')
  expect(await keyv.get('a')).toBe(1)
  await clock.advance('1ms')
  expect(await keyv.get('a')).toBeUndefined()
})

describe.runIf(hasRelease)('what 0.1.0 stored', () => {
  async function adapters() {
    const release = await importRelease()
    const [store, name] = [release.redisStore(stores.server().url, { timeout: '20s' }), uniqueName()]
    onTestFinished(() => store.close())
    return {
      old: () => release.keyvAdapter({ store, name }),
      today: () => keyvAdapter({ store: stores.open('redis'), name }),
    }
  }

  test.each([
    { version: 5, Keyv, namespace: '{a}' },
    { version: 6, Keyv: Keyv6, namespace: undefined },
  ])('is shared both ways on Keyv $version', async ({ Keyv, namespace }) => {
    const { old, today } = await adapters()
    const [before, after] = [old(), today()].map((store) => new Keyv({ store, namespace }))
    await Promise.all([before.set('%a', { é: '\ud800' }), after.set('b', 2)])
    expect([await entriesOf(after), await before.get('b')]).toEqual([{ '%a': { é: '\ud800' }, b: 2 }, 2])
  })

  test('moves into its namespace on Keyv 6, by the steps in the changelog', async () => {
    const { old, today } = await adapters()
    await new Keyv6({ store: old(), namespace: 'users' }).set('ann', { id: 1 }, 600_000)
    const [plain, users] = [undefined, 'users'].map((namespace) => new Keyv6({ store: today(), namespace }))
    const [, steps] = /```text\n\s*(for await .*?)```/s.exec(await readFile('CHANGELOG.md', 'utf8'))!
    await new Function('plain', 'users', `return (async () => { ${steps} })()`)(plain, users)
    expect([await entriesOf(plain), await entriesOf(users)]).toEqual([{}, { ann: { id: 1 } }])
    expect((await users.getRaw('ann')).expires - Date.now()).toSatisfy((ms) => ms > 540_000 && ms <= 600_000)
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
  expect(await minutesOf({}, '600000')).toBe(10)
  expect(await minutesOf({}, Number.NaN)).toBe(24 * 60)
  expect(await minutesOf({}, undefined)).toBe(24 * 60)
  expect(await minutesOf({ defaultTtl: '1h' }, 0)).toBe(60)
  expect(await minutesOf({ defaultTtl: 'persist' }, undefined)).toBe('none')
  expect(await minutesOf({}, Infinity)).toBe(36_500 * 24 * 60)
  expect(await minutesOf({}, -1)).toBe('missing')
})

test.each([
  ['docs/keyv.md', (await readFile('docs/keyv.md', 'utf8')).match(/^~sb-keyv.*/m)![0]],
  ['0.1.0', '~sb-keyv:* +ping +info +eval +evalsha +get +set +del +scan +unlink'],
])('the ACL of %s is enough', async (_, rules) => {
  const { nodes, url } = stores.server()
  await nodes[0].admin.call('acl', 'setuser', 'keyv', 'reset', 'on', '>password', ...rules.split(' '))
  const store = redisStore(url.replace('//', '//keyv:password@'), { timeout: '20s' })
  onTestFinished(() => store.close())
  const keyv = keyvOn(store)
  await Promise.all([keyv.set('a', 1), keyv.set('b', 2)])
  expect([await keyv.get('a'), await keyv.delete('a')]).toEqual([1, true])
  expect([await keyv.has('b'), await entriesOf(keyv)]).toEqual([true, { b: 2 }])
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

test.each(STORE_KINDS)('createExpiringMaps on %s keeps copies, with durations as TTLs', async (kind) => {
  const open = createExpiringMaps({ store: stores.open(kind), name: uniqueName() })
  const value = { at: new Date(5) }
  await open('a').set(1, value, '1h')
  value.at.setTime(6)
  expect([await open('a').get('1'), await open('b').get(1)]).toEqual([{ at: new Date(5) }, undefined])
  await expect(open('a').set(1, 'x', 60 as any)).rejects.toThrow('has no unit')
  expect(() => open(undefined as any)).toThrow('namespace must be a string')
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
