import type { Duration } from '../time/duration.js'
import type { CacheEvent, CacheEventOf } from './events.js'
import type { BatchResourceOptions, Key, MemoizeOptions, ResourceOptions, WrapOptions } from './options.js'
import type {
  Frozen,
  LoadContext,
  LoadWrapper,
  Memoized,
  Resource,
  ResourceStats,
  Served,
  TagHistory,
} from './types.js'

type Tolerance<HasPolicy> = HasPolicy extends true ? unknown : { maxStaleness: Duration }

/** A set of resources on one store. `createCache` makes one. */
export interface Cache<HasPolicy extends boolean = false> {
  /** Declares a resource whose key and value types follow from `loadMany`. */
  resource<Arg, Value, Freeze extends boolean = true, Copy extends boolean = false>(
    name: string,
    options: BatchResourceOptions<Arg, Value, Freeze, Copy> & Tolerance<HasPolicy>,
  ): Resource<Arg, Served<Value | undefined, Freeze, Copy>>
  /** Declares a resource without a loader, which can only be invalidated and peeked. */
  resource<Arg = Key, Value = unknown>(
    name: string,
    options?: Omit<ResourceOptions<Arg, Value>, 'load' | 'loadMany'> & {
      load?: undefined
      loadMany?: undefined
    },
  ): Omit<Resource<Arg, Frozen<Value>>, 'get' | 'getMany' | 'getEntry' | 'refresh' | 'set' | 'writeThrough'>
  /** Declares a resource. Its key and value types follow from `load`. Each name can be used once. */
  resource<Arg = Key, Value = unknown, Freeze extends boolean = true, Copy extends boolean = false>(
    name: string,
    options: ResourceOptions<Arg, Value, Freeze, Copy> & { load: unknown } & Tolerance<HasPolicy>,
  ): Resource<Arg, Served<Value, Freeze, Copy>>
  /** The value of `load`, cached under `key`, which may be any plain data. It needs no declaration. */
  wrap<Value, Copy extends boolean = false>(
    key: NonNullable<unknown>,
    load: (context: LoadContext) => Value | PromiseLike<Value>,
    options: WrapOptions<Value, Copy>,
  ): Promise<Served<Value, true, Copy>>
  /** Drops the entry that `wrap` keeps under this key. */
  invalidate(key: NonNullable<unknown>): Promise<void>
  /** Caches a function's results by all of its arguments. */
  memoize<
    Args extends readonly unknown[],
    Value,
    Freeze extends boolean = true,
    Copy extends boolean = false,
  >(
    name: string,
    fn: (...args: Args) => Value | PromiseLike<Value>,
    ...options: HasPolicy extends true
      ? [options?: MemoizeOptions<NoInfer<Args>, NoInfer<Value>, Freeze, Copy>]
      : [options: MemoizeOptions<NoInfer<Args>, NoInfer<Value>, Freeze, Copy> & { maxStaleness: Duration }]
  ): Memoized<Args, Served<Value, Freeze, Copy>>
  /**
   * Runs `work`, which is a database transaction from its start to its commit. What it writes or invalidates stays
   * uncached until it settles, and nothing that it loads or sets is cached.
   */
  transaction<Result>(work: () => Result | PromiseLike<Result>): Promise<Result>
  /** Drops every entry that carries the tag, in all resources. */
  invalidateTag(tag: string): Promise<void>
  /** The store's own time in milliseconds, which all instances share. Take it before work that `tagHistory` will judge. */
  storeTime(): Promise<number>
  /** When each tag was last invalidated. Work is unaffected if its `storeTime` is later than both of a tag's times. */
  tagHistory(tags: readonly string[]): Promise<TagHistory[]>
  /** Listens for one type of event, until the returned function is called. */
  on<Type extends CacheEvent['type']>(
    type: Type,
    listener: (event: CacheEventOf<Type>) => unknown,
  ): () => void
  /** Runs `wrapper` around every load, as for a tracing span, until the returned function is called. */
  wrapLoads(wrapper: LoadWrapper): () => void
  /** Each resource's counts, by name. */
  stats(): Record<string, ResourceStats>
  /** Finishes pending writes to Redis and frees the entries in process. The store stays open. */
  close(): Promise<void>
}
