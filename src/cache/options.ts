import type { CacheStore } from '../backends/backend.js'
import type { Follow } from '../follow/feed.js'
import type { Clock } from '../time/clock.js'
import type { Duration } from '../time/duration.js'
import type { ClassOption } from '../values/classes.js'
import type { Policy } from './settings/policy.js'
import type { LoadContext, ReadOptions } from './types.js'

/** The usual type of a key. `42`, `42n` and `'42'` are one key. Any other plain data can be a key too. */
export type Key = string | number | bigint

/** The options that a resource takes from its cache, unless it gives its own. */
export interface InheritedOptions {
  /** How long a near copy may outlive another instance's invalidation, at worst. Default: `'1s'`. */
  maxInvalidationLag?: Duration | undefined
  /** How long after an invalidation its change may still be committed. `'0s'` turns it off. Default: `'3s'`. */
  commitWindow?: Duration | undefined
  /** The classes whose instances come back as instances. A resource's add to its cache's. */
  classes?: readonly ClassOption[] | undefined
  /** With `false`, reads go to the source. Invalidations still go out. Default: true. */
  enabled?: boolean | undefined
  /** With `'report'`, a write whose change succeeded resolves even if Redis is away. Default: `'reject'`. */
  onInvalidationError?: 'reject' | 'report' | undefined
}

/** The options of `createCache`. */
export interface CacheOptions extends InheritedOptions {
  /** Where entries live. Default: `memoryStore()`. */
  store?: CacheStore | undefined
  /** Keeps this application's entries apart from others' in the store. Required on Redis. */
  namespace?: string | undefined
  /** Whether to keep in-process copies of Redis entries. Default: true. */
  near?: boolean | undefined
  /** Gives one cache per process by this name, however often its module is evaluated or bundled. */
  singleton?: string | undefined
  /** Whether bounded entries outlive a restart or failover of Redis, which can undo invalidations. Default: `'drop'`. */
  afterFailover?: 'drop' | 'keep' | undefined
  /** Resource options by name, from `loadPolicy` in `stalebound/config`. */
  policy?: Policy | undefined
  /** The source of time. Default: the real one. */
  clock?: Clock | undefined
  /** Returns a number from 0 up to 1, for jitter and sampling. Default: `Math.random`. */
  random?: (() => number) | undefined
  /** Is handed all background work, so that a serverless host does not freeze it half done. */
  waitUntil?: ((work: Promise<unknown>) => void) | undefined
}

/** A TTL that grows while a key is busy, up to the budget. */
export interface HeatTtl {
  strategy: 'heat'
  /** The TTL of a key that nobody reads again. */
  base: Duration
  /** What each recent hit adds. Hits fade with `base` as their time constant. */
  perHit: Duration
}

/** A TTL for each key, learned from how often it changes and is read, up to the budget. */
export interface LearnedTtl<Value = unknown> {
  strategy: 'learned'
  /** The share of reads that may be out of date. Default: `'1%'`. */
  targetStaleRatio?: `${number}%` | undefined
  /** A first guess at the time between one key's changes. */
  changesEvery?: Duration | undefined
  /** Picks what counts as a change, for values with a field that differs on every load. Default: all of it. */
  fingerprint?: ((value: Value) => unknown) | undefined
}

/** Turns class instances into plain data for Redis, and back. */
export interface Codec<Value> {
  encode(value: Value): unknown
  // biome-ignore lint/suspicious/noExplicitAny: it is whatever `encode` returned, as for JSON.parse
  decode(encoded: any): Value
}

/** The options of `cache.resource`. */
export interface ResourceOptions<Arg, Value, Freeze extends boolean = true, Copy extends boolean = false>
  extends InheritedOptions {
  /** How old an answer may be, counted from the start of its load. Required, unless the policy gives it. */
  maxStaleness?: Duration
  /** Reads the source. Every result is cached, `undefined` and `null` too; errors never are. */
  load?: (key: Arg, context: LoadContext) => Value | PromiseLike<Value>
  /**
   * Loads all the misses of one `getMany`, or without `load`, those of all callers in one turn. A key that the
   * Map omits is cached as `undefined`.
   */
  loadMany?: (
    keys: Arg[],
    context: LoadContext,
  ) => NoInfer<LoadedMany<Arg, Value> | PromiseLike<LoadedMany<Arg, Value>>>
  /** The most keys in one call of `loadMany`. Default: 1,000 without `load`, and no cap with it. */
  maxBatchSize?: number | undefined
  /** Whether different callers share calls of `loadMany`. Default: true, unless there is a `load` or a `key`. */
  batch?: boolean | undefined
  /** Turns the argument of `load` into a string. Without it, the argument must be plain data. */
  key?: (key: Arg) => string
  /** How far the source trails the truth, as a replica does. It comes off the budget. */
  lag?: Duration | undefined
  /** `'strong'` serves no stale read as long as every change goes through `write`. Default: `'bounded'`. */
  consistency?: 'bounded' | 'strong' | undefined
  /** A TTL shorter than the budget: fixed, from a strategy, or computed from the value. Default: the budget. */
  ttl?:
    | Duration
    | ((value: NoInfer<Value>, key: NoInfer<Arg>) => Duration | 0)
    | HeatTtl
    | LearnedTtl<NoInfer<Value>>
    | undefined
  /** How expiries are spread. It only ever shortens a TTL. Default: `'level'`, which acts only in a burst. */
  jitter?: 'level' | 'off' | `${number}%` | undefined
  /** Whether a read shortly before the expiry reloads in the background. Default: true. */
  refreshAhead?: boolean | undefined
  /** How far past the budget a value may be served while loads fail. Default: not at all. */
  staleIfError?: Duration | undefined
  /** The names under which `cache.invalidateTag` drops this entry. */
  tags?: (key: NoInfer<Arg>, value: NoInfer<Value>) => readonly string[]
  /** The rows or tables that `load` reads. While their feed proves them unchanged, an entry stays. */
  follows?: Follows<NoInfer<Arg>, NoInfer<Value>> | undefined
  /** The longest that a proof keeps an entry. Default: `'10m'`, or the budget if that is longer. */
  keepFor?: Duration | undefined
  /** The share of hits to compare with the source, in the background. Default: none, or with `follows`, a few. */
  verify?: `${number}%` | undefined
  /** Change it with the shape of the value: on Redis, versions keep separate values and share invalidations. */
  version?: string | number | undefined
  /** Lets class instances through Redis. Not used in process. */
  codec?: Codec<NoInfer<Value>>
  /** The most entries kept in process. Default: 100,000, unless `maxBytes` is given. */
  maxEntries?: number | undefined
  /** The most bytes kept in process, as counted by `sizeOf`. */
  maxBytes?: number | undefined
  /** An entry's size in bytes. Goes with `maxBytes`. */
  sizeOf?: (value: NoInfer<Value>, key: NoInfer<Arg>) => number
  /** How long a load may take, and how long callers wait for one to start. Default: `'30s'`. */
  loadTimeout?: Duration | undefined
  /** The most calls of `load` and `loadMany` at once in this process; others queue. Default: no cap. */
  maxConcurrentLoads?: number | undefined
  /** Whether the cache keeps a deep-frozen copy of plain objects and arrays. Default: true. */
  freeze?: Freeze
  /** Whether each read gets its own mutable copy. Default: false. */
  copy?: Copy
}

type Follows<Key, Value> = Follow<Key, Value> | readonly Follow<Key, Value>[]

type LoadedMany<Arg, Value> = ReadonlyMap<Arg | Key, Value>

/** The options of `cache.resource` for one that has only `loadMany`. */
export interface BatchResourceOptions<Arg, Value, Freeze extends boolean = true, Copy extends boolean = false>
  extends Omit<ResourceOptions<Arg, NoInfer<Value> | undefined, Freeze, Copy>, 'load' | 'loadMany'> {
  load?: undefined
  /** Loads the misses of all callers in one turn. A key that the Map omits is cached as `undefined`. */
  loadMany: (
    keys: Arg[],
    context: LoadContext,
  ) => ReadonlyMap<unknown, Value> | PromiseLike<ReadonlyMap<unknown, Value>>
}

/** The options of `cache.memoize`. Its key is the array of the function's arguments. */
export type MemoizeOptions<Args, Value, Freeze extends boolean = true, Copy extends boolean = false> = Omit<
  ResourceOptions<Args, Value, Freeze, Copy>,
  'load' | 'loadMany' | 'maxBatchSize' | 'batch'
>

/** The options of `cache.wrap`. Each call applies its own. */
export interface WrapOptions<Value, Copy extends boolean = false>
  extends Omit<ReadOptions, 'maxStaleness'>,
    Pick<
      ResourceOptions<unknown, Value, true, Copy>,
      'lag' | 'jitter' | 'refreshAhead' | 'staleIfError' | 'loadTimeout' | 'copy' | 'keepFor' | 'verify'
    > {
  /** How old an answer may be, counted from the start of its load. */
  maxStaleness: Duration
  /** The names under which `cache.invalidateTag` drops this entry. */
  tags?: readonly string[] | undefined
  /** A TTL shorter than the budget: fixed, or computed from the value. */
  ttl?: Duration | ((value: NoInfer<Value>) => Duration | 0) | undefined
  /** The rows or tables that the function reads. While their feed proves them unchanged, the entry stays. */
  // biome-ignore lint/suspicious/noExplicitAny: the key of `wrap` is any plain data
  follows?: Follows<any, NoInfer<Value>> | undefined
}
