import { EventEmitter } from 'node:events'
import type { KeyvStoreAdapter, StoredData } from 'keyv'
import { OptionError } from '../errors.js'
import type { Duration, PatternOptions } from '../index.js'
import { checkChoice, checkName, describe } from '../options.js'
import { checkKey, checkPatternOptions, checkValueLength } from '../patterns/arguments.js'
import { sharedState } from '../patterns/live-table.js'
import { Leveller } from '../policy/levelling.js'
import { decodeValue, encodeValue } from '../redis/serializer.js'
import { type Clock, systemClock } from '../time/clock.js'
import { parseLifetime } from '../time/duration.js'
import { memoryShelf } from './keyv/memory.js'
import { redisShelf } from './keyv/redis.js'
import type { Shelf } from './keyv/shelf.js'

/** The options of `keyvAdapter`. */
export interface KeyvAdapterOptions extends PatternOptions {
  /** Keeps this application's entries apart from others' in the store. */
  name: string
  /** The TTL of an entry that Keyv gives none, or `'persist'` to keep it for good. Default: `'24h'`. */
  defaultTtl?: Duration | undefined
  /** `'level'` shortens TTLs in a burst of writes, so that they do not end together. Default: `'level'`. */
  jitter?: 'level' | 'off' | undefined
  /** The most entries of one namespace in process, past which the least used go. Default: 1,000,000. */
  maxEntries?: number | undefined
}

/** Longer TTLs, Infinity among them, are cut to this. */
const LONGEST_TTL_MS = 100 * 365 * 86_400_000
/** Marks text that is stored as Keyv serialized it. `encodeValue` never starts with this. */
const VERBATIM = '='

function encode(value: unknown): string {
  const survivesUtf8 = typeof value === 'string' && !/\p{Surrogate}/u.test(value)
  return checkValueLength('The value', survivesUtf8 ? VERBATIM + value : encodeValue(value))
}

/** Keyv builds `getMany`, `setMany`, `deleteMany` and `has` from these verbs, and one tick's go together. */
class Adapter extends EventEmitter implements KeyvStoreAdapter {
  readonly opts = {}
  /** Keyv sets it. */
  namespace: string | undefined = undefined
  readonly #options: KeyvAdapterOptions
  readonly #clock: Clock
  readonly #defaultTtlMs: number
  readonly #leveller: Leveller | undefined
  readonly #shelves = new Map<string, Shelf>()

  constructor(options: KeyvAdapterOptions) {
    super()
    checkPatternOptions('keyvAdapter', options, ['name', 'defaultTtl', 'jitter'])
    const { name, clock = systemClock, defaultTtl = '24h', jitter = 'level' } = options
    checkName('keyvAdapter: name', name)
    checkChoice('keyvAdapter: jitter', jitter, ['level', 'off'])
    this.#options = { ...options }
    this.#clock = clock
    this.#defaultTtlMs =
      defaultTtl === 'persist' ? Infinity : parseLifetime('keyvAdapter: defaultTtl', defaultTtl)
    this.#leveller = jitter === 'level' ? new Leveller(LONGEST_TTL_MS) : undefined
  }

  async get<Value>(key: string): Promise<StoredData<Value> | undefined> {
    const text = await this.#shelf().get(checkKey('The key', key))
    if (text === undefined) return undefined
    return (text[0] === VERBATIM ? text.slice(1) : decodeValue(text)) as StoredData<Value>
  }

  async set(key: string, value: unknown, ttl?: number | null): Promise<void> {
    const ttlMs = this.#ttlMs(ttl)
    if (ttlMs < 1) await this.delete(key)
    else await this.#shelf().set(checkKey('The key', key), encode(value), ttlMs)
  }

  async delete(key: string): Promise<boolean> {
    return await this.#shelf().delete(checkKey('The key', key))
  }

  async clear(): Promise<void> {
    await this.#shelf().clear()
  }

  #ttlMs(ttl: number | null | undefined): number {
    const isAbsent = ttl === undefined || ttl === null || ttl === 0
    if (isAbsent && this.#defaultTtlMs === Infinity) return Infinity
    if (!isAbsent && (typeof ttl !== 'number' || Number.isNaN(ttl))) {
      throw new OptionError(`A Keyv TTL must be a number of milliseconds, got ${describe(ttl)}.`)
    }
    const ttlMs = Math.floor(Math.min(isAbsent ? this.#defaultTtlMs : ttl, LONGEST_TTL_MS))
    if (this.#leveller === undefined || ttlMs < 1) return ttlMs
    const now = this.#clock.now()
    return this.#leveller.shorten(now, ttlMs, now)
  }

  #shelf(): Shelf {
    const namespace = this.namespace ?? ''
    let shelf = this.#shelves.get(namespace)
    if (shelf === undefined) {
      const { store, name } = this.#options
      const label = `The Keyv namespace ${JSON.stringify(namespace)} of ${JSON.stringify(name)}`
      shelf =
        store.kind === 'redis'
          ? redisShelf(store.link, name, namespace)
          : sharedState(store, label, this.#options, memoryShelf)
      this.#shelves.set(namespace, shelf)
    }
    return shelf
  }
}

/**
 * A storage adapter for Keyv 5, and so for cache-manager, cacheable and NestJS, with levelled expiries and the
 * store's timeout. It never sees a loader, so it bounds age from the write, not from the load. Make one per Keyv.
 */
export function keyvAdapter(options: KeyvAdapterOptions): KeyvStoreAdapter {
  return new Adapter(options)
}
