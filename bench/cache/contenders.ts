// Each library behind one interface, at its fastest settings. Each is imported only by the process that runs it.
import type { ResourceOptions } from 'stalebound'

export type Key = string | number

export interface Filter {
  id: Key
  status: string
  page: number
}

export interface Setup {
  load(key: Key, context?: { signal?: AbortSignal }): Promise<unknown>
  loadMany?: ((keys: Key[]) => Promise<Map<Key, unknown>>) | undefined
  capacity: number
  ttlMs: number
  url?: string | undefined
  isCluster?: boolean | undefined
  /** Gives stalebound a node-redis client, in place of the URL. */
  usesClient?: boolean | undefined
  callers?: number | undefined
  near?: boolean | undefined
  freeze?: boolean | undefined
  tagOf?: ((key: Key) => string) | undefined
  ttl?: ResourceOptions<Key, unknown>['ttl']
}

export interface Contender {
  get(key: Key): Promise<unknown>
  /** The same without a declaration, where the library has both. */
  wrap?(key: Key): Promise<unknown>
  memoized?(filter: Filter): Promise<unknown>
  getMany?(keys: Key[]): Promise<unknown>
  getEntry?(key: Key): Promise<unknown>
  set?(key: Key, value: unknown): unknown
  invalidate?(key: Key): unknown
  invalidateTag?(tag: string): Promise<unknown>
  clear?(): unknown
  /** Changes the source and drops the entry, as safely as the library can. */
  write?(key: Key, change: () => Promise<unknown>): Promise<unknown>
}

async function ioredis({ url = '', isCluster, callers }: Setup) {
  const { Redis, Cluster } = await import('ioredis')
  // Waiting for more commands only delays a lone caller.
  const options = { enableAutoPipelining: callers !== 1 }
  return (isCluster ? new Cluster([url], options) : new Redis(url, options)) as InstanceType<typeof Redis>
}

export async function nodeRedis({ url = '', isCluster }: Pick<Setup, 'url' | 'isCluster'>) {
  const { createClient, createCluster } = await import('redis')
  // Without its default timer for each command, which is how it is fastest.
  const commandOptions = { timeout: 0 }
  const client = isCluster
    ? createCluster({ rootNodes: [{ url }], commandOptions })
    : createClient({ url, commandOptions })
  await client.connect()
  return client as ReturnType<typeof createClient>
}

const thenDrop = (invalidate: (key: Key) => unknown) => async (key: Key, change: () => Promise<unknown>) => {
  await change()
  await invalidate(key)
}

export const CONTENDERS: Record<string, (setup: Setup) => Promise<Contender>> = {
  async stalebound(setup) {
    const {
      load,
      loadMany,
      capacity,
      ttlMs,
      url,
      usesClient,
      near = false,
      freeze = true,
      tagOf,
      ttl,
    } = setup
    const { createCache } = await import('stalebound')
    const { redisStore } = await import('stalebound/redis')
    const cache = createCache(
      url ? { store: redisStore(usesClient ? await nodeRedis({ url }) : url), namespace: 'bench', near } : {},
    )
    const maxStaleness = `${ttlMs}ms` as const
    const options = {
      maxStaleness,
      maxEntries: capacity,
      ttl,
      freeze,
      ...(tagOf && { tags: (key: Key) => [tagOf(key)] }),
    }
    const rows = loadMany
      ? cache.resource('row', { ...options, loadMany })
      : cache.resource('row', { ...options, load })
    return {
      get: (key) => rows.get(key),
      wrap: (key) => cache.wrap(key, () => load(key), { maxStaleness }),
      memoized: cache.memoize('found', (filter: Filter) => load(filter.id), { maxStaleness }),
      getMany: (keys) => rows.getMany(keys),
      getEntry: (key) => rows.getEntry(key),
      set: (key, value) => rows.set(key, value),
      invalidate: (key) => rows.invalidate(key),
      invalidateTag: (tag) => cache.invalidateTag(tag),
      clear: () => rows.clear(),
      write: (key, change) => rows.write(key, change),
    }
  },

  async 'lru-cache'({ load, capacity, ttlMs }) {
    const { LRUCache } = await import('lru-cache')
    const cache = new LRUCache<Key, object>({
      max: capacity,
      ttl: ttlMs,
      ignoreFetchAbort: true,
      fetchMethod: (key, _, context) => load(key, context) as Promise<object>,
    })
    return {
      get: (key) => cache.fetch(key),
      getMany: (keys) => Promise.all(keys.map((key) => cache.fetch(key))),
      getEntry: (key) => cache.fetch(key, { status: {} }),
      set: (key, value) => cache.set(key, value as object),
      invalidate: (key) => cache.delete(key),
      write: thenDrop((key) => cache.delete(key)),
    }
  },

  async 'layered-loader'(setup) {
    const { Loader, RedisCache, createNotificationPair } = await import('layered-loader')
    const { load, capacity, ttlMs: ttlInMsecs, url, near } = setup
    const connect = async () => (await ioredis(setup)) as never
    const bus =
      url && near
        ? createNotificationPair({
            channel: 'row',
            consumerRedis: await connect(),
            publisherRedis: await connect(),
          })
        : undefined
    const loader = new Loader<unknown, string>({
      ...(url && { asyncCache: new RedisCache(await connect(), { json: true, ttlInMsecs, prefix: 'row' }) }),
      ...((near || !url) && { inMemoryCache: { cacheType: 'lru-object', maxItems: capacity, ttlInMsecs } }),
      ...(bus && { notificationConsumer: bus.consumer, notificationPublisher: bus.publisher }),
      dataSourceGetOneFn: (key) => load(key),
      dataSourceGetManyFn: (keys) => Promise.all(keys.map((key) => load(key))),
      // Numeric ids go in as they are, which is faster than any string.
      cacheKeyFromLoadParamsResolver: (key) => key,
      cacheKeyFromValueResolver: (value) => (value as { id: string }).id,
    })
    await loader.init()
    const invalidate = (key: Key) => loader.invalidateCacheFor(key as string)
    return {
      get: (key) => loader.get(key as string),
      getMany: (keys) => loader.getMany(keys as string[]),
      set: (key, value) => loader.forceSetValue(key as string, value),
      invalidate,
      write: thenDrop(invalidate),
    }
  },

  async 'cache-manager'({ load, ttlMs, url = '', isCluster }) {
    const { createCache } = await import('cache-manager')
    const { createKeyv, createCluster } = await import('@keyv/redis')
    const keyv = () => createKeyv(isCluster ? (createCluster({ rootNodes: [{ url }] }) as never) : url)
    const cache = createCache({ ...(url && { stores: [keyv()] }), ttl: ttlMs })
    await cache.get('connect')
    const invalidate = (key: Key) => cache.del(key as string)
    return {
      get: (key) => cache.wrap(key as string, () => load(key)),
      getMany: (keys) => cache.mget(keys as string[]),
      set: (key, value) => cache.set(key as string, value),
      invalidate,
      write: thenDrop(invalidate),
    }
  },

  '@Cached': async (setup) => (await import('./nest.js')).withCached(setup),

  '@nestjs/cache-manager': async (setup) => (await import('./nest.js')).withCacheManager(setup),

  async 'async-cache-dedupe'(setup) {
    const { createCache } = await import('async-cache-dedupe')
    const { tagOf, url, capacity } = setup
    const storage = url
      ? ({
          type: 'redis',
          options: { client: await ioredis(setup), invalidation: tagOf !== undefined },
        } as const)
      : ({ type: 'memory', options: { size: capacity } } as const)
    const cache = createCache({ ttl: setup.ttlMs / 1000, storage })
      .define('row', tagOf ? { references: (key: Key) => [tagOf(key)] } : {}, (key: Key) => setup.load(key))
      .define('found', (filter: Filter) => setup.load(filter.id))
    return {
      get: (key) => cache.row(key),
      memoized: (filter) => cache.found(filter),
      invalidate: (key) => cache.clear('row', key),
      invalidateTag: (tag) => cache.invalidateAll(tag),
    }
  },

  async bentocache(setup) {
    const { BentoCache, bentostore } = await import('bentocache')
    const { redisBusDriver, redisDriver } = await import('bentocache/drivers/redis')
    const { memoryDriver } = await import('bentocache/drivers/memory')
    const { load, url, near, capacity, tagOf } = setup
    const store = bentostore()
    if (url) store.useL2Layer(redisDriver({ connection: await ioredis(setup) }))
    if (near || !url) store.useL1Layer(memoryDriver({ maxItems: capacity, serialize: false }))
    if (near && url)
      store.useBus(redisBusDriver({ connection: { host: '127.0.0.1', port: Number(new URL(url).port) } }))
    const cache = new BentoCache({ default: 'rows', stores: { rows: store }, ttl: setup.ttlMs })
    return {
      get: (key) =>
        cache.getOrSet({ key: key as string, factory: () => load(key), tags: tagOf ? [tagOf(key)] : [] }),
      invalidate: (key) => cache.delete({ key: key as string }),
      invalidateTag: (tag) => cache.deleteByTag({ tags: [tag] }),
    }
  },

  async 'bare node-redis'(setup) {
    const client = await nodeRedis(setup)
    return {
      async get(key) {
        const text = await client.get(key as string)
        if (text !== null) return JSON.parse(text)
        const value = await setup.load(key)
        await client.set(key as string, JSON.stringify(value), {
          expiration: { type: 'PX', value: setup.ttlMs },
        })
        return value
      },
    }
  },
}
