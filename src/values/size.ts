import { isObject } from './kind.js'

/** What V8 takes for each thing on a 64-bit heap. A slot holds one field or item. */
export const BYTES = { slot: 8, object: 32, array: 48, date: 112, collection: 200, entry: 40, native: 200 }

/** Beyond its slot. Text takes one byte a character or two, and finding out which would mean reading it. */
export function bytesOfPrimitive(value: unknown): number {
  if (typeof value === 'string') return 12 + value.length + (value.length >> 2)
  // A fraction takes 16 bytes, but none in an array of numbers that is not frozen.
  if (typeof value === 'number') return (value | 0) === value ? 0 : 6
  return typeof value === 'bigint' ? 24 : 0
}

/** Rows share the names of their fields. An object with very many names, or long ones, is a table that has its own. */
export function bytesOfName(name: string, index: number): number {
  return index < 64 && name.length < 32 ? 0 : 80 + name.length
}

// An unlisted instance may lead to its connection pool, and from there to the whole program.
const UNLISTED_REACH = { depth: 8, objects: 10_000 }

/** Estimates what an instance of an unlisted class holds. It runs no getter, and skips what is in `seen`. */
export function bytesOfUnlisted(value: unknown, seen: Set<object>, depth = 0): number {
  if (!isObject(value)) return bytesOfPrimitive(value)
  if (seen.has(value)) return 0
  if (depth > UNLISTED_REACH.depth || (depth > 0 && seen.size > UNLISTED_REACH.objects)) return BYTES.native
  seen.add(value)
  if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) return BYTES.native + value.byteLength
  let bytes = BYTES.object
  for (const part of partsOf(value)) bytes += BYTES.slot + bytesOfUnlisted(part, seen, depth + 1)
  return bytes
}

function partsOf(value: object): Iterable<unknown> {
  const { isMap, isSet } = process.getBuiltinModule('node:util').types
  if (Array.isArray(value)) return value
  if (isMap(value) || isSet(value)) return value as Iterable<unknown>
  return Reflect.ownKeys(value).map((name) => Object.getOwnPropertyDescriptor(value, name)?.value)
}
