export const BYTE_KINDS: ReadonlySet<string> = new Set([
  'Buffer',
  'ArrayBuffer',
  ...['Int8', 'Uint8', 'Uint8Clamped', 'Int16', 'Uint16', 'Int32', 'Uint32'].map((type) => `${type}Array`),
  ...['Float32', 'Float64', 'BigInt64', 'BigUint64'].map((type) => `${type}Array`),
])

/** The classes that need no listing. */
export const BUILT_IN_KINDS: ReadonlySet<string> = new Set([
  ...['Object', 'Array', 'Date', 'Map', 'Set', 'RegExp', 'URL', 'URLSearchParams'],
  ...BYTE_KINDS,
])

export type Fields = Record<string, unknown>

export const isObject = (value: unknown): value is object => typeof value === 'object' && value !== null

/** Unlike the name of the constructor, a prototype's own `Symbol.toStringTag` survives minifying. */
export function ownTagOf(prototype: object): string | undefined {
  const tag = Object.getOwnPropertyDescriptor(prototype, Symbol.toStringTag)?.value
  return typeof tag === 'string' ? tag : undefined
}

function hasMethods(prototype: object): boolean {
  const fields = Object.values(Object.getOwnPropertyDescriptors(prototype))
  return fields.some(({ value, get }) => typeof (get ?? value) === 'function')
}

/**
 * An object's class name, with `'Object'` for every plain one. It goes by name, not by `instanceof`,
 * because under Jest the built-in classes exist twice.
 */
export function kindOf(value: object): string {
  const prototype = Object.getPrototypeOf(value)
  if (prototype === Object.prototype) return 'Object'
  if (prototype === Array.prototype) return 'Array'
  if (prototype === Date.prototype) return 'Date'
  if (prototype === null) return 'NullObject'
  const name = prototype.constructor?.name
  if (!name || name === 'Object') {
    // The prototype of a Decimal has no constructor of its own.
    const isPlain = Object.getPrototypeOf(prototype) === null || (name && !hasMethods(prototype))
    return isPlain ? 'Object' : (ownTagOf(prototype) ?? 'an unnamed class')
  }
  if (name.length <= 2) return ownTagOf(prototype) ?? name
  const isNamesake = BUILT_IN_KINDS.has(name) && Object.prototype.toString.call(value) === '[object Object]'
  return isNamesake ? `your own ${name}` : name
}

/** A field's name or an index. */
export type Step = string | number

/** Such as `value.lines[0].price`. */
export function pathOf(root: string, steps: readonly Step[]): string {
  const spell = (step: Step) =>
    typeof step === 'string' && /^[\w$]{1,60}$/.test(step)
      ? `.${step}`
      : `[${typeof step === 'string' ? JSON.stringify(step.slice(0, 60)) : step}]`
  return root + steps.slice(0, 20).map(spell).join('')
}
