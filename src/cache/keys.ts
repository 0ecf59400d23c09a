import { KeyError } from '../errors.js'
import { keyFromText, type TableKey } from '../memory/key-index.js'
import { describe, describeKind } from '../options.js'

export const MAX_KEY_LENGTH = 16_000
const MAX_TAG_LENGTH = 1000
export const MAX_TAGS = 1000
const MAX_BATCH_KEYS = 100_000

/** One spelling for each key: `42`, `42n` and `'42'` all become the number, which is the fastest to look up. */
export function toTableKey(owner: string, key: unknown): TableKey {
  if (typeof key === 'string' && key.length <= MAX_KEY_LENGTH) return keyFromText(key)
  if (typeof key === 'number' && key === (key & 0x7fff_ffff)) return key | 0
  return unusualKey(owner, key)
}

function unusualKey(owner: string, key: unknown): TableKey {
  if (typeof key === 'bigint' || Number.isFinite(key)) return toTableKey(owner, String(key))
  if (typeof key === 'string') {
    throw new KeyError(
      `${owner}: a key of ${key.length} characters is over the limit of ${MAX_KEY_LENGTH}. Hash it.`,
    )
  }
  const fix = typeof key === 'object' && key !== null ? ' Use the `key` option to turn it into a string.' : ''
  throw new KeyError(
    `${owner}: a key must be a string, a finite number or a bigint, got ${describe(key)}.${fix}`,
  )
}

/** What turns a resource's arguments into keys. */
export interface Keying {
  readonly owner: string
  readonly key: ((arg: unknown) => unknown) | undefined
}

export function keyOf({ owner, key }: Keying, arg: unknown): TableKey {
  if (key === undefined) return toTableKey(owner, arg)
  const text = key(arg)
  if (typeof text === 'string' || typeof text === 'number') return toTableKey(owner, text)
  throw new KeyError(`${owner}: the \`key\` option must return a string, got ${describe(text)}.`)
}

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
