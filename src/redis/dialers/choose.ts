import type { ConnectionOptions } from 'node:tls'
import { OptionError } from '../../errors.js'
import { describe } from '../../options.js'
import type { Dialer } from '../dial.js'
import { ioredisClusterDialer, ioredisDialer } from './ioredis.js'
import { nodeRedisClusterDialer, nodeRedisDialer, nodeRedisSentinelDialer } from './node-redis.js'
import { parseUrl, urlDialer } from './url.js'

/** Tells clients apart by shape, since none of their libraries is ours to import. */
export function chooseDialer(target: unknown, tls: ConnectionOptions | undefined): Dialer {
  if (typeof target === 'string' || target instanceof URL) return urlDialer(parseUrl(String(target), tls))
  const has = (...methods: string[]) => methods.every((name) => typeof Object(target)[name] === 'function')
  if (tls !== undefined && has('sendCommand')) {
    throw new OptionError('redisStore: the tls option is for a URL. Set up TLS on the client itself.')
  }
  const client = target as never
  if (has('callBuffer', 'duplicate')) {
    return has('refreshSlotsCache') ? ioredisClusterDialer(client) : ioredisDialer(client)
  }
  if (has('sendCommand', 'withTypeMapping', 'subscribe')) {
    if (has('getSentinelNode')) return nodeRedisSentinelDialer(client)
    if (has('nodeClient')) return nodeRedisClusterDialer(client)
    if (has('duplicate')) return nodeRedisDialer(client)
  }
  if (has('then')) throw new OptionError('redisStore: got a promise. Await it, and pass the client.')
  throw new OptionError(
    `redisStore: expected a URL such as 'redis://localhost:6379', or a client from ioredis, iovalkey or ` +
      `node-redis 5 or later (not a pool), got ${describe(target)}.`,
  )
}
