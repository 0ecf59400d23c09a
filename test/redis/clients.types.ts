// Checked by the compiler, never run: each client is accepted without a cast.
import * as ioredis from 'ioredis'
import * as ioredis5 from 'ioredis5'
import * as iovalkey from 'iovalkey'
import * as redis from 'redis'
import * as redis5 from 'redis5'
import { redisStore } from 'stalebound/redis'

const sentinel = { name: 'main', sentinelRootNodes: [] }

redisStore(new ioredis.Redis())
redisStore(new ioredis.Cluster([]))
redisStore(new ioredis5.Redis())
redisStore(new ioredis5.Cluster([]))
redisStore(new iovalkey.Redis())
redisStore(new iovalkey.Cluster([]))
redisStore(await redis.createClient().connect())
redisStore(redis.createClient({ RESP: 2 }).withTypeMapping({ [redis.RESP_TYPES.BLOB_STRING]: Buffer }))
redisStore(redis.createCluster({ rootNodes: [] }))
redisStore(redis.createSentinel(sentinel))
redisStore(redis5.createClient())
redisStore(redis5.createCluster({ rootNodes: [] }))
redisStore(redis5.createSentinel(sentinel))

redisStore('rediss://localhost', { timeout: { seconds: 1 }, tls: { ca: '' } }).on(
  'store-down',
  ({ shard }) => shard,
)

// @ts-expect-error: connection options are not a client
redisStore({ host: 'localhost' })
// @ts-expect-error: the promise was not awaited
redisStore(redis.createClient().connect())
// @ts-expect-error: a duration needs its unit
redisStore('redis://localhost', { timeout: 500 })
