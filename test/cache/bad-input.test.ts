import { createCache } from 'stalebound'
import { expect, test } from 'vitest'

const declare = (options) =>
  createCache().resource('row', { maxStaleness: '60s', load: (key) => key, ...options })

test.each([
  [{ maxStaleness: 60 }, /maxStaleness: 60 has no unit.*'60s'/],
  [{ maxStaleness: undefined }, /maxStaleness is required/],
  [{ maxStaleness: '0s' }, /maxStaleness must be at least 1ms/],
  [{ lag: '60s' }, /lag of 1m leaves nothing.*Raise maxStaleness/],
  [{ maxStalness: '1s' }, /unknown option "maxStalness". Did you mean "maxStaleness"/],
  [{ ttl: '50s', lag: '20s' }, /ttl is 50s, over the budget of 40s/],
  [{ ttl: { strategy: 'hot' } }, /ttl.strategy must be "heat" or "learned"/],
  [{ ttl: { strategy: 'heat', base: '1s' } }, /ttl.perHit must be a duration/],
  [{ ttl: { strategy: 'learned', targetStaleRatio: 0.01 } }, /targetStaleRatio must be a share/],
  [{ consistency: 'strong', lag: '1s' }, /lag.*cannot go with consistency 'strong'/],
  [{ consistency: 'strong', staleIfError: '1s' }, /staleIfError.*cannot go with/],
  [{ jitter: 0.1 }, /jitter must be "level" or "off" or "10%"/],
  [{ jitter: '100%' }, /jitter must be a share/],
  [{ maxBytes: 10 }, /maxBytes and sizeOf go together/],
  [{ maxEntries: 0 }, /maxEntries must be a whole number/],
  [{ load: undefined }, /load must be a function/],
  [{ codec: { encode() {} } }, /codec.decode must be a function/],
  [{ maxBatchSize: 10 }, /about loadMany, and there is none/],
  [{ copy: true, freeze: false }, /copy gives each read its own value.*Remove one/],
  [{ freeze: 'no' }, /freeze must be true or false/],
])('a resource refuses %o', (options, message) => {
  expect(() => declare(options)).toThrow(message)
  expect(() => declare(options)).toThrow(expect.objectContaining({ code: 'INVALID_OPTION' }))
})

test.each([
  [{ namespase: 'a' }, /Did you mean "namespace"/],
  [{ store: 'redis://localhost' }, /store must be memoryStore\(\), or redisStore/],
  [{ near: false, maxInvalidationLag: '1s' }, /near is false/],
  [{ clock: Date.now }, /clock must be an object with a now\(\) method/],
])('a cache refuses %o', (options, message) => {
  expect(() => createCache(options as never)).toThrow(message)
})

const LONG = { maxStaleness: '1m' }
const one = () => 1
test.each([
  [/needs options/, (cache) => cache.resource('row', null)],
  [/without load or loadMany/, (cache) => cache.memoize('f', one, { ...LONG, load: one })],
  [/wrap: expected options such as/, (cache) => cache.wrap('k', one, '1m')],
  [/wrap: expected an object of options, got null/, (cache) => cache.wrap('k', one, null)],
  [/tags must be an array/, (cache) => cache.wrap('k', one, { ...LONG, tags: 't' })],
  [/strategy needs a resource/, (cache) => cache.wrap('k', one, { ...LONG, ttl: { strategy: 'learned' } })],
  [/must return a string/, () => declare({ key: () => ({}) }).get(1)],
  [/signal must be an AbortSignal/, () => declare({}).get(1, { signal: {} as never })],
  [/more than the lag of 5s/, () => declare({ lag: '5s' }).get(1, { maxStaleness: '5s' })],
  [/context.read takes a resource/, () => declare({ load: (key, { read }) => read(key) }).get(1)],
])('a wrong call is told: %s', async (message, call) => {
  await expect(async () => await call(createCache())).rejects.toThrow(message)
})

test('a name can be used once, and an event must exist', () => {
  const cache = createCache()
  cache.resource('row', { maxStaleness: '1s', load: () => 1 })
  expect(() => cache.resource('row', { maxStaleness: '1s', load: () => 1 })).toThrow(
    /"row" is already declared/,
  )
  expect(() => cache.on('hits' as never, () => {})).toThrow(/Did you mean "hit"/)
})

test.each([undefined, null, Number.NaN, () => 1, Symbol('id'), { at: new WeakMap() }])(
  '%o is not a key',
  async (key) => {
    await expect(declare({}).get(key)).rejects.toMatchObject({ code: 'INVALID_KEY' })
    await expect(declare({}).invalidate(key)).rejects.toMatchObject({ code: 'INVALID_KEY' })
  },
)

test('the key option admits objects, also in the Map of loadMany', async () => {
  const loadMany = ([first]) =>
    new Map([
      [first, 'by object'],
      [2, 'by string'],
    ])
  const rows = declare({ key: ({ id }) => `${id}`, loadMany })
  expect(await rows.getMany([{ id: 1 }, { id: 2 }])).toEqual(['by object', 'by string'])
  const prefixed = declare({
    key: (id) => `u:${id}`,
    loadMany: () =>
      new Map<unknown, string>([
        [1, 'by id'],
        ['u:2', 'by string'],
      ]),
  })
  expect(await prefixed.getMany([1, 2])).toEqual(['by id', 'by string'])
})

test.each([
  [{ loadMany: () => [1] }, /loadMany must return a Map/],
  [{ ttl: () => 60 }, /ttl must return a duration.*with its unit.*Got a number/],
  [{ tags: () => 'a' }, /tags must return an array, got a string/],
  [{ tags: () => [undefined] }, /a tag must be a string/],
  [{ maxBytes: 9, sizeOf: () => Number.NaN }, /sizeOf must return a number/],
])('a wrong result from %o fails the read', async (options, message) => {
  await expect(declare(options).getMany([1])).rejects.toThrow(message)
})

test('a read refuses a misspelt option, and a set that fails still drops the old value', async () => {
  let loads = 0
  const rows = declare({ load: () => ++loads, tags: (_, value) => [value.toFixed()] })
  await expect(rows.get(1, { maxAge: '1s' } as never)).rejects.toThrow(/unknown option "maxAge"/)
  await rows.get(1)
  await expect(rows.set(1, null)).rejects.toThrow(TypeError)
  expect(await rows.get(1)).toBe(2)
})

const nested = (depth) => Array.from({ length: depth }).reduce((inner) => [inner], 0)
const numbers = (length) => Array.from({ length }, (_, i) => i)

test.each([
  ['keys in one call', 100_000, (n) => declare({}).getMany(numbers(n))],
  ['tags on one entry', 1000, (n) => declare({ tags: () => numbers(n).map(String) }).get(1)],
  ['tag length', 1000, (n) => createCache().invalidateTag('t'.repeat(n))],
  ['nesting', 500, (n) => declare({ load: () => nested(n) }).get(1)],
])('the limit on %s is %d', async (_, limit, attempt) => {
  await attempt(limit)
  await expect(attempt(limit + 1)).rejects.toThrow(String(limit))
})

test('a value that shares its parts is copied once, not once for each path', async () => {
  const shared = numbers(20).reduce((inner) => [inner, inner, inner, inner], {})
  const copy: any = await declare({ load: () => shared }).get(1)
  expect(copy[0]).toBe(copy[3])
})
