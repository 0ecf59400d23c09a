import { OptionError } from '../../errors.js'
import { checkChoice, checkName, describe } from '../../options.js'
import { systemClock } from '../../time/clock.js'
import { type Duration, MAX_DURATION_MS, parseLifetime } from '../../time/duration.js'
import { Leveller } from '../../ttl/levelling.js'
import { decodeValue, encodeValue } from '../../values/serializer.js'
import {
  checkKey,
  checkPatternOptions,
  checkValueLength,
  type PatternKey,
  type PatternOptions,
} from '../arguments.js'
import { sharedState } from '../live-table.js'
import { memoryTexts } from './memory.js'
import { redisTexts } from './redis.js'
import type { Texts } from './texts.js'

/** What `createExpiringMaps` takes. */
export interface ExpiringMapsOptions extends PatternOptions {
  /** Keeps this application's entries apart from others' in the store. */
  name: string
  /** The TTL of an entry that is given none, or `'persist'` to keep it for good. Default: `'24h'`. */
  defaultTtl?: Duration | undefined
  /**
   * `'level'` shortens TTLs in a burst of writes, so that they do not end together. Keyv still reports the whole
   * TTL, so an entry may end before cache-manager's `refreshThreshold` fires. Default: `'off'`.
   */
  jitter?: 'level' | 'off' | undefined
  /** The most entries of one namespace in process, past which the least used go. Default: 1,000,000. */
  maxEntries?: number | undefined
}

/** The entries of one namespace. It never sees a loader, so an entry's TTL counts from its write. */
export interface ExpiringMap {
  /** The value, or `undefined` if there is none. */
  get(key: PatternKey): Promise<unknown>
  /** Keeps a copy of the value for `ttl`, or else for `defaultTtl`. */
  set(key: PatternKey, value: unknown, ttl?: Duration): Promise<void>
  /** Says whether there was an entry. */
  delete(key: PatternKey): Promise<boolean>
  /** Every entry that is there throughout, in no order. On Redis one may come twice. */
  entries(): AsyncGenerator<[key: string, value: unknown], void>
  /** Deletes every entry that was set before the call. */
  clear(): Promise<void>
}

/** Marks a string that is stored as it is. `encodeValue` never starts with this. */
const VERBATIM = '='

function encode(value: unknown): string {
  const survivesUtf8 = typeof value === 'string' && !/\p{Surrogate}/u.test(value)
  return checkValueLength('The value', survivesUtf8 ? VERBATIM + value : encodeValue(value))
}

function decode(text: string | undefined): unknown {
  if (text === undefined) return undefined
  return text[0] === VERBATIM ? text.slice(1) : decodeValue(text)
}

function mapOver(texts: Texts, ttlMsOf: (ttl: Duration | undefined) => number): ExpiringMap {
  return {
    get: async (key) => decode(await texts.get(checkKey('The key', key))),
    async set(key, value, ttl) {
      await texts.set(checkKey('The key', key), encode(value), ttlMsOf(ttl))
    },
    delete: async (key) => await texts.delete(checkKey('The key', key)),
    async *entries() {
      for await (const keys of texts.keyPages()) {
        const page = await Promise.all(keys.map(async (key) => [key, await texts.get(key)] as const))
        for (const [key, text] of page) if (text !== undefined) yield [key, decode(text)]
      }
    },
    clear: () => texts.clear(),
  }
}

/**
 * Declares plain maps whose entries expire, for a library that does its own caching and needs only a place
 * to keep values. The function that it gives opens the map of a namespace.
 */
export function createExpiringMaps(options: ExpiringMapsOptions): (namespace: string) => ExpiringMap {
  checkPatternOptions('createExpiringMaps', options, ['name', 'defaultTtl', 'jitter'])
  const settings = { ...options }
  const { store, name, clock = systemClock, defaultTtl = '24h', jitter = 'off' } = settings
  checkName('The option name', name)
  checkChoice('The option jitter', jitter, ['level', 'off'])
  const defaultTtlMs =
    defaultTtl === 'persist' ? Infinity : parseLifetime('The option defaultTtl', defaultTtl)
  const leveller = jitter === 'level' ? new Leveller(MAX_DURATION_MS) : undefined

  function ttlMsOf(ttl: Duration | undefined): number {
    const ttlMs = ttl === undefined ? defaultTtlMs : parseLifetime('set: ttl', ttl)
    if (leveller === undefined || ttlMs === Infinity) return ttlMs
    const now = clock.now()
    return leveller.shorten(now, ttlMs, now)
  }

  const label = (namespace: string) => `The namespace ${JSON.stringify(namespace)} of ${JSON.stringify(name)}`
  const textsOf =
    store.kind === 'redis'
      ? redisTexts(store.link, name)
      : (namespace: string) => sharedState(store, label(namespace), settings, memoryTexts)

  return (namespace) => {
    if (typeof namespace === 'string') return mapOver(textsOf(namespace), ttlMsOf)
    throw new OptionError(`A namespace must be a string, got ${describe(namespace)}.`)
  }
}
