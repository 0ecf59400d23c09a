import { EventEmitter } from 'node:events'
import type { KeyvStoreAdapter } from 'keyv'
import { createExpiringMaps, type ExpiringMap, type ExpiringMapsOptions, OptionError } from '../index.js'
import { checkOptionNames, describe } from '../options.js'

/** The options of `keyvAdapter`. */
export type KeyvAdapterOptions = ExpiringMapsOptions

/** Longer TTLs, Infinity among them, are cut to this. */
const LONGEST_TTL_MS = 36_500 * 86_400_000

/** As in @keyv/redis, a TTL may be a string of digits, and anything falsy is none. */
function millisecondsOf(ttl: unknown): number | undefined {
  const ms = !ttl || typeof ttl === 'string' || typeof ttl === 'bigint' ? Number(ttl || 0) : ttl
  if (typeof ms !== 'number' || Number.isNaN(ms)) {
    throw new OptionError(`A Keyv TTL must be a number of milliseconds, got ${describe(ttl)}.`)
  }
  return ms === 0 ? undefined : Math.min(ms, LONGEST_TTL_MS)
}

/** Keyv 6 passes any key on. One that spells itself, such as an ObjectId, is taken as that text. */
function keyOf(key: string): string {
  if (typeof key !== 'object' || key === null) return key
  const text = (key as object).toString?.()
  return text === undefined || text.includes('[object ') ? key : text
}

/**
 * Keyv 6 leaves the namespace to an adapter only if it has `has` and all the `…Many` methods, and they are
 * `async`. Each is built from the single calls, which share a round trip when they are made in one tick.
 */
class Adapter extends EventEmitter {
  /** Keyv 5 offers `iterator` only for the dialects that it knows. */
  readonly opts = { dialect: 'redis', url: '' }
  /** Keyv sets it. */
  namespace: string | undefined = undefined
  readonly #open: (namespace: string) => ExpiringMap
  #opened: { namespace: string; map: ExpiringMap } | undefined = undefined
  #isUnderKeyv6 = false

  constructor(options: KeyvAdapterOptions) {
    super()
    this.#open = createExpiringMaps(options)
  }

  /**
   * Only Keyv 6 asks, and it wants other answers than Keyv 5 from `deleteMany` and from failed reads. With no
   * capabilities it goes on giving TTLs as Keyv 5 does, not as times.
   */
  get capabilities(): undefined {
    this.#isUnderKeyv6 = true
    return undefined
  }

  async get(key: string): Promise<unknown> {
    try {
      return await this.#read(key)
    } catch (error) {
      this.#report(error)
      // Keyv 5 makes this a miss, unless it has `throwOnErrors`.
      throw error
    }
  }

  async getMany(keys: string[]): Promise<unknown[]> {
    try {
      return await Promise.all(keys.map((key) => this.#read(key)))
    } catch (error) {
      this.#report(error)
      return keys.map(() => undefined)
    }
  }

  async has(key: string): Promise<boolean> {
    return (await this.getMany([key]))[0] !== undefined
  }

  async hasMany(keys: string[]): Promise<boolean[]> {
    return (await this.getMany(keys)).map((value) => value !== undefined)
  }

  async set(key: string, value: unknown, ttl?: unknown): Promise<boolean> {
    const milliseconds = millisecondsOf(ttl)
    if (milliseconds === undefined) await this.#map().set(keyOf(key), value)
    else if (milliseconds >= 1) await this.#map().set(keyOf(key), value, { milliseconds })
    else await this.delete(key)
    return true
  }

  async setMany(entries: { key: string; value: unknown; ttl?: unknown }[]): Promise<boolean[]> {
    return await Promise.all(entries.map(({ key, value, ttl }) => this.set(key, value, ttl)))
  }

  async delete(key: string): Promise<boolean> {
    return await this.#map().delete(keyOf(key))
  }

  async deleteMany(keys: string[]): Promise<boolean | boolean[]> {
    const deleted = await Promise.all(keys.map((key) => this.delete(key)))
    return this.#isUnderKeyv6 ? deleted : deleted.includes(true)
  }

  async clear(): Promise<void> {
    await this.#map().clear()
  }

  iterator(): AsyncGenerator<[string, unknown], void> {
    return this.#map().entries()
  }

  #read(key: string): Promise<unknown> {
    return this.#map().get(keyOf(key))
  }

  /** Keyv 5 leaves it to the adapter to tell of a failed read. Keyv 6 does that itself, if the read rejects. */
  #report(error: unknown): void {
    if (this.#isUnderKeyv6) throw error
    this.emit('error', error)
  }

  #map(): ExpiringMap {
    const namespace = String(this.namespace ?? '')
    if (this.#opened?.namespace !== namespace) this.#opened = { namespace, map: this.#open(namespace) }
    return this.#opened.map
  }
}

/**
 * A storage adapter for Keyv 5 and 6, and so for cache-manager, cacheable and NestJS, with the store's timeout
 * and batching. It never sees a loader, so it bounds age from the write, not from the load. Make one per Keyv.
 */
export function keyvAdapter(options: KeyvAdapterOptions): KeyvStoreAdapter {
  checkOptionNames('keyvAdapter', options, ['store', 'name', 'defaultTtl', 'jitter', 'maxEntries', 'clock'])
  // The type is that of whichever Keyv is installed, and the two disagree.
  return new Adapter(options) as unknown as KeyvStoreAdapter
}
