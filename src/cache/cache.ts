import type { Backend, BackendHost, Notice } from '../backends/backend.js'
import { ClosedError, OptionError } from '../errors.js'
import { warnOf } from '../listeners.js'
import { RecentChanges } from '../memory/recent-changes.js'
import { checkFunction, checkName, describe } from '../options.js'
import type { Duration } from '../time/duration.js'
import { assemble } from './assemble.js'
import { type CacheEvent, type CacheEventOf, Events } from './events.js'
import { checkTag } from './keys.js'
import type { Copies } from './local/copies.js'
import type { CacheOptions, Key, ResourceOptions } from './options.js'
import { nextOrder } from './order.js'
import { resolveCacheSettings } from './settings/cache.js'
import { applyPolicy, type Policy } from './settings/policy.js'
import { type AnyResourceOptions, resolveSettings } from './settings/resource.js'
import type { Frozen, LoadWrapper, Resource, ResourceStats } from './types.js'
import { unconfirmed } from './write/writer.js'

/** A set of resources on one store. `createCache` makes one. */
export interface Cache<HasPolicy extends boolean = false> {
  /** Declares a resource. Its key and value types follow from `load`. Each name can be used once. */
  resource<Arg = Key, Value = unknown, Freeze extends boolean = true>(
    name: string,
    options: ResourceOptions<Arg, Value, Freeze> &
      (HasPolicy extends true ? unknown : { maxStaleness: Duration }) &
      NoInfer<[Arg] extends [Key] ? unknown : { key: unknown }>,
  ): Resource<Arg, Freeze extends false ? Value : Frozen<Value>>
  /** Drops every entry that carries the tag, in all resources. */
  invalidateTag(tag: string): Promise<void>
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

/** Makes a cache whose resources take their options from a policy file. */
export function createCache(options: CacheOptions & { policy: Policy }): Cache<true>
/** Makes a cache: in this process by default, or on Redis with `store` and `namespace`. */
export function createCache(options?: CacheOptions): Cache
export function createCache(options: CacheOptions = {}): Cache<boolean> {
  const settings = resolveCacheSettings(options)
  const { clock, waitUntil } = settings
  const events = new Events()
  const tagChanges = new RecentChanges(clock)
  const wrappers = new Set<LoadWrapper>()
  const declared = new Map<string, { resource: Resource<unknown, unknown>; copies: Copies }>()
  let isClosed = false

  function checkOpen(): void {
    if (isClosed) throw new ClosedError('The cache is closed.')
  }

  function inBackground(work: Promise<unknown>): void {
    try {
      waitUntil?.(work)
    } catch (error) {
      // Some hosts throw when called outside a request. The work goes on all the same.
      warnOf(error)
    }
  }

  function notify(notice: Notice): void {
    if (notice.type === 'tag') tagChanges.record(notice.tag, nextOrder())
    else if (notice.type === 'key') declared.get(notice.resource)?.copies.forget(notice.key)
    else declared.get(notice.resource)?.copies.forgetAll()
  }

  const host: BackendHost = {
    namespace: settings.namespace,
    clock,
    afterFailover: settings.afterFailover,
    keepsCopies: settings.nearLagMs > 0,
    notify,
    inBackground,
    warn: (code, message) => events.warn(code, message),
    relay: (event) => events.relay(event),
  }
  const backend: Backend = settings.store.openBackend(host)

  return {
    resource(name, resourceOptions) {
      checkOpen()
      if (declared.has(checkName("cache.resource: the resource's name", name))) {
        throw new OptionError(
          `Resource ${describe(name)} is already declared on this cache. Reuse that one, or choose another name.`,
        )
      }
      if (typeof resourceOptions !== 'object' || resourceOptions === null) {
        throw new OptionError(`Resource ${describe(name)} needs options: { maxStaleness, load }.`)
      }
      const merged = applyPolicy(settings.policy, name, resourceOptions as object as Record<string, unknown>)
      const own = resolveSettings(name, merged as object as AnyResourceOptions)
      const parts = assemble(own, settings, {
        backend,
        events,
        tagChanges,
        wrappers,
        inBackground,
        checkOpen,
      })
      declared.set(name, parts)
      return parts.resource as never
    },

    async invalidateTag(tag) {
      checkOpen()
      const notice = { type: 'tag', tag: checkTag('invalidateTag', tag) } as const
      notify(notice)
      events.emit['invalidate-tag']?.({ type: 'invalidate-tag', tag })
      const confirming = backend.invalidateTag(tag)
      if (confirming === undefined) return
      try {
        await confirming
      } catch (error) {
        throw unconfirmed('invalidateTag', error)
      } finally {
        // A read that overtook the invalidation may have kept the old value meanwhile.
        notify(notice)
      }
    },

    on: (type, listener) => events.on(type, listener),

    wrapLoads(wrapper) {
      const own = checkFunction('cache.wrapLoads: the wrapper', wrapper).bind(undefined)
      wrappers.add(own)
      return () => void wrappers.delete(own)
    },

    stats: () => Object.fromEntries([...declared].map(([name, { resource }]) => [name, resource.stats()])),

    async close() {
      isClosed = true
      for (const { copies } of declared.values()) copies.close()
      tagChanges.recordAll(nextOrder())
      await backend.close()
    },
  }
}
