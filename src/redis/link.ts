import type { StoreError } from '../errors.js'
import type { Script } from './script.js'

/** What a Redis store reports about its connections. `shard` is `host:port` on a Cluster, else `'primary'`. */
export type StoreEvent =
  | { readonly type: 'store-error'; readonly error: StoreError }
  | { readonly type: 'store-down'; readonly shard: string }
  | { readonly type: 'store-up'; readonly shard: string }
  | { readonly type: 'warning'; readonly code: 'EVICTION_POLICY'; readonly message: string }

export type Topology = 'single' | 'cluster'

/**
 * The one way to Redis, whatever the client and the topology. Each call has the store's deadline, passes
 * its shard's breaker, never throws, and rejects only with a `StoreError`. Bulk replies are strings.
 * A command may run twice or after its deadline.
 */
export interface RedisLink {
  readonly timeoutMs: number
  /** False where the connections are our own, which never send a command again that may have run. */
  readonly mayResend: boolean
  /** Undefined until `ready` has resolved once. Sentinel counts as single. */
  readonly topology: Topology | undefined
  /** Resolves once the topology is known. After a rejection, a later call tries again. */
  ready(): Promise<Topology>
  /** Sends one command, named in lower case, to the primary that holds `routeKey`. */
  command(routeKey: string, name: string, args: string[]): Promise<unknown>
  /** Runs a script on the primary that holds `keys`, which are at least one and in one slot. */
  run(script: Script, keys: string[], args: string[]): Promise<unknown>
  /** Listens on a channel, best effort and across reconnections, until the returned function is called. */
  subscribe(channel: string, onMessage: (message: string) => void): () => void
  /** Warns once per store if the server may evict keys, which `feature` cannot bear. Runs in the background. */
  warnUnlessNoEviction(feature: string): void
  /** Listens for the store's events until the returned function is called. */
  onEvent(listener: (event: StoreEvent) => void): () => void
  /** Runs `finish` when the store closes, and waits for it before the connections go. Returns an undo. */
  beforeClose(finish: () => Promise<void>): () => void
}

/** Keeps entries in Redis or Valkey. `redisStore` in `stalebound/redis` makes one. */
export interface RedisStore {
  /** Tells the stores apart. */
  readonly kind: 'redis'
  /** @internal */
  readonly link: RedisLink
  /** Listens for failures and recoveries, until the returned function is called. */
  on<Type extends StoreEvent['type']>(
    type: Type,
    listener: (event: Extract<StoreEvent, { type: Type }>) => void,
  ): () => void
  /** Closes the connections that the store opened itself. A client that you passed in stays open. */
  close(): Promise<void>
}
