import type { WarningCode } from '../backends/backend.js'
import { type InvalidationError, OptionError } from '../errors.js'
import type { NoProofReason } from '../follow/feed.js'
import { callListener } from '../listeners.js'
import { checkFunction, describe, suggest } from '../options.js'
import type { StoreEvent } from '../redis/events.js'

/** What a cache may have to warn of. */
export type CacheWarningCode =
  WarningCode | 'UNLISTED_CLASS' | 'STRONG_UNCACHED' | 'FOREIGN_DEPENDENCY' | 'NO_PROOF' | 'MISMATCH'

interface AboutKey {
  readonly resource: string
  readonly key: string
}

/** Everything that a cache reports. Each read gives one `hit` or one `miss`. */
export type CacheEvent =
  | (AboutKey & { readonly type: 'hit'; readonly source: 'memory' | 'redis'; readonly ageMs: number })
  | (AboutKey & { readonly type: 'miss' })
  /** The source answered. `background` is true for a refresh that nobody waited for at its start. */
  | (AboutKey & {
      readonly type: 'load'
      readonly value: unknown
      readonly durationMs: number
      readonly background: boolean
      /** @internal For the recorder: how long the value is kept unless it is dropped, and the tags that drop it. */
      readonly keptMs: number
      /** @internal */
      readonly tags: readonly string[] | undefined
    })
  | (AboutKey & {
      readonly type: 'load-error'
      readonly error: unknown
      readonly durationMs: number
      readonly background: boolean
    })
  /** `staleIfError` answered a read whose load had failed. */
  | (AboutKey & { readonly type: 'stale'; readonly ageMs: number })
  | (AboutKey & { readonly type: 'evict' })
  /** This instance invalidated, set or wrote a key. */
  | (AboutKey & { readonly type: 'invalidate' })
  | { readonly type: 'invalidate-tag'; readonly tag: string }
  | { readonly type: 'clear'; readonly resource: string }
  /** What Redis held was corrupt, foreign or of an unknown format, and counted as a miss. */
  | (AboutKey & { readonly type: 'bad-entry' })
  /** A value reached its callers, but was too large to cache. */
  | (AboutKey & { readonly type: 'oversized'; readonly bytes: number; readonly limitBytes: number })
  /** Under `onInvalidationError: 'report'`: a change succeeded, and its invalidation is being retried. */
  | {
      readonly type: 'invalidation-error'
      readonly resource: string | undefined
      readonly error: InvalidationError
    }
  /** A write or a transaction had not settled after ten minutes, so its key is no longer fenced. */
  | (AboutKey & { readonly type: 'fence-expired' })
  /** `verify` found a cached value that differs from the source where the promises allow no difference. */
  | (AboutKey & { readonly type: 'mismatch' })
  /** A feed's proof for the resource has ended for this reason or, without one, has returned. */
  | {
      readonly type: 'feed'
      readonly resource: string
      readonly reason: NoProofReason | undefined
      readonly message: string | undefined
    }
  | {
      readonly type: 'warning'
      readonly code: CacheWarningCode
      readonly message: string
      readonly resource?: string
    }
  | StoreEvent

/** The event of one type. */
export type CacheEventOf<Type extends CacheEvent['type']> = Extract<CacheEvent, { type: Type }>

type Listener = (event: never) => unknown

/** The listeners by type. A type without any is undefined, so `events.hit?.(...)` builds no event for nobody. */
export type Emitters = { [Type in CacheEvent['type']]: ((event: CacheEventOf<Type>) => void) | undefined }

export class Events {
  readonly emit: Emitters = {
    hit: undefined,
    miss: undefined,
    load: undefined,
    'load-error': undefined,
    stale: undefined,
    evict: undefined,
    invalidate: undefined,
    'invalidate-tag': undefined,
    clear: undefined,
    'bad-entry': undefined,
    oversized: undefined,
    'fence-expired': undefined,
    mismatch: undefined,
    feed: undefined,
    'invalidation-error': undefined,
    'store-error': undefined,
    'store-down': undefined,
    'store-up': undefined,
    warning: undefined,
  }
  private readonly listeners = new Map<string, { listener: Listener }[]>()
  private readonly warnedOf = new Set<string>()

  /** Once for each code and resource. With no listener, it is a process warning. */
  warn(code: CacheWarningCode, message: string, resource = '', reason = ''): void {
    const subject = `${code} ${reason} ${resource}`
    if (this.warnedOf.has(subject)) return
    this.warnedOf.add(subject)
    if (this.emit.warning)
      this.emit.warning({ type: 'warning', code, message, ...(resource && { resource }) })
    else process.emitWarning(message, { type: 'StaleboundWarning', code })
  }

  invalidationFailed(error: InvalidationError, resource: string | undefined): void {
    this.emit['invalidation-error']?.({ type: 'invalidation-error', resource, error })
  }

  /** Returns whether anybody was listening. */
  relay(event: StoreEvent): boolean {
    const emit = this.emit[event.type]
    emit?.(event as never)
    return emit !== undefined
  }

  on(type: CacheEvent['type'], listener: Listener): () => void {
    if (!Object.hasOwn(this.emit, type)) {
      const hint = suggest(String(type), Object.keys(this.emit))
      throw new OptionError(`cache.on: unknown event ${describe(type)}. ${hint}`)
    }
    const subscription = { listener: checkFunction('cache.on: the listener', listener) }
    const current = () => this.listeners.get(type) ?? []
    this.replace(type, [...current(), subscription])
    return () =>
      this.replace(
        type,
        current().filter((other) => other !== subscription),
      )
  }

  private replace(type: CacheEvent['type'], subscriptions: { listener: Listener }[]): void {
    this.listeners.set(type, subscriptions)
    const emit = (event: CacheEvent) => {
      for (const { listener } of subscriptions) callListener(listener, event as never)
    }
    this.emit[type] = subscriptions.length > 0 ? emit : undefined
  }
}
