import type { ConnectionOptions } from 'node:tls'
import { redisBackend } from './backends/redis/backend.js'
import { OptionError } from './errors.js'
import { Reporter } from './operate/reporter.js'
import { checkChoice, checkFunction, checkOptionNames, describe } from './options.js'
import { chooseDialer } from './redis/dialers/choose.js'
import type { StoreEvent } from './redis/events.js'
import { RedisLink } from './redis/link.js'
import type { RedisStore } from './store.js'
import { type Duration, parseLifetime } from './time/duration.js'

export type { RedisStore, StoreEvent }

/** A client from ioredis, iovalkey or node-redis (5 or later), for one server, a Cluster or Sentinel. */
export type RedisClient =
  | { readonly status: string; callBuffer(...args: never): unknown }
  | { readonly isOpen: boolean; sendCommand(...args: never): unknown; subscribe(...args: never): unknown }

/** The options of `redisStore`. */
export interface RedisStoreOptions {
  /** How long Redis may stay silent before a call fails, and a read goes to the source. Default `'500ms'`. */
  readonly timeout?: Duration | undefined
  /** TLS settings for a `rediss:` URL, such as `{ ca }` for a private certificate authority. */
  readonly tls?: ConnectionOptions | undefined
  /** Starts every key and channel. Defaults to the client's own `keyPrefix`. */
  readonly keyPrefix?: string | undefined
  /** Spreads keys as on a Cluster, for many shards behind one endpoint. Every process must agree on it. */
  readonly sharded?: boolean | undefined
}

function checkKeyPrefix(prefix: unknown): string {
  // An empty hash tag would make Redis ignore ours.
  if (typeof prefix === 'string' && !/^[^{]*\{\}|[\p{Cc}\p{Cs}]/u.test(prefix)) return prefix
  throw new OptionError(
    `redisStore: keyPrefix must be text without control characters or an empty {}, got ${describe(prefix)}.`,
  )
}

const EVENT_TYPES = ['store-error', 'store-down', 'store-up', 'warning'] as const

/**
 * A store on Redis or Valkey, which any number of caches and patterns may share. It connects when first used,
 * and finds out whether the server is a Cluster. Given your client, it reads from it how to connect, and opens
 * connections of its own.
 */
export function redisStore(
  urlOrClient: string | URL | RedisClient,
  options: RedisStoreOptions = {},
): RedisStore {
  checkOptionNames('redisStore', options, ['timeout', 'tls', 'keyPrefix', 'sharded'])
  const { timeout = '500ms', tls, sharded = false } = options
  const timeoutMs = parseLifetime('redisStore: timeout', timeout)
  if (tls !== undefined && (typeof tls !== 'object' || tls === null)) {
    const got = typeof tls === 'string' ? 'a string' : describe(tls)
    throw new OptionError(
      `redisStore: tls must be an object such as { ca }, got ${got}. A rediss:// URL turns TLS on.`,
    )
  }
  if (typeof sharded !== 'boolean') {
    throw new OptionError(`redisStore: sharded must be true or false, got ${describe(sharded)}.`)
  }
  const dialer = chooseDialer(urlOrClient, tls)
  const keyPrefix = checkKeyPrefix(options.keyPrefix ?? String(dialer.keyPrefix ?? ''))
  const link = new RedisLink(dialer, timeoutMs, keyPrefix, sharded)
  return {
    kind: 'redis',
    link,
    openBackend: (host) => redisBackend(link, host, new Reporter(link, host)),
    on(type, listener) {
      checkChoice('store.on: the type', type, EVENT_TYPES)
      return link.events.listen(
        type,
        checkFunction('store.on: the listener', listener) as (event: StoreEvent) => void,
      )
    },
    async ping() {
      await Promise.all((await link.ready()).map((tag) => link.command(keyPrefix + tag, 'ping', [])))
    },
    close: () => link.close(),
  }
}
