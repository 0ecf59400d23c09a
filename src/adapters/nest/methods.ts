import { type Cache, OptionError } from '../../index.js'
import { type Declaration, declarationsOf } from './declarations.js'
import { Method } from './method.js'

/** A provider, controller, guard or the like. One that is made later has a stand-in as its `instance`. */
export interface Provided {
  readonly instance: object
  readonly isSingleton: boolean
}

/** What a minifier leaves of a class's name, and the random one that Nest's `mixin` gives in each process. */
const UNSTABLE_NAME = /^(.{0,2}|[\da-f]{21})$/

const boundTo = new WeakMap<object, Methods | 'several'>()

/** One application's cached methods. */
export class Methods {
  isClosed = false
  /** The module sets this. Without one there are no providers. */
  provided: () => Provided[] = () => []
  private readonly byPrototype = new Map<object, Map<string, Method>>()
  private readonly byName = new Map<string, Method>()

  /** The application that an instance belongs to. */
  static of(instance: object): Methods | undefined {
    const methods = boundTo.get(instance)
    return methods === 'several' ? undefined : methods
  }

  constructor(
    private readonly cache: Cache<boolean>,
    private readonly isOnRedis: boolean,
  ) {
    cache.on('warning', (event) => {
      const method = event.code === 'UNLISTED_CLASS' && this.byName.get(event.resource ?? '')
      if (method) method.hasUnlistedResults = true
    })
  }

  /** An instance that two applications share is cached by neither, as each would miss the other's invalidations. */
  bind(instance: object): void {
    const other = boundTo.get(instance) ?? this
    const isFree = other === this || (other !== 'several' && other.isClosed)
    boundTo.set(instance, isFree ? this : 'several')
  }

  /** Takes in what factories and `useValue` provide, and makes a wrong declaration fail at the start. */
  bindAll(): void {
    for (const { instance } of this.provided()) {
      for (const method of this.methodsOf(instance).values()) {
        this.checkScope(method, instance)
        this.bind(instance)
      }
    }
  }

  call(self: object, declaration: Declaration, args: unknown[]): unknown {
    const method = this.methodsOf(self).get(declaration.property)
    // Under `super`, the subclass's own declaration does the caching.
    if (method?.declaration !== declaration || this.isClosed) return declaration.original.apply(self, args)
    this.checkScope(method, self)
    return method.call(self, args)
  }

  methodsOf(instance: object): ReadonlyMap<string, Method> {
    const prototype = Object.getPrototypeOf(instance)
    return this.byPrototype.get(prototype) ?? this.declareAll(prototype)
  }

  private declareAll(prototype: object): ReadonlyMap<string, Method> {
    const declarations = declarationsOf(prototype)
    if (declarations.size === 0) return new Map()
    // `Object.create(service)` is of the service's class.
    if (!Object.hasOwn(prototype, 'constructor')) return this.methodsOf(prototype)
    const methods = new Map<string, Method>()
    for (const [property, declaration] of declarations) {
      const method = new Method(this.cache, this.nameOf(prototype, declaration), declaration)
      methods.set(property, method)
      this.byName.set(method.name, method)
    }
    this.byPrototype.set(prototype, methods)
    return methods
  }

  private nameOf({ constructor: { name: className } }: object, { property, options }: Declaration): string {
    const name = options.name ?? `${className}.${property}`
    if (options.name === undefined && this.isOnRedis && UNSTABLE_NAME.test(className)) {
      throw new OptionError(
        `@Cached ${name}: the class's name looks minified or generated, so another build or process may not ` +
          'agree on it. Give @Cached a name, or keep class names in your build.',
      )
    }
    if (!this.byName.has(name)) return name
    throw new OptionError(
      `@Cached ${className}.${property}: another cached method is called ${JSON.stringify(name)} too. ` +
        'Give each @Cached its own name. One that several classes inherit needs none, but their names must differ.',
    )
  }

  private checkScope(method: Method, self: object): void {
    if (method.soleInstance === self || method.declaration.options.scope !== undefined) return
    const prototype = Object.getPrototypeOf(self)
    const all = this.provided().filter(({ instance }) => Object.getPrototypeOf(instance) === prototype)
    if (all.length === 0 || all.some(({ instance, isSingleton }) => instance !== self || !isSingleton)) {
      throw new OptionError(
        `@Cached ${method.name}: its class is request-scoped, transient or provided more than once, so its ` +
          'instances may give different results. Say what they differ by, as in scope: (self) => self.tenantId, ' +
          "or give scope: 'shared' if they do not.",
      )
    }
    method.soleInstance = self
  }
}
