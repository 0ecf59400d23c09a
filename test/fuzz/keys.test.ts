// Different data never shares a key, on any step from the caller's argument to the bytes in Redis.
import { isDeepStrictEqual } from 'node:util'
import fc from 'fast-check'
import { createCache, createKeyspace, createLocks, createRateLimiter, KeyError } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { expect, onTestFinished, test } from 'vitest'
import {
  channelOf,
  ledgerKey,
  markOf,
  parseChange,
  partitionKeys,
  resourcePrefix,
  versionSuffix,
} from '../../src/backends/redis/protocol.js'
import { keyText, plainKeyOf } from '../../src/cache/keys.js'
import { keysMeantBy } from '../../src/operate/typed-key.js'
import { escapeKey, escapeKeyAndBraces } from '../../src/redis/keys.js'
import { NO_CLASSES } from '../../src/values/classes.js'
import { startRedis } from '../support/servers.js'
import { damaged, runs } from './damage.js'

/** Few pieces, each of which means something to some layer, so that near misses are common. */
const PIECES = [...':%{}"[]7\t\0\x01\ufffd', '%3a', '%25', '%v', '%ud800', '\ud800', '\udc00', 'state', '{0}']
const text = fc.string({ unit: fc.constantFrom(...PIECES), maxLength: 3 })
const name = text.filter(Boolean)
const longText = fc.tuple(fc.constantFrom(70, 200, 16_001), text).map(([n, end]) => 'x'.repeat(n) + end)
const leaf = fc.oneof(
  { arbitrary: text, weight: 4 },
  longText,
  fc.constantFrom(7, -7, 0.7, 7n, 2 ** 31, true, 'true', '07', '[7]', '{}', new Date(7), Buffer.from('7')),
)
const { data } = fc.letrec((tie) => {
  const few = (item) => fc.array(item, { maxLength: 2 })
  const part = fc.oneof({ arbitrary: tie('data'), weight: 5 }, fc.constantFrom(null, undefined))
  return {
    data: fc.oneof(
      { maxDepth: 2 },
      { arbitrary: leaf, weight: 3 },
      few(part),
      few(fc.tuple(text, part)).map(Object.fromEntries),
      few(fc.tuple(part, part)).map((entries) => new Map(entries)),
      few(part).map((members) => new Set(members)),
    ),
  }
})

const keyOf = (key) => plainKeyOf({ owner: 'The key', classes: NO_CLASSES }, key)
const onTheWire = (name) => Buffer.from(name).toString('latin1')
/** A lone `7`, `7n` and `'7'` are one key. */
const meaningOf = (key) => (['number', 'bigint'].includes(typeof key) ? String(key) : key)

/** The pairs of samples that differ, and were given one name. */
function clashes(samples, nameOf, meaning = (sample) => sample) {
  const owners = new Map()
  return samples.flatMap((sample) => {
    const name = nameOf(sample)
    if (!owners.has(name)) owners.set(name, sample)
    return isDeepStrictEqual(meaning(owners.get(name)), meaning(sample)) ? [] : [[owners.get(name), sample]]
  })
}

test.each([escapeKey, escapeKeyAndBraces])('different keys stay different through %o', (spell) => {
  const nameOf = (key) => onTheWire(spell(String(keyOf(key))))
  expect(clashes(fc.sample(data, runs(3000)), nameOf, meaningOf)).toEqual([])
})

test("no namespace, resource, key and version spell another's entry, or a record of the cache", () => {
  const short = fc.string({
    unit: fc.constantFrom(':', '%', 'v', '%v', ':{0}', 'state', '%ledger'),
    maxLength: 2,
  })
  const entries = fc.sample(
    fc.tuple(short.filter(Boolean), short.filter(Boolean), short, short),
    runs(10_000),
  )
  const keysIn = (namespace) => partitionKeys(channelOf('', namespace), '{0}')
  const nameOf = ([namespace, resource, key, version]) =>
    resourcePrefix(keysIn(namespace).head, resource) + escapeKey(key) + versionSuffix(version)
  expect(clashes(entries, nameOf)).toEqual([])
  const records = new Set(
    entries.flatMap(([namespace, , key]) => [
      ...Object.values(keysIn(namespace)),
      ledgerKey(keysIn(namespace).head, key),
    ]),
  )
  expect(entries.filter((entry) => records.has(nameOf(entry)))).toEqual([])
})

test('different tags have different marks', () => {
  expect(clashes(fc.sample(fc.oneof(name, longText), runs(2000)), (tag) => onTheWire(markOf(tag)))).toEqual(
    [],
  )
})

test('a notice names the key that was invalidated', () => {
  const check = (resource, arg, version) => {
    const key = keyOf(arg)
    const change = resourcePrefix('', resource) + escapeKey(String(key)) + versionSuffix(version)
    expect(change).not.toContain('\t')
    expect(parseChange(Buffer.from(change).toString())).toEqual({ type: 'key', resource, key })
  }
  fc.assert(fc.property(name, data, text, check), runs(500))
})

const meantBy = (word, isMemoized = false) => keysMeantBy(word, { name: 'row', terms: { isMemoized } })

test('a command finds a key by its JSON', () => {
  const check = (value) => {
    const json = JSON.stringify(value)
    const key = JSON.parse(json)
    if (key !== null) expect(meantBy(json)).toContain(keyOf(key))
    expect(meantBy(`[${json}]`, true)).toContain(keyOf([key]))
    if (!Array.isArray(key)) expect(meantBy(json, true)).toContain(keyOf([key]))
  }
  fc.assert(fc.property(fc.jsonValue({ maxDepth: 3 }), check), runs(300))
})

test('a command finds a key by the text that events show', () => {
  const check = (arg) => {
    expect(meantBy(keyText(keyOf(arg)))).toContain(keyOf(arg))
    expect(meantBy(keyText(keyOf([arg])), true)).toContain(keyOf([arg]))
  }
  fc.assert(fc.property(data, check), runs(500))
})

test('any word gives a command some keys, or a KeyError', () => {
  const deep = fc.constantFrom(101, 50_000).map((depth) => '['.repeat(depth) + ']'.repeat(depth))
  const check = (word, isMemoized) => {
    let keys: unknown[]
    try {
      keys = meantBy(word, isMemoized)
    } catch (error) {
      return error instanceof KeyError
    }
    return keys.length > 0
  }
  const words = fc.oneof({ arbitrary: damaged('["user",{"id":7,"in":[1.5,null]}]'), weight: 30 }, text, deep)
  fc.assert(fc.property(words, fc.boolean(), check), runs(500))
})

test('on Redis, each key has its own entry, lock, limit and text', async () => {
  const server = await startRedis()
  const store = redisStore(server.url, { timeout: '30s' })
  const caches = [1, 2].map(() => createCache({ store, namespace: 'fuzz', near: false }))
  onTestFinished(() => store.close().then(server.stop))
  const keys = [...new Map(fc.sample(data, runs(400)).map((key) => [keyOf(key), key])).values()]
  const options = { maxStaleness: '10m', jitter: 'off' }
  const readAll = (cache, answer) => {
    const rows = cache.resource('row', { ...options, load: (key) => answer(keys.indexOf(key)) })
    const find = cache.memoize('find', (key) => answer(keys.indexOf(key)), options)
    const wrap = (key, i) => cache.wrap(key, () => answer(i), options)
    return Promise.all(
      [(key) => rows.get(key), (key) => find(key), wrap].map((get) => Promise.all(keys.map(get))),
    )
  }
  await readAll(caches[0], (i) => i)
  await caches[0].close()
  expect(await readAll(caches[1], () => 'a miss')).toEqual(Array(3).fill([...keys.keys()]))
  await caches[1].close()

  const names = [...new Set(fc.sample(name, runs(300)))]
  const locks = createLocks({ store, name: 'fuzz', ttl: '10m' })
  const limiter = createRateLimiter({ store, name: 'fuzz', limit: 1, per: '10m' })
  const keyspace = createKeyspace({ store, prefix: 'fuzz:' })
  const isFirst = async (key) => [
    (await locks.tryAcquire(key)) !== undefined,
    (await limiter.consume(key)).allowed,
    (await keyspace
      .increment(key, { ttl: '10m' })
      .catch((error) => (error instanceof KeyError ? 1 : error))) === 1,
  ]
  expect(await Promise.all(names.map(async (key) => [key, ...(await isFirst(key))]))).toEqual(
    names.map((key) => [key, true, true, true]),
  )
})
