// A service in a running Nest application, cached in each library's way.
import { type DynamicModule, Inject, type Type } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'

interface Setup {
  load(key: string | number): Promise<unknown>
  ttlMs: number
  url?: string | undefined
  near?: boolean | undefined
}

interface Rows {
  find(key: string | number): Promise<unknown>
}

async function start(cacheModule: DynamicModule, Service: Type<Rows>) {
  const root = { module: class App {}, imports: [cacheModule], providers: [Service] }
  const rows = (await NestFactory.createApplicationContext(root, { logger: false })).get(Service)
  return { get: (key: string | number) => rows.find(key) }
}

export async function withCached({ load, ttlMs, url = '', near = false }: Setup) {
  const { Cached, StaleboundModule } = await import('stalebound/nest')
  const { redisStore } = await import('stalebound/redis')
  class Service {
    @Cached({ maxStaleness: `${ttlMs}ms` })
    find(key: string | number) {
      return load(key)
    }
  }
  return start(StaleboundModule.forRoot({ store: redisStore(url), namespace: 'bench', near }), Service)
}

/** It calls `wrap`, which does less than the package's `CacheInterceptor`. */
export async function withCacheManager({ load, ttlMs, url = '' }: Setup) {
  const { CACHE_MANAGER, CacheModule } = await import('@nestjs/cache-manager')
  const { createKeyv } = await import('@keyv/redis')
  class Service {
    constructor(@Inject(CACHE_MANAGER) private readonly cache: import('cache-manager').Cache) {}
    find(key: string | number) {
      return this.cache.wrap(key as string, () => load(key))
    }
  }
  const keyv = createKeyv(url)
  await keyv.get('connect')
  return start(CacheModule.register({ stores: [keyv], ttl: ttlMs }), Service)
}
