import { Inject, Logger, Optional } from '@nestjs/common'
import { OptionError } from '../../index.js'
import { checkFunction, checkName, describe } from '../../options.js'
import { type CachedOptions, type Declaration, declare } from './declarations.js'
import { Methods } from './methods.js'

const BINDING = Symbol('stalebound')

function checkOptions(owner: string, options: CachedOptions): void {
  if (typeof options !== 'object' || options === null || 'load' in options || 'loadMany' in options) {
    throw new OptionError(`${owner}: expected options such as { maxStaleness }, without load or loadMany.`)
  }
  const { name, scope } = options
  if (name !== undefined) checkName(`${owner}: name`, name)
  if (scope !== undefined && scope !== 'shared' && typeof scope !== 'function') {
    throw new OptionError(
      `${owner}: scope must be a function of the instance or 'shared', got ${describe(scope)}.`,
    )
  }
  for (const option of ['key', 'tags', 'sizeOf'] as const) {
    if (options[option] !== undefined) checkFunction(`${owner}: ${option}`, options[option])
  }
}

/** Has Nest tell each instance that it makes which application it is in. A copy of one is in none. */
function injectBinding(prototype: object): void {
  if (BINDING in prototype) return
  Object.defineProperty(prototype, BINDING, {
    set(methods: unknown) {
      // A testing module may put a mock here.
      if (methods instanceof Methods) methods.bind(this)
    },
  })
  Inject(Methods)(prototype, BINDING)
  Optional()(prototype, BINDING)
}

/** Routes, guards and the like keep their metadata on the function, and some go by its name. */
function standInFor(original: object, replacement: object): void {
  for (const field of ['name', 'length']) {
    Object.defineProperty(replacement, field, { value: Reflect.get(original, field) })
  }
  for (const key of Reflect.getOwnMetadataKeys(original)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, original), replacement)
  }
  Object.assign(replacement, original)
}

/**
 * Caches an async method's results by its arguments, in the cache of `StaleboundModule`. On an instance that no such
 * application provides, as in a unit test, the method simply runs.
 */
export function Cached<Self, Args extends unknown[], Value>(
  options: CachedOptions<Self, Args, Value>,
): (prototype: Self, property: string, descriptor: { value?: (...args: Args) => Promise<Value> }) => void
export function Cached(options: CachedOptions) {
  return (prototype: object, property: string, descriptor: PropertyDescriptor) => {
    const original = descriptor?.value
    if (typeof prototype !== 'object' || typeof property !== 'string' || typeof original !== 'function') {
      throw new OptionError(
        '@Cached goes on a named method that is not static, and needs experimentalDecorators.',
      )
    }
    const owner = `@Cached ${prototype.constructor.name}.${property}`
    checkOptions(owner, options)
    const parameterTypes = Reflect.getOwnMetadata('design:paramtypes', prototype, property) ?? []
    const declaration: Declaration = { property, options, original, parameterTypes }
    declare(prototype, declaration)
    injectBinding(prototype)

    let hasWarned = false
    descriptor.value = function (this: object, ...args: unknown[]) {
      try {
        const methods = Methods.of(this)
        if (methods !== undefined) return methods.call(this, declaration, args)
        if (!hasWarned && process.env.NODE_ENV !== 'test') {
          hasWarned = true
          new Logger('Stalebound').warn(
            `${owner} ran uncached. Import StaleboundModule.forRoot(), and let Nest make the instance.`,
          )
        }
        return original.apply(this, args)
      } catch (error) {
        return Promise.reject(error)
      }
    }
    standInFor(original, descriptor.value)
  }
}
