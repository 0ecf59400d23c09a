import { OptionError } from '../errors.js'
import { ignore } from '../ignore.js'
import { checkFunction, checkName, describe } from '../options.js'
import { processWide } from '../process-wide.js'
import type { Cache } from './cache-type.js'
import { Engine } from './engine.js'
import { checkKeyList, checkTag } from './keys.js'
import type { CacheOptions } from './options.js'
import type { CachedResource } from './resource.js'
import { scopes } from './scope.js'
import { type CacheSettings, resolveCacheSettings } from './settings/cache.js'
import { applyPolicy, type Policy } from './settings/policy.js'
import { type AnyResourceOptions, type Internals, resolveSettings, WRAPPED } from './settings/resource.js'
import { CodeVersions } from './singleton.js'
import { Wraps } from './wrap.js'
import { Transaction } from './write/transaction.js'
import { unconfirmed } from './write/unconfirmed.js'

/** By name: what gives the cache again, to a module that is evaluated anew. */
const singletons = processWide(
  'singletons',
  () => new Map<string, (options: CacheOptions) => Cache<boolean>>(),
)

/** Makes a cache whose resources take their options from a policy file. */
export function createCache(options: CacheOptions & { policy: Policy }): Cache<true>
/** Makes a cache: in this process by default, or on Redis with `store` and `namespace`. */
export function createCache(options?: CacheOptions): Cache
export function createCache(options: CacheOptions = {}): Cache<boolean> {
  const settings = resolveCacheSettings(options)
  const { singleton, store, namespace, nearLagMs } = settings
  const reopen = singleton === undefined ? undefined : singletons.get(singleton)
  if (reopen) return reopen(options)

  const engine = new Engine(settings)
  const versions = singleton === undefined ? undefined : new CodeVersions()
  const first = open(engine, settings, versions)
  if (singleton === undefined) return first.cache
  singletons.set(singleton, (later) => {
    if (later.namespace !== namespace) {
      throw new OptionError(
        `createCache: the singleton ${describe(singleton)} has the namespace ${describe(namespace)}, not ${describe(later.namespace)}. Give each its own name.`,
      )
    }
    const own = resolveCacheSettings({ ...later, store, near: nearLagMs > 0 })
    // Each bundle has its own classes, and its resources must not get another's.
    return later.classes ? open(engine, own, versions).cache : first.adopt(own)
  })
  return first.cache
}

/** Trailing arguments that are `undefined` are as good as left out. */
function withoutTrailingUndefined(args: unknown): unknown {
  if (!Array.isArray(args) || args.at(-1) !== undefined) return args
  return args.slice(0, args.findLastIndex((arg) => arg !== undefined) + 1)
}

function open(engine: Engine, initial: CacheSettings, versions: CodeVersions | undefined) {
  const { events, wrappers, checkOpen } = engine
  let settings = initial
  let wraps = newWraps()

  function declare(name: string, options: unknown, internals?: Internals): CachedResource {
    checkOpen()
    if (engine.named.has(checkName("cache.resource: the resource's name", name)) && versions === undefined) {
      throw new OptionError(
        `Resource ${describe(name)} is already declared on this cache. Reuse that one, or choose another name. ` +
          'If its module is evaluated again, as in Next.js or Vite, give createCache a singleton name.',
      )
    }
    if (typeof options !== 'object' || options === null || name === WRAPPED) {
      throw new OptionError(
        `Resource ${describe(name)} needs ${name === WRAPPED ? 'another name' : 'options: { maxStaleness, load }'}.`,
      )
    }
    const merged = applyPolicy(settings.policy, name, options as Record<string, unknown>)
    const own = resolveSettings(name, merged as AnyResourceOptions, settings, internals)
    const version =
      versions?.versionOf(name, own.version, [own.loaderOf?.(undefined), own.load, own.loadMany]) ??
      own.version
    return engine.declare({ ...own, version })
  }

  function newWraps(): Wraps {
    const version = versions?.versionOf(WRAPPED, '', []) ?? ''
    const declareWrapped = (options: AnyResourceOptions, internals: Internals) =>
      engine.declare({ ...resolveSettings(WRAPPED, options, settings, internals), version })
    return new Wraps(declareWrapped, versions !== undefined)
  }

  const cache: Cache<boolean> = {
    resource: (name: string, options: unknown = {}) => declare(name, options) as never,

    wrap(key, load, options) {
      try {
        return wraps.wrap(key, load, options as never) as Promise<never>
      } catch (error) {
        return Promise.reject(error)
      }
    },

    invalidate: (key) => wraps.invalidate(key),

    memoize(name: string, fn: (...args: never) => unknown, options: unknown = {}) {
      checkFunction('cache.memoize: the second argument', fn)
      if (typeof options !== 'object' || options === null || 'load' in options || 'loadMany' in options) {
        throw new OptionError(
          `cache.memoize: expected options such as { maxStaleness }, without load or loadMany.`,
        )
      }
      const load = (args: never) => Reflect.apply(fn, undefined, args)
      const resource = declare(
        name,
        { ...options, load },
        { keyPart: withoutTrailingUndefined, loaderOf: () => fn },
      )
      const invalidate = (...args: unknown[]) => resource.invalidate(args)
      return Object.assign((...args: unknown[]) => resource.get(args), { invalidate, resource }) as never
    },

    async transaction(work) {
      checkOpen()
      checkFunction('cache.transaction: the argument', work)
      const outer = scopes.current()
      const transaction = new Transaction(outer?.transaction)
      let result: Awaited<ReturnType<typeof work>>
      try {
        result = await scopes.enter({ load: outer?.load, transaction }, () => work(), undefined)
      } catch (error) {
        // A commit that failed may have gone through all the same. An invalidation that fails too is retried.
        await transaction.end()?.catch(ignore)
        throw error
      } finally {
        scopes.leave()
      }
      await transaction.end()?.catch((cause) => {
        const error = unconfirmed('cache.transaction', cause, result)
        if (!settings.reportsInvalidationErrors) throw error
        events.invalidationFailed(error, undefined)
      })
      return result
    },

    async invalidateTag(tag) {
      checkOpen()
      const confirming = engine.tags.invalidate(
        checkTag('invalidateTag', tag),
        settings.reportsInvalidationErrors,
      )
      events.emit['invalidate-tag']?.({ type: 'invalidate-tag', tag })
      await confirming
    },

    async storeTime() {
      checkOpen()
      return engine.histories.storeTime()
    },

    async tagHistory(tags) {
      checkOpen()
      checkKeyList('tagHistory', tags)
      for (const tag of tags) checkTag('tagHistory', tag)
      return engine.histories.of(tags)
    },

    on: (type, listener) => events.on(type, listener),

    wrapLoads(wrapper) {
      const own = checkFunction('cache.wrapLoads: the wrapper', wrapper).bind(undefined)
      wrappers.add(own)
      return () => void wrappers.delete(own)
    },

    stats: () =>
      Object.fromEntries(
        [...engine.named].flatMap(([name, { latest }]) => (latest ? [[name, latest.stats()]] : [])),
      ),

    close() {
      if (!engine.isClosed && settings.singleton !== undefined) singletons.delete(settings.singleton)
      return engine.close()
    },
  }

  /** Later declarations take their defaults from the latest evaluation. */
  function adopt(later: CacheSettings): Cache<boolean> {
    settings = later
    wraps = newWraps()
    return cache
  }
  return { cache, adopt }
}
