const LIKELY_NAMESAKES = new Set(['Date', 'Map', 'Set', 'URL', 'Buffer'])

/**
 * An object's class name, with `'Object'` for every plain one. It goes by name, not by `instanceof`,
 * because under Jest the built-in classes exist twice.
 */
export function kindOf(value: object): string {
  const prototype = Object.getPrototypeOf(value)
  if (prototype === Object.prototype) return 'Object'
  if (prototype === Array.prototype) return 'Array'
  if (prototype === null) return 'NullObject'
  const name = prototype.constructor?.name
  if (!name) return Object.getPrototypeOf(prototype) === null ? 'Object' : 'anonymous'
  const isNamesake = LIKELY_NAMESAKES.has(name) && Object.prototype.toString.call(value) === '[object Object]'
  return isNamesake ? `your own ${name}` : name
}

export const BYTE_KINDS: ReadonlySet<string> = new Set([
  'Buffer',
  'ArrayBuffer',
  ...['Int8', 'Uint8', 'Uint8Clamped', 'Int16', 'Uint16', 'Int32', 'Uint32'].map((type) => `${type}Array`),
  ...['Float32', 'Float64', 'BigInt64', 'BigUint64'].map((type) => `${type}Array`),
])

export const MAX_NESTING = 500
/** A walk that gets this deep or this long may be in a cycle, and starts again, remembering what it saw. */
export const QUICK_WALK = { depth: 24, objects: 1_000_000 }
