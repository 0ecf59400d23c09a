import { OptionError } from './errors.js'
import type { MemoryStore } from './memory/store.js'
import type { RedisStore } from './redis/link.js'

/** Where entries live: `memoryStore()`, or `redisStore(...)` from `stalebound/redis`. */
export type Store = MemoryStore | RedisStore

export function checkStore(label: string, store: Store | undefined): Store {
  if (store?.kind === 'memory' || store?.kind === 'redis') return store
  throw new OptionError(`${label} must be memoryStore(), or redisStore(urlOrClient) from 'stalebound/redis'.`)
}
