import type { CacheStore } from './backends/backend.js'
import type { MemoryStore } from './backends/memory/store.js'
import { OptionError } from './errors.js'
import type { StoreEvent } from './redis/events.js'
import type { RedisLink } from './redis/link.js'

/** Keeps entries in Redis or Valkey. `redisStore` in `stalebound/redis` makes one. */
export interface RedisStore extends CacheStore {
  /** Tells the stores apart. */
  readonly kind: 'redis'
  /** @internal */
  readonly link: RedisLink
  /** Listens for failures and recoveries, until the returned function is called. */
  on<Type extends StoreEvent['type']>(
    type: Type,
    listener: (event: Extract<StoreEvent, { type: Type }>) => void,
  ): () => void
  /** Resolves once every shard has answered, for a health check. Otherwise it rejects with a `StoreError`. */
  ping(): Promise<void>
  /** Closes the store's connections. A client that you passed in stays open. */
  close(): Promise<void>
}

/** Where entries live: `memoryStore()`, or `redisStore(...)` from `stalebound/redis`. */
export type Store = MemoryStore | RedisStore

export function notAStore(label: string): OptionError {
  return new OptionError(
    `${label} must be memoryStore(), or redisStore(urlOrClient) from 'stalebound/redis'.`,
  )
}

export function checkStore(label: string, store: Store | undefined): Store {
  if (store?.kind === 'memory' || store?.kind === 'redis') return store
  throw notAStore(label)
}
