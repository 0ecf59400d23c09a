// Reports cannot be switched off, so both contenders are made from the source, and one gets a backend without them.
import { redisBackend } from '../../src/backends/redis/backend.js'
import { createCache } from '../../src/index.js'
import { redisStore } from '../../src/redis.js'
import { callsPerSecond, serve } from '../suite.js'

const KEYS = 1000

await serve(async ({ url, near, reports }: { url: string; near: boolean; reports: boolean }) => {
  const redis = redisStore(url)
  const store: typeof redis = reports
    ? redis
    : { ...redis, openBackend: (host) => redisBackend(redis.link, host) }
  const products = createCache({ store, namespace: 'bench', near }).resource('product', {
    maxStaleness: '1h',
    load: (id: number) => ({ id }),
  })
  await products.getMany(Array.from({ length: KEYS }, (_, id) => id))
  return callsPerSecond(64, (n) => products.get(n % KEYS))
})
