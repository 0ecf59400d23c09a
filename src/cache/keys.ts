import { KeyError } from '../errors.js'
import { keyFromText, type TableKey } from '../memory/key-index.js'
import { describe, describeKind } from '../options.js'
import type { Classes } from '../values/classes.js'
import { structuredKey } from '../values/structured-key.js'

export const MAX_KEY_LENGTH = 16_000
const MAX_TAG_LENGTH = 1000
export const MAX_TAGS = 1000
const MAX_BATCH_KEYS = 100_000

/** Starts the text of a key that is not a lone string or number. A string that starts with it counts as one. */
const STRUCTURED = '\u0001'

/** What turns a resource's arguments into keys. */
export interface Keying {
  readonly owner: string
  readonly classes: Classes
  readonly key: ((arg: unknown) => unknown) | undefined
  /** Picks the part of an argument that is the key. */
  readonly keyPart: ((arg: unknown) => unknown) | undefined
}

export function keyOf(keying: Keying, arg: unknown): TableKey {
  const { key, keyPart } = keying
  if (key === undefined) return plainKeyOf(keying, keyPart ? keyPart(arg) : arg)
  const text = key(arg)
  if (typeof text === 'string' || typeof text === 'number') return plainKeyOf(keying, text)
  throw new KeyError(`${keying.owner}: the \`key\` option must return a string, got ${describe(text)}.`)
}

/** One spelling for each key: `42`, `42n` and `'42'` all become the number, which is the fastest to look up. */
export function plainKeyOf(keying: Keying, key: unknown): TableKey {
  if (typeof key === 'string' && key.length <= MAX_KEY_LENGTH && key.charCodeAt(0) !== 1)
    return keyFromText(key)
  if (typeof key === 'number' && key === (key & 0x7fff_ffff)) return key | 0
  return unusualKey(keying, key)
}

function unusualKey(keying: Keying, key: unknown): TableKey {
  const { owner, classes } = keying
  if (typeof key === 'bigint' || Number.isFinite(key)) return plainKeyOf(keying, String(key))
  // A lone one of these is a missing id or a failed parse, not a key.
  if (key === undefined || key === null || typeof key === 'number') {
    throw new KeyError(
      `${owner}: a key must be a string, a finite number or other plain data, got ${describe(key)}.`,
    )
  }
  return STRUCTURED + structuredKey(owner, key, classes)
}

/** Whether the key is anything but a lone string or number. */
export const isStructured = (key: TableKey) => typeof key === 'string' && key[0] === STRUCTURED

/** The key as events show it. */
export function keyText(key: TableKey): string {
  return String(key).slice(isStructured(key) ? 1 : 0)
}

/** Undoes `keyText` for a key that is not a lone string or number. */
export const keyFromSpelling = (text: string): TableKey => STRUCTURED + text

/** False if the caller has since changed the object that it passed as the key. */
export function stillHasKey(keying: Keying, arg: unknown, key: TableKey): boolean {
  try {
    return typeof arg !== 'object' || keyOf(keying, arg) === key
  } catch {
    return false
  }
}

export function checkKeyList(owner: string, keys: unknown): void {
  if (!Array.isArray(keys)) throw new KeyError(`${owner}: expected an array of keys, got ${describe(keys)}.`)
  if (keys.length > MAX_BATCH_KEYS) {
    throw new KeyError(`${owner}: ${keys.length} keys are over the limit of ${MAX_BATCH_KEYS} in one call.`)
  }
}

export function checkTag(owner: string, tag: unknown): string {
  if (typeof tag === 'string' && tag.length >= 1 && tag.length <= MAX_TAG_LENGTH) return tag
  throw new KeyError(
    `${owner}: a tag must be a string of 1 to ${MAX_TAG_LENGTH} characters, got ${describeKind(tag)}.`,
  )
}
