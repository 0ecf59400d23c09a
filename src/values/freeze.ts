import { ValueError } from '../errors.js'
import { BYTE_KINDS, kindOf, MAX_NESTING, QUICK_WALK } from './kind.js'

type Fields = Record<string, unknown>
type Copies = Map<object, unknown> | undefined

const START_AGAIN = Symbol()
let objectsLeft = 0
let dropsSymbols = false

const isObject = (value: unknown): value is object => typeof value === 'object' && value !== null

/** Built-ins that cannot be frozen are still copied, which cuts them off from the loader. */
function copyBuiltIn(value: object, kind: string, depth: number, copies: Copies): unknown {
  const copyChild = (child: unknown) => (isObject(child) ? copy(child, depth + 1, copies) : child)
  if (kind === 'Date') return new Date((value as Date).getTime())
  if (kind === 'Buffer') return Buffer.from(value as Buffer)
  if (BYTE_KINDS.has(kind)) return (value as Uint8Array).slice()
  if (kind === 'Map') {
    const map = new Map()
    copies?.set(value, map)
    // Keys stay as they are, since a Map finds them by identity.
    for (const [key, item] of value as Map<unknown, unknown>) map.set(key, copyChild(item))
    return map
  }
  if (kind !== 'Set') return value
  const set = new Set()
  copies?.set(value, set)
  for (const item of value as Set<unknown>) set.add(copyChild(item))
  return set
}

function copySymbols(from: object, to: object): void {
  for (const symbol of Object.getOwnPropertySymbols(from)) {
    if (Object.prototype.propertyIsEnumerable.call(from, symbol))
      Reflect.set(to, symbol, Reflect.get(from, symbol))
  }
}

function copy(value: object, depth: number, copies: Copies): unknown {
  if (copies === undefined) {
    if (depth > QUICK_WALK.depth || --objectsLeft < 0) throw START_AGAIN
  } else if (copies.has(value)) {
    return copies.get(value)
  } else if (depth >= MAX_NESTING) {
    throw new ValueError(
      `The value is nested more than ${MAX_NESTING} levels deep. Set \`freeze: false\` to cache it.`,
    )
  }

  const kind = kindOf(value)
  if (kind === 'Array') {
    const items = (value as unknown[]).slice()
    copies?.set(value, items)
    for (let i = 0; i < items.length; i++) {
      const item = items[i]
      if (isObject(item)) items[i] = copy(item, depth + 1, copies)
    }
    return Object.freeze(items)
  }
  if (kind !== 'Object' && kind !== 'NullObject') return copyBuiltIn(value, kind, depth, copies)

  const fields: Fields = kind === 'Object' ? {} : Object.create(null)
  copies?.set(value, fields)
  for (const name in value) {
    const field = (value as Fields)[name]
    const copied = isObject(field) ? copy(field, depth + 1, copies) : field
    // Assigning this name would set the prototype.
    if (name === '__proto__') Object.defineProperty(fields, name, { value: copied, enumerable: true })
    else fields[name] = copied
  }
  if (!dropsSymbols) copySymbols(value, fields)
  return Object.freeze(fields)
}

/**
 * A deep copy whose plain objects and arrays are frozen. Class instances are shared, not copied.
 * With `withoutSymbols` it leaves out symbol-keyed fields, as encoding does.
 */
export function frozenCopy(value: unknown, withoutSymbols = false): unknown {
  if (!isObject(value)) return value
  objectsLeft = QUICK_WALK.objects
  dropsSymbols = withoutSymbols
  try {
    return copy(value, 0, undefined)
  } catch (error) {
    if (error !== START_AGAIN) throw error
    return copy(value, 0, new Map())
  }
}

/** Freezes the same parts as `frozenCopy`, in a value that was just decoded and so belongs to nobody. */
export function freezeInPlace(value: unknown, collections?: Set<unknown>): unknown {
  if (!isObject(value)) return value
  const kind = kindOf(value)
  if ((kind === 'Map' || kind === 'Set') && !collections?.has(value)) {
    const seen = (collections ?? new Set()).add(value)
    for (const item of (value as Map<unknown, unknown>).values()) freezeInPlace(item, seen)
  } else if ((kind === 'Object' || kind === 'Array' || kind === 'NullObject') && !Object.isFrozen(value)) {
    Object.freeze(value)
    if (kind === 'Array') for (const item of value as unknown[]) freezeInPlace(item, collections)
    else for (const name in value) freezeInPlace((value as Fields)[name], collections)
  }
  return value
}
