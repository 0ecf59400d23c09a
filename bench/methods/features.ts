// Each of the cache's features, through each way of calling the cache.
import { createCache, createFeed, type FeedChange, type Store, type WrapOptions } from 'stalebound'
import type { Key } from '../cache/contenders.js'
import { VALUE_SHAPES } from '../cache/inputs.js'
import { cachedService } from '../cache/nest.js'
import { type Calls, cacheOptionsFor, type Family, filledKeys } from './family.js'
import { nextHandlers } from './next.js'

const { row } = VALUE_SHAPES
const maxStaleness = '1h'
const KEY_COUNTS = [1000, 10_000, 100_000]
const PART_COUNTS = [1, 10, 100]
/** Where the size counts something else. */
const KEYS = 1000

class Product {}

interface Site {
  read(key: string): Promise<unknown>
  invalidate(key: string): Promise<unknown>
}

type Options = Pick<WrapOptions<unknown, boolean>, 'copy' | 'follows' | 'verify'>

/** Where an interface needs other options for the same feature. */
interface Exceptions {
  ofMethod?: Options
  ofWrap?(key: string): Options
}

const listOf = <Item>(length: number, make: (i: number) => Item) => Array.from({ length }, (_, i) => make(i))

/** One loader behind every interface, all in one cache. */
async function callSites(
  store: Store,
  load: (key: Key) => Promise<unknown>,
  feature: Options = {},
  { ofMethod, ofWrap }: Exceptions = {},
) {
  const options = { maxStaleness, ...feature } as const
  const cacheOptions = { ...cacheOptionsFor(store), classes: [Product] }
  const { rows: service, stalebound } = await cachedService(load, { ...options, ...ofMethod }, cacheOptions)
  const { cache } = stalebound
  const rows = cache.resource('row', { ...options, load })
  const memoized = cache.memoize('memoized', load, options)
  const method = stalebound.of(service, 'find')
  const sites: Record<string, Site> = {
    'a resource': { read: (key) => rows.get(key), invalidate: (key) => rows.invalidate(key) },
    '`wrap`': {
      read: (key) => cache.wrap(key, () => load(key), ofWrap ? { ...options, ...ofWrap(key) } : options),
      invalidate: (key) => cache.invalidate(key),
    },
    '`memoize`': { read: (key) => memoized(key), invalidate: (key) => memoized.invalidate(key) },
    '`@Cached`': { read: (key) => service.find(key), invalidate: (key) => method.invalidate(key) },
  }
  return { cache, sites: Object.entries(sites) }
}

type Sites = Awaited<ReturnType<typeof callSites>>['sites']

const fillAll = (sites: Sites, count: number) =>
  filledKeys(count, (key) => Promise.all(sites.map(([, { read }]) => read(key))))

const throughEach = (sites: Sites, work: string, call: (site: Site, n: number) => Promise<unknown>): Calls =>
  Object.fromEntries(sites.map(([name, site]) => [`${work} through ${name}`, (n) => call(site, n)]))

/** Misses come last, since they evict. `between` gives the calls that still need the entries. */
async function reads(
  feature: string,
  sites: Sites,
  count: number,
  between?: (keyAt: (n: number) => string) => Calls,
) {
  const keyAt = await fillAll(sites, count)
  return {
    ...throughEach(sites, `${feature}: hit`, (site, n) => site.read(keyAt(n))),
    ...between?.(keyAt),
    ...throughEach(sites, `${feature}: miss`, (site, n) => site.read(`new:${n}`)),
  }
}

async function plain(store: Store, size: number): Promise<Calls> {
  const { sites } = await callSites(store, async (key) => row(key))
  return reads('Plain', sites, size, (keyAt) =>
    throughEach(sites, 'Plain: invalidation', (site, n) => site.invalidate(keyAt(n))),
  )
}

async function verified(store: Store, size: number): Promise<Calls> {
  const { sites } = await callSites(store, async (key) => row(key), { verify: '1%' })
  return reads('`verify` of 1%', sites, size)
}

/** The feed is a list in process, so that only the cache's part is measured. */
const following =
  (feature: string, pick?: (key: unknown, value: unknown) => Key) => async (store: Store, size: number) => {
    const changes: FeedChange[] = []
    const feed = createFeed({
      changesSince: (cursor = '0') => ({
        source: 'bench',
        cursor: `${changes.length}`,
        changes: changes.slice(Number(cursor)),
      }),
    })
    const follows = feed.rows('rows', 'id', pick)
    // Neither a method's list of arguments nor the key of `wrap` is a column's value.
    const byKey: Exceptions = {
      ofMethod: { follows: feed.rows('rows', 'id', (args) => (args as Key[])[0]) },
      ofWrap: (key) => ({ follows: feed.rows('rows', 'id', () => key) }),
    }
    const { sites } = await callSites(store, async (key) => row(key), { follows }, pick ? {} : byKey)
    return reads(feature, sites, size, (keyAt) => ({
      [`${feature}: a change and \`sync\``](n: number) {
        changes.push({ table: 'rows', column: 'id', value: keyAt(n) })
        return feed.sync()
      },
    }))
  }

async function copied(store: Store, size: number): Promise<Calls> {
  const { sites } = await callSites(store, async () => listOf(size, row), { copy: true })
  return reads('`copy`', sites, KEYS)
}

async function classes(store: Store, size: number): Promise<Calls> {
  const { sites } = await callSites(store, async () =>
    listOf(size, (i) => Object.assign(new Product(), row(i))),
  )
  return reads('`classes`', sites, KEYS)
}

async function dependencies(store: Store, size: number): Promise<Calls> {
  let next = 0
  const readParts = async (): Promise<number> =>
    (await Promise.all(listOf(size, () => parts.get(partAt(next++))))).length
  const { cache, sites } = await callSites(store, readParts)
  const parts = cache.resource('part', { maxStaleness, load: async (key: string) => row(key) })
  const partAt = await filledKeys(KEYS, (key) => parts.get(key))
  return {
    ...(await reads('Dependencies', sites, KEYS)),
    'Dependencies: invalidation of an inner key': (n) => parts.invalidate(partAt(n)),
  }
}

async function transactions(store: Store, size: number): Promise<Calls> {
  const { cache, sites } = await callSites(store, async (key) => row(key))
  const keyAt = await fillAll(sites, 10 * KEYS)
  return throughEach(sites, '`transaction`: invalidations', (site, n) =>
    cache.transaction(() => Promise.all(listOf(size, (i) => site.invalidate(keyAt(n * size + i))))),
  )
}

async function batches(store: Store, size: number): Promise<Calls> {
  const rows = createCache(cacheOptionsFor(store)).resource('row', {
    maxStaleness,
    loadMany: async (keys: string[]) => new Map(keys.map((key) => [key, row(key)])),
  })
  return {
    '`loadMany`: misses through `get`': (n) => Promise.all(listOf(size, (i) => rows.get(`one:${n}:${i}`))),
    '`loadMany`: misses through `getMany`': (n) => rows.getMany(listOf(size, (i) => `many:${n}:${i}`)),
  }
}

const byKeys = { sizes: KEY_COUNTS, sizeIn: 'keys' }

export const FEATURES: Family[] = [
  { calls: plain, ...byKeys },
  { calls: following('`follows` by key'), ...byKeys },
  { calls: following('`follows` by value', (_key, value) => (value as { id: Key }).id), ...byKeys },
  { calls: verified, ...byKeys },
  { calls: copied, sizes: PART_COUNTS, sizeIn: 'rows' },
  { calls: classes, sizes: PART_COUNTS, sizeIn: 'instances' },
  { calls: dependencies, sizes: PART_COUNTS, sizeIn: 'inner reads' },
  { calls: transactions, sizes: PART_COUNTS, sizeIn: 'keys in each' },
  { calls: batches, sizes: PART_COUNTS, sizeIn: 'keys at once' },
  { calls: (store, size) => nextHandlers('1 kB each', store, size, 1), ...byKeys },
  {
    calls: (store, size) => nextHandlers('100 entries', store, 100, size),
    sizes: [3, 30, 300],
    sizeIn: 'kB',
  },
]
