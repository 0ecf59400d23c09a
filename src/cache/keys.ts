import { KeyError } from '../errors.js'
import type { TableKey } from '../memory/table.js'
import { describe, describeKind } from '../options.js'

export const MAX_KEY_LENGTH = 16_000
const MAX_TAG_LENGTH = 1000
export const MAX_TAGS = 1000
/** Stands for every tag. A user's tag is never empty. */
export const ANY_TAG = ''
const MAX_BATCH_KEYS = 100_000

function fromText(text: string): TableKey {
  if (text.length > 10) return text
  const first = text.charCodeAt(0)
  if (first > 57 || first < 48) return text
  const number = Number(text) | 0
  return number >= 0 && String(number) === text ? number : text
}

/** One spelling for each key: `42`, `42n` and `'42'` all become the number, which is the fastest to look up. */
export function toTableKey(owner: string, key: unknown): TableKey {
  if (typeof key === 'string' && key.length <= MAX_KEY_LENGTH) return fromText(key)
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
