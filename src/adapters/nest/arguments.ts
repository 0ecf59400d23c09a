import { KeyError } from '../../index.js'

const MAX_NESTING = 100
const CLASS_FIELD = '\u0000class'

interface DtoClass {
  readonly name: string
  readonly getters: readonly string[]
}

/** Null for a class with methods, whose state may be out of sight. */
const dtoClasses = new WeakMap<object, DtoClass | null>()

/** Under Jest there are two of `Object.prototype`, so it is known by having no parent. */
const isRoot = (prototype: object | null) => prototype === null || Object.getPrototypeOf(prototype) === null

function inspect(prototype: object): DtoClass | null {
  const getters: string[] = []
  for (let level = prototype; !isRoot(level); level = Object.getPrototypeOf(level)) {
    for (const [name, { value, get }] of Object.entries(Object.getOwnPropertyDescriptors(level))) {
      if (get) getters.push(name)
      else if (typeof value === 'function' && name !== 'constructor') return null
    }
  }
  return { name: prototype.constructor.name, getters }
}

function dtoClassOf(prototype: object): DtoClass | null {
  if (!dtoClasses.has(prototype)) dtoClasses.set(prototype, inspect(prototype))
  return dtoClasses.get(prototype) ?? null
}

/** Turns the DTOs among one method's arguments into plain data. The cache judges all else. */
export class ArgumentData {
  private readonly prototypesByName = new Map<string, object>()

  constructor(private readonly owner: string) {}

  /** An instance of `declaredType` equals the plain object that TypeScript accepts in its place. */
  of(value: unknown, declaredType?: unknown, depth = 0): unknown {
    if (typeof value !== 'object' || value === null) return value
    if (depth >= MAX_NESTING) {
      throw new KeyError(
        `${this.owner}: an argument has a cycle, or is nested more than ${MAX_NESTING} levels deep. Give @Cached a key.`,
      )
    }
    if (Array.isArray(value)) return value.map((item) => this.of(item, undefined, depth + 1))
    const prototype = Object.getPrototypeOf(value)
    const source = isRoot(prototype) ? value : this.fieldsOf(value, prototype, declaredType)
    if (source === undefined) return value
    // Spreading keeps the symbols, which the cache refuses, and `in` finds the inherited fields.
    const fields: Record<string, unknown> = { ...source }
    for (const name in source) fields[name] = this.of(Reflect.get(source, name), undefined, depth + 1)
    return fields
  }

  private fieldsOf(
    dto: object,
    prototype: object,
    declaredType: unknown,
  ): Record<string, unknown> | undefined {
    const type = Object.hasOwn(prototype, 'constructor') ? dtoClassOf(prototype) : null
    if (type === null) return undefined
    const fields = [...Reflect.ownKeys(dto), ...type.getters].map((name) => [name, Reflect.get(dto, name)])
    if (prototype.constructor !== declaredType) fields.push([CLASS_FIELD, this.nameOf(prototype, type)])
    // Whether an unset field is absent or `undefined` is up to the compiler's settings.
    return Object.fromEntries(fields.filter(([, field]) => field !== undefined))
  }

  private nameOf(prototype: object, { name }: DtoClass): string {
    if (!this.prototypesByName.has(name)) this.prototypesByName.set(name, prototype)
    if (this.prototypesByName.get(name) === prototype) return name
    throw new KeyError(
      `${this.owner}: its arguments are of two classes called ${JSON.stringify(name)}. Give @Cached a key.`,
    )
  }
}
