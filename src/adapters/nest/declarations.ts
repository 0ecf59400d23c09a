import type { Duration, HeatTtl, LearnedTtl, MemoizeOptions } from '../../index.js'

/** The options of `@Cached`: those of `cache.memoize`, and a few that are about classes. */
export interface CachedOptions<Self = unknown, Args = unknown[], Value = unknown>
  extends Omit<MemoizeOptions<Args, Value, boolean, boolean>, 'key' | 'tags' | 'ttl' | 'copy'> {
  /** The name of the method's resource. Default: `Class.method`, by the class of the instance. */
  name?: string | undefined
  /**
   * What the result depends on besides the arguments, such as a tenant, as plain data. `'shared'` says that it
   * depends on nothing else. Required if the class has more than one instance, as a request-scoped one does.
   */
  scope?: 'shared' | ((self: Self) => unknown) | undefined
  /** Picks the plain data that stands for the arguments. Default: all of them. */
  key?: ((args: Args) => unknown) | undefined
  /** The names under which `cache.invalidateTag` drops this entry. */
  tags?: ((args: Args, value: Value, self: Self) => readonly string[]) | undefined
  /** A TTL shorter than the budget: fixed, from a strategy, or computed from the value. Default: the budget. */
  ttl?: Duration | ((value: Value, args: Args) => Duration | 0) | HeatTtl | LearnedTtl<Value> | undefined
  /** Whether each call gets its own mutable copy, as the method's type says. Default: true. */
  copy?: boolean | undefined
}

/** One use of `@Cached`. It belongs to no application. */
export interface Declaration {
  readonly property: string
  readonly options: CachedOptions
  readonly original: (...args: unknown[]) => unknown
  /** The parameters' classes, where the compiler has recorded them. */
  readonly parameterTypes: readonly unknown[]
}

const byPrototype = new WeakMap<object, Declaration[]>()

export function declare(prototype: object, declaration: Declaration): void {
  byPrototype.set(prototype, [...(byPrototype.get(prototype) ?? []), declaration])
}

/** The cached methods of a prototype, by name. A subclass's declaration hides its parent's. */
export function declarationsOf(prototype: object | null): Map<string, Declaration> {
  if (prototype === null) return new Map()
  const found = declarationsOf(Object.getPrototypeOf(prototype))
  for (const declaration of byPrototype.get(prototype) ?? []) found.set(declaration.property, declaration)
  return found
}
