// A service in a running Nest application, cached in each library's way.
import { type DynamicModule, Inject, type Type } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import type { CachedOptions, StaleboundOptions } from 'stalebound/nest'

interface Setup {
  load(key: string | number): Promise<unknown>
  ttlMs: number
  url?: string | undefined
  near?: boolean | undefined
}

interface Rows {
  find(key: string | number): Promise<unknown>
}

function start(cacheModule: DynamicModule, Service: Type<Rows>) {
  const root = { module: class App {}, imports: [cacheModule], providers: [Service] }
  return NestFactory.createApplicationContext(root, { logger: false })
}

/** A service whose `find` is `load` under `@Cached`, and the module's own service. */
export async function cachedService(
  load: Rows['find'],
  options: CachedOptions<unknown, [string | number]>,
  cacheOptions: StaleboundOptions,
) {
  const { Cached, StaleboundModule, StaleboundService } = await import('stalebound/nest')
  class Service {
    @Cached(options)
    find(key: string | number) {
      return load(key)
    }
  }
  const app = await start(StaleboundModule.forRoot(cacheOptions), Service)
  return { rows: app.get(Service), stalebound: app.get(StaleboundService) }
}

export async function withCached({ load, ttlMs, url = '', near = false }: Setup) {
  const { redisStore } = await import('stalebound/redis')
  const where = { store: redisStore(url), namespace: 'bench', near }
  const { rows } = await cachedService(load, { maxStaleness: `${ttlMs}ms` }, where)
  return { get: (key: string | number) => rows.find(key) }
}

/** It calls `wrap`, which does less than the package's `CacheInterceptor`. */
export async function withCacheManager({ load, ttlMs, url = '', near }: Setup) {
  const { CACHE_MANAGER, CacheModule } = await import('@nestjs/cache-manager')
  const { createKeyv, Keyv } = await import('@keyv/redis')
  class Service {
    constructor(@Inject(CACHE_MANAGER) private readonly cache: import('cache-manager').Cache) {}
    find(key: string | number) {
      return this.cache.wrap(key as string, () => load(key))
    }
  }
  const keyv = createKeyv(url)
  await keyv.get('connect')
  // Its tier in process keeps references, and hears of no other process's writes.
  const inProcess = Object.assign(new Keyv({ useKeyPrefix: false }), {
    serialize: undefined,
    deserialize: undefined,
  })
  const stores = near ? [inProcess, keyv] : [keyv]
  const rows = (await start(CacheModule.register({ stores, ttl: ttlMs }), Service)).get(Service)
  return { get: (key: string | number) => rows.find(key) }
}
