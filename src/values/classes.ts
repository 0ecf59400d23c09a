import { OptionError } from '../errors.js'
import { checkFunction, checkName, checkOptionNames, describe } from '../options.js'
import { digest } from './digest.js'
import { BUILT_IN_KINDS, type Fields, isObject, ownTagOf } from './kind.js'

/** Any class, also one whose constructor is private. */
// biome-ignore lint/complexity/noBannedTypes: no other type takes a class with a private constructor
type Class<Instance> = Function & { readonly prototype: Instance }

/**
 * A class whose instances come back from the cache as instances. A subclass needs its own place in the list.
 *
 * A bare class stands for its prototype and its own fields, which suits entities: the constructor is not run.
 * Give `encode` and `decode` to a class that keeps its state elsewhere, as in `#private` fields.
 *
 * @example
 * classes: [Order, { class: Decimal, encode: (d) => d.toString(), decode: (text) => new Decimal(text) }]
 */
// biome-ignore lint/suspicious/noExplicitAny: one list holds many classes, each with its own two types
export type ClassOption<Instance = any, Encoded = any> =
  | Class<Instance>
  | ({
      class: Class<Instance>
      /** What stored values and keys call the class. Set it if two classes share a name, or a minifier changes it. */
      name?: string | undefined
    } & (
      | {
          /** Turns an instance into data that can be cached, which must not lead back to the instance. */
          encode(instance: Instance): Encoded
          /** Makes a new instance from what `encode` returned. */
          decode(encoded: Encoded): Instance
        }
      | { encode?: undefined; decode?: undefined }
    ))

export interface Codec {
  encode(value: unknown): unknown
  decode(encoded: unknown): unknown
}

export interface ListedClass {
  readonly name: string
  readonly class: Class<object>
  /** Undefined for a bare class. */
  readonly codec: Codec | undefined
}

/** What TypeScript, esbuild, Babel and SWC turn `#private` fields into for older targets. */
const COMPILED_PRIVATE =
  /__classPrivateField[GS]et|__private(Add|Get)|_classPrivateField|_class_private_field/

const sourceOf = (type: unknown): string => Function.prototype.toString.call(type)

function hasPrivateMembers(source: string): boolean {
  const isStatic = (name: string) => source.includes(`static ${name}`)
  const used = source.match(/(?<=\bthis\.)#[\p{ID_Continue}$]+/gu) ?? []
  return used.some((name) => !isStatic(name)) || COMPILED_PRIVATE.test(source)
}

/** Why the prototype and own fields would not make a working instance, as far as the class shows it. */
function hiddenStateOf(type: Class<object>): string | undefined {
  for (let level = type; level?.prototype && level.name !== 'Object'; level = Object.getPrototypeOf(level)) {
    const source = sourceOf(level)
    if (/\{\s*\[native code\]\s*\}$/.test(source)) return `the inner state of the built-in ${level.name}`
    if (hasPrivateMembers(source)) return '#private members'
  }
  return undefined
}

function defaultNameOf(label: string, type: Class<object>): string {
  const { name } = type
  const tag = ownTagOf(type.prototype)
  if (tag) return tag
  if (!name) throw new OptionError(`${label} is a class without a name. List it as { class, name }.`)
  // The next build may give a minified name to another class.
  return name.length > 2 ? name : `${name}-${digest(sourceOf(type)).slice(0, 8)}`
}

function toListed(label: string, option: ClassOption): ListedClass {
  const given = isObject(option) && typeof option !== 'function' ? option : { class: option }
  checkOptionNames(label, given, ['class', 'name', 'encode', 'decode'])
  const type = given.class as Class<object>
  if (typeof type !== 'function' || !isObject(type.prototype)) {
    throw new OptionError(`${label} must be a class or { class, encode, decode }, got ${describe(type)}.`)
  }
  if (BUILT_IN_KINDS.has(type.name) && Reflect.get(globalThis, type.name) === type) {
    throw new OptionError(`${label} is ${type.name}, which is cached without being listed. Leave it out.`)
  }
  const name = given.name === undefined ? defaultNameOf(label, type) : checkName(`${label}.name`, given.name)
  if (given.encode !== undefined || given.decode !== undefined) {
    checkFunction(`${label}.encode`, given.encode)
    checkFunction(`${label}.decode`, given.decode)
    return { name, class: type, codec: given as Codec }
  }
  const hidden = hiddenStateOf(type)
  if (hidden === undefined) return { name, class: type, codec: undefined }
  throw new OptionError(
    `${label}: an instance of ${name} has ${hidden}, which a copy of its fields would lack. ` +
      'List it as { class, encode, decode }.',
  )
}

/** The `classes` option, checked. `label` names the option in errors. */
export class Classes {
  private readonly byPrototype = new Map<object, ListedClass>()
  private readonly byName = new Map<string, ListedClass>()

  constructor(label: string, options: readonly ClassOption[] | undefined) {
    if (options !== undefined && !Array.isArray(options)) {
      throw new OptionError(`${label} must be an array of classes, got ${describe(options)}.`)
    }
    for (const [index, option] of (options ?? []).entries()) {
      const listed = toListed(`${label}[${index}]`, option)
      this.byPrototype.set(listed.class.prototype, listed)
    }
    for (const listed of this.byPrototype.values()) {
      if (this.byName.has(listed.name)) {
        throw new OptionError(
          `${label} has two classes called ${describe(listed.name)}. List one as { class, name }.`,
        )
      }
      this.byName.set(listed.name, listed)
    }
  }

  /** An instance of a subclass does not count: it would come back as something else. */
  of(instance: object): ListedClass | undefined {
    return this.byPrototype.get(Object.getPrototypeOf(instance))
  }

  named(name: string): ListedClass | undefined {
    return this.byName.get(name)
  }
}

export const NO_CLASSES = new Classes('classes', undefined)

/** Whether an instance has symbol-keyed or non-enumerable fields, which a bare class would lose. */
export function hasHiddenFields(instance: object): boolean {
  return Reflect.ownKeys(instance).length !== Object.keys(instance).length
}

/** Adds a field without running a setter that the object inherits, such as that of `__proto__`. */
export function defineField(target: object, name: string, value: unknown): void {
  if (!(name in target)) (target as Fields)[name] = value
  else Object.defineProperty(target, name, { value, enumerable: true, writable: true, configurable: true })
}
