import { Logger } from '@nestjs/common'
import {
  type Cache,
  type CacheOptions,
  createCache,
  memoryStore,
  OptionError,
  type Store,
} from '../../index.js'
import { describe } from '../../options.js'
import { checkStore } from '../../store.js'
import { Methods } from './methods.js'

/** The options of `StaleboundModule`: those of `createCache`, except `singleton`. */
export interface StaleboundOptions extends Omit<CacheOptions, 'store' | 'singleton'> {
  /** A function's store is opened for each application, and closed with it. Default: `memoryStore`. */
  store?: Store | (() => Store) | undefined
}

/** The ways to drop what a `@Cached` method has cached. `StaleboundService.of` gives one. */
export interface CachedMethod<Fn> {
  /** Never set. Arguments are inferred through it, since TypeScript cannot resolve `Parameters<this['name']>`. */
  readonly signature?: Fn
  /** Drops the result for these arguments, in the instance's `scope`. */
  invalidate<Args extends unknown[]>(this: Taking<Args>, ...args: NoInfer<Args>): Promise<void>
  /** Fences that result, runs `change` on the source, drops the result, and returns what `change` did. */
  write<Args extends unknown[], Result>(
    this: Taking<Args>,
    args: NoInfer<Args>,
    change: () => Result | PromiseLike<Result>,
  ): Promise<Result>
  /** Drops all of the method's results, in every scope. */
  clear(): Promise<void>
}

interface Taking<Args extends unknown[]> {
  readonly signature?: (...args: Args) => unknown
}

/** An application's cache and store. Inject it, or in a unit test pass `new StaleboundService()`. */
export class StaleboundService {
  /** For tags, transactions, `wrap` and resources. */
  readonly cache: Cache
  /** For sessions, limits and locks. */
  readonly store: Store
  /** @internal */
  readonly methods: Methods
  private readonly ownsStore: boolean

  constructor(options: StaleboundOptions = {}) {
    const { store = memoryStore, ...rest } = checkOptions(options)
    this.ownsStore = typeof store === 'function'
    this.store = checkStore('StaleboundModule: store', typeof store === 'function' ? store() : store)
    this.cache = createCache({ ...rest, store: this.store })
    this.methods = new Methods(this.cache, this.store.kind === 'redis')
    const logger = new Logger('Stalebound')
    this.cache.on('warning', ({ message }) => logger.warn(message))
  }

  /** Reaches the entries of one of an instance's `@Cached` methods, as in `of(this, 'findOne').invalidate(id)`. */
  of<Property extends string, Self extends Record<Property, (...args: never) => Promise<unknown>>>(
    instance: Self,
    property: Property,
  ): CachedMethod<Self[Property]> {
    const method = this.methods.methodsOf(instance ?? {}).get(property)
    if (method === undefined) {
      throw new OptionError(
        `StaleboundService.of: expected an instance with a @Cached method called ${describe(property)}.`,
      )
    }
    const { resource } = method
    return {
      invalidate: async (...args) => await resource.invalidate(method.callOf(instance, args)),
      async write(args, change) {
        if (Array.isArray(args)) return await resource.write(method.callOf(instance, args), change)
        throw new OptionError(
          `${method.name}: write takes the array of the arguments, as in write([id], change).`,
        )
      },
      clear: () => resource.clear(),
    }
  }

  /** Pings the store, and answers as an indicator of @nestjs/terminus does. */
  async checkHealth(
    key = 'stalebound',
  ): Promise<Record<string, { status: 'up' | 'down'; message?: string }>> {
    try {
      await this.store.ping()
      return { [key]: { status: 'up' } }
    } catch (error) {
      return { [key]: { status: 'down', message: (error as Error).message } }
    }
  }

  /** Nest calls this last, once the server has stopped taking requests. */
  async onApplicationShutdown(): Promise<void> {
    this.methods.isClosed = true
    await this.cache.close()
    if (this.ownsStore) await this.store.close()
  }
}

export function checkOptions(options: StaleboundOptions): StaleboundOptions {
  if (typeof options === 'object' && options !== null && !('singleton' in options)) return options
  throw new OptionError('StaleboundModule: expected options such as { store, namespace }, without singleton.')
}
