import type { Backend, BackendHost, CacheStore } from '../backend.js'
import { MemoryBackend } from './backend.js'

/** Keeps entries in this process. Patterns of the same name on one store share their state. */
export class MemoryStore implements CacheStore {
  /** Tells the stores apart. */
  readonly kind = 'memory'
  private readonly states = new Map<string, unknown>()

  /** @internal The state that everyone who asks for `name` on this store shares. */
  shared<State>(name: string, create: () => State): State {
    if (!this.states.has(name)) this.states.set(name, create())
    return this.states.get(name) as State
  }

  /** `createCache` calls this. */
  openBackend(host: BackendHost): Backend {
    return new MemoryBackend(host, this.shared(`cache:${host.namespace ?? ''}`, MemoryBackend.newNamespace))
  }

  /** Always resolves. It is here so that either store can be checked alike. */
  async ping(): Promise<void> {}

  /** Does nothing: there is no connection to close. It is here so that either store can be closed alike. */
  async close(): Promise<void> {}
}

/** A store in this process's memory, for caches and for the TTL patterns. */
export function memoryStore(): MemoryStore {
  return new MemoryStore()
}
