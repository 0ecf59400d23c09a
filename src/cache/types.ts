import type { NoProofReason } from '../follow/feed.js'
import type { Duration } from '../time/duration.js'
import type { KeyEstimates, StaleEstimate } from '../ttl/strategy.js'

type Method = (...args: never[]) => unknown

/** Deeply readonly, as the cache serves plain objects and arrays. Objects with methods stay as they are. */
export type Frozen<T> = T extends readonly unknown[]
  ? { readonly [Index in keyof T]: Frozen<T[Index]> }
  : T extends object
    ? [Extract<T | T[keyof T], Method>] extends [never]
      ? { readonly [Name in keyof T]: Frozen<T[Name]> }
      : T
    : T

/** What a read gives for a loader's result: that type itself with `copy: true` or `freeze: false`. */
export type Served<Value, Freeze extends boolean, Copy extends boolean> = Copy extends true
  ? Value
  : Freeze extends false
    ? Value
    : Frozen<Value>

/** A value, with how old it is and where it came from. */
export interface Entry<Value> {
  value: Value
  /** The time since its load started. */
  ageMs: number
  /** What is left of the budget, or of a life that a `ttl` function or an inner value ended sooner. Never below 0. */
  remainingMs: number
  source: 'memory' | 'redis' | 'load'
  /** Whether `staleIfError` served it, or a part of it, past the budget. */
  stale: boolean
  /** Set for a strong resource, whose values must not be copied to where writes cannot reach them. */
  strong?: true
}

/** What the store knows of one tag, in the times that `cache.storeTime` gives. */
export interface TagHistory {
  /** No earlier than the tag's last invalidation, or -Infinity if there has been none. */
  readonly invalidatedAt: number
  /** Invalidations before this may have been lost. */
  readonly knownSince: number
}

/** One resource's counts, in this process, since it was declared. */
export interface ResourceStats {
  /** Reads answered from memory or Redis. */
  hits: number
  /** Reads that waited for a load. */
  misses: number
  /** Hits as a share of all reads. */
  hitRatio: number
  /** Keys asked of the source, failed loads and refreshes included. */
  loads: number
  loadErrors: number
  /** Loads that began in the background. */
  refreshes: number
  /** Live entries pushed out for room. */
  evictions: number
  /** Reads that `staleIfError` answered. */
  staleServed: number
  /** The greatest age of any answer, at the start of its read. */
  oldestAgeServedMs: number
  /** Entries in process, including expired ones that are not freed yet. */
  entries: number
  /** Their size by `sizeOf`, or 0 without it. */
  bytes: number
  /** With the `learned` strategy: the share of recent reads that were out of date. */
  estimatedStaleRatio: number | undefined
  /** Why that estimate cannot be trusted, or undefined if it can. */
  staleRatioDoubt: string | undefined
  /** Hits that `verify` has compared with the source. */
  verified: number
  /** The share of those that differed from it. Undefined before the first. */
  measuredStaleRatio: number | undefined
  /** Differences that the promises do not allow. */
  mismatches: number
  /** With `follows`: how long ago the feed last proved the data unchanged, or else why it has not. */
  proofAgeMs: number | undefined
  noProofReason: NoProofReason | undefined
}

/** Why a key has its TTL. */
export interface Explanation {
  maxStalenessMs: number
  lagMs: number
  /** `maxStaleness − lag`: no TTL is longer. */
  budgetMs: number
  strategy: 'budget' | 'fixed' | 'function' | 'heat' | 'learned'
  /** What the strategy chose, before jitter. Undefined if that depends on a value which is not in this process. */
  chosenTtlMs: number | undefined
  jitter: 'level' | 'off' | `${number}%`
  /** The entry in this process, if there is one. `shortenedByMs` is what jitter, or a `lag` window, took off. */
  entry: { ttlMs: number; shortenedByMs: number; ageMs: number } | undefined
  /** What `heat` or `learned` believes about the key, if it has seen it. */
  estimates: KeyEstimates | undefined
  /** With `learned`: the resource's stale ratio. */
  staleRatio: StaleEstimate | undefined
  /** All of the above, as sentences. */
  summary: string
}

/** The options of one read. */
export interface ReadOptions {
  /** A tighter bound for this call. It never widens the resource's, and it rules out `staleIfError`. */
  maxStaleness?: Duration | undefined
  /** Ends this caller's wait. The load goes on for the others. */
  signal?: AbortSignal | undefined
  /** With `false`, a loader's value does not depend on what it reads here. Default: true. */
  track?: boolean | undefined
}

/** One kind of cached thing, with its loader and its bound. `cache.resource` declares one. */
export interface Resource<Arg, Value> {
  readonly name: string
  /** The value, from a load that started within the budget. */
  get(key: Arg, options?: ReadOptions): Promise<Value>
  /** The values, in the order of `keys`. All misses go to one call of `loadMany`, if there is one. */
  getMany(keys: readonly Arg[], options?: ReadOptions): Promise<Value[]>
  /** Like `get`, with the value's age and origin. */
  getEntry(key: Arg, options?: ReadOptions): Promise<Entry<Value>>
  /** Like `getEntry`, but gives `undefined` where that would load. */
  peek(key: Arg): Promise<Entry<Value> | undefined>
  /** Loads the value anew, and caches it. Until then, other reads get the one that is cached. */
  refresh(key: Arg): Promise<Value>
  /** Drops the entry. Once this resolves, no read gets a value whose load started before the call. */
  invalidate(key: Arg): Promise<void>
  /** Like `invalidate`, for several keys. */
  invalidateMany(keys: readonly Arg[]): Promise<void>
  /** Drops all of this resource's entries. */
  clear(): Promise<void>
  /** Fences the key, runs `change` on the source, drops the entry (also if it throws), and returns its result. */
  write<Result>(key: Arg, change: () => Result | PromiseLike<Result>): Promise<Result>
  /** Like `write`, for a change that touches several keys. */
  writeMany<Result>(keys: readonly Arg[], change: () => Result | PromiseLike<Result>): Promise<Result>
  /** Like `write`, and caches what `change` returns, unless another write overlapped. */
  writeThrough<Result extends Value>(key: Arg, change: () => Result | PromiseLike<Result>): Promise<Result>
  /** Stores a value that you know to be current. Strong resources refuse it. */
  set(key: Arg, value: Value): Promise<void>
  /** A snapshot of the counts. */
  stats(): ResourceStats
  /** Says why the key has its TTL, from what this process knows. It loads nothing. */
  explain(key: Arg): Explanation
}

/** The second argument of `load` and `loadMany`. */
export interface LoadContext {
  /** Aborts when `loadTimeout` has passed. */
  readonly signal: AbortSignal
  /** Reads another resource within this one's budget, and passes its age, lag, `stale` and tags on to this entry. */
  readonly read: <Arg, Value>(resource: Resource<Arg, Value>, key: NoInfer<Arg>) => Promise<Value>
  /** The expiring value, where it is still held and was not invalidated: for an ETag. */
  readonly previous: unknown
  /** Says that what was loaded was already this old, as by an HTTP `Age` header. */
  readonly aged: (duration: Duration) => void
}

/** A call of `load` or `loadMany`, as `cache.wrapLoads` sees it. */
export interface LoadInfo {
  readonly resource: string
  readonly keyCount: number
  /** True for a refresh that nobody waited for at its start. */
  readonly background: boolean
}

/** Runs around a load. It must call `load` once and return its outcome. */
export type LoadWrapper = (info: LoadInfo, load: () => Promise<unknown>) => Promise<unknown>

/** A function whose results are cached. `cache.memoize` makes one. */
export interface Memoized<Args extends readonly unknown[], Value> {
  (...args: Args): Promise<Value>
  /** Drops the result for these arguments. */
  invalidate(...args: Args): Promise<void>
  /** The resource behind it, whose key is the array of the arguments. */
  readonly resource: Resource<Args, Value>
}
