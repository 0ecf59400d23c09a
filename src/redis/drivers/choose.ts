import type { ConnectionOptions } from 'node:tls'
import type { Cluster, Redis } from 'ioredis'
import { OptionError } from '../../errors.js'
import { describe } from '../../options.js'
import type { ConnectionObserver, Driver } from './driver.js'
import { IoredisClusterDriver, IoredisDriver } from './ioredis.js'
import {
  type NodeRedis,
  type NodeRedisCluster,
  NodeRedisClusterDriver,
  NodeRedisDriver,
  type NodeRedisSentinel,
  NodeRedisSentinelDriver,
} from './node-redis.js'
import { parseUrl } from './url.js'
import { UrlDriver } from './url-driver.js'

/** Tells clients apart by shape, since the user's copy of a library is not ours. */
export function chooseDriver(
  target: unknown,
  tls: ConnectionOptions | undefined,
  observer: ConnectionObserver,
): Driver {
  if (typeof target === 'string' || target instanceof URL) {
    return new UrlDriver(parseUrl(String(target), tls), observer)
  }
  const has = (...methods: string[]) => methods.every((name) => typeof Object(target)[name] === 'function')
  if (tls !== undefined && has('sendCommand')) {
    throw new OptionError('redisStore: the tls option is for a URL. Set up TLS on the client itself.')
  }
  if (has('callBuffer', 'duplicate')) {
    return has('refreshSlotsCache')
      ? new IoredisClusterDriver(target as Cluster, observer)
      : new IoredisDriver(target as Redis, observer)
  }
  if (has('sendCommand', 'withTypeMapping', 'subscribe')) {
    if (has('getSentinelNode')) return new NodeRedisSentinelDriver(target as NodeRedisSentinel, observer)
    if (has('nodeClient')) return new NodeRedisClusterDriver(target as NodeRedisCluster, observer)
    if (has('duplicate')) return new NodeRedisDriver(target as NodeRedis, observer)
  }
  if (has('then')) throw new OptionError('redisStore: got a promise. Await it, and pass the client.')
  throw new OptionError(
    `redisStore: expected a URL such as 'redis://localhost:6379', or a client from ioredis, iovalkey or ` +
      `node-redis 5 or later (not a pool), got ${describe(target)}.`,
  )
}
