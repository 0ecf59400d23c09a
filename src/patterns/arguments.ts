import { MAX_KEY_LENGTH } from '../cache/keys.js'
import { KeyError, ValueError } from '../errors.js'
import { MAX_TABLE_ENTRIES } from '../memory/table.js'
import { checkCount, checkOptionNames, describeKind } from '../options.js'
import { checkStore, type Store } from '../store.js'
import { type Clock, checkClock } from '../time/clock.js'

/** What every TTL pattern takes. */
export interface PatternOptions {
  /** `memoryStore()` for this process alone, or `redisStore(...)` for all that share the server. */
  store: Store
  /** The time in this process, for tests. What is in Redis expires by the server's clock. */
  clock?: Clock | undefined
  /** How many live entries may be kept in process; new keys are then refused. 1,000,000 by default. */
  maxEntries?: number | undefined
}

/** Names a key, a field, a lock or an owner. `42` and `'42'` are the same. */
export type PatternKey = string | number | bigint

const MAX_VALUE_LENGTH = 2 ** 24

/** Checks the options that all patterns have, and that there are no others but `own`. */
export function checkPatternOptions(factory: string, options: PatternOptions, own: string[]): void {
  checkOptionNames(factory, options, ['store', 'clock', 'maxEntries', ...own])
  checkStore(`${factory}: store`, options.store)
  checkClock(`${factory}: clock`, options.clock)
  if (options.maxEntries !== undefined) {
    checkCount(`${factory}: maxEntries`, options.maxEntries, MAX_TABLE_ENTRIES)
  }
}

export function checkKey(label: string, key: unknown): string {
  if (typeof key === 'string') {
    if (key.length <= MAX_KEY_LENGTH) return key
    throw new KeyError(
      `${label} has ${key.length} characters, over the limit of ${MAX_KEY_LENGTH}. Hash it first.`,
    )
  }
  if (Number.isFinite(key) || typeof key === 'bigint') return checkKey(label, String(key))
  throw new KeyError(`${label} must be a string, a finite number or a bigint, got ${describeKind(key)}.`)
}

export function checkValueLength(label: string, text: string): string {
  if (text.length <= MAX_VALUE_LENGTH) return text
  throw new ValueError(`${label} has ${text.length} characters, over the limit of ${MAX_VALUE_LENGTH}.`)
}
