import type { StoreError } from '../errors.js'
import type { Script } from './script.js'

/** What a Redis store reports about its connections. `shard` is `host:port` on a Cluster, else `'primary'`. */
export type StoreEvent =
  | { readonly type: 'store-error'; readonly error: StoreError }
  | { readonly type: 'store-down'; readonly shard: string }
  | { readonly type: 'store-up'; readonly shard: string }
  | { readonly type: 'warning'; readonly code: 'EVICTION_POLICY'; readonly message: string }

/** The server at the end of one connection. Each connection has an object of its own. */
export interface Server {
  /** `redis_version`, which Valkey gives as 7.2.4. */
  readonly version: string | undefined
  /** `run_id`, which changes at a restart. Undefined where INFO is denied or lacks it. */
  readonly id: string | undefined
}

/** A function is called each time just before the command is written. If it throws, the call fails. */
export type Args = readonly string[] | ((server: Server) => readonly string[])

/**
 * The one way to Redis, whatever the client and the topology. Each call has the store's deadline, passes
 * its shard's breaker, never throws, and rejects only with a `StoreError`. Bulk replies are strings.
 *
 * Commands for one slot are written in the order of the calls. One is sent again only after a reply that
 * says it did not run (MOVED, ASK, TRYAGAIN, NOSCRIPT), and then follows those that were already written.
 * A command may run after its deadline.
 */
export interface RedisLink {
  readonly timeoutMs: number
  /** Callers put it at the start of every key and channel. */
  readonly keyPrefix: string
  /** The hash tags that keys are spread over. Undefined until the server has said what it is. */
  readonly partitions: readonly string[] | undefined
  /** Resolves with `partitions`. After a rejection, a later call tries again. */
  ready(): Promise<readonly string[]>
  /** Spells a user's key for the end of a Redis key, once `partitions` is known. `unescapeKey` undoes it. */
  escapeKey(key: string): string
  /** Sends one command, named in lower case, to the primary that holds `routeKey`. */
  command(routeKey: string, name: string, args: Args): Promise<unknown>
  /** Runs a script on the primary that holds `keys`, which are at least one and in one slot. */
  run(script: Script, keys: readonly string[], args: Args): Promise<unknown>
  /** Like `run`, for work that nobody waits for. It keeps no process alive, and a refusal is not reported. */
  runQuietly(script: Script, keys: readonly string[], args: Args): Promise<unknown>
  /**
   * Whether a script may take these keys, which are in different slots. It may not on a Cluster, or on what
   * could be many shards behind one endpoint. Undefined if Redis is away. Nothing is written or reported.
   */
  mayMixSlots(keys: readonly string[]): Promise<boolean | undefined>
  /** Listens on a channel, best effort and across reconnections, until the returned function is called. */
  subscribe(channel: string, onMessage: (message: string) => void): () => void
  /** Warns once per store if the server may evict keys, which `feature` cannot bear. Runs in the background. */
  warnUnlessNoEviction(feature: string): void
  /**
   * Listens for the store's events until the returned function is called. The listener returns `true` if it
   * passed the event to a listener of the user's. What needs fixing and reaches no user is a process warning.
   */
  onEvent(listener: (event: StoreEvent) => unknown): () => void
  /** Runs `finish` when the store closes, and waits for it before the connections go. Returns an undo. */
  beforeClose(finish: () => Promise<void>): () => void
}
