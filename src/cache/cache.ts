import { OptionError } from '../errors.js'
import { checkFunction, checkName, describe } from '../options.js'
import { applyPolicy, checkPolicy, type Policy } from './apply-policy.js'
import { Core } from './core.js'
import { checkTag } from './keys.js'
import type { CacheOptions } from './options.js'
import { CachedResource } from './resource.js'
import { type AnyResourceOptions, resolveSettings } from './settings.js'
import { Shared } from './shared.js'
import { statsOf } from './status.js'
import type { Cache } from './types.js'
import { unconfirmed } from './writer.js'

/** Makes a cache whose resources take their options from a policy file. */
export function createCache(options: CacheOptions & { policy: Policy }): Cache<true>
/** Makes a cache: in this process by default, or on Redis with `store` and `namespace`. */
export function createCache(options?: CacheOptions): Cache
export function createCache(options: CacheOptions = {}): Cache<boolean> {
  const shared = new Shared(options)
  const policy = options.policy === undefined ? undefined : checkPolicy(options.policy)

  return {
    resource(name, resourceOptions) {
      shared.checkOpen()
      if (shared.resources.has(checkName("cache.resource: the resource's name", name))) {
        throw new OptionError(
          `Resource ${describe(name)} is already declared on this cache. Reuse that one, or choose another name.`,
        )
      }
      if (typeof resourceOptions !== 'object' || resourceOptions === null) {
        throw new OptionError(`Resource ${describe(name)} needs options: { maxStaleness, load }.`)
      }
      const merged = applyPolicy(policy, name, resourceOptions as object as Record<string, unknown>)
      const core = new Core(shared, resolveSettings(name, merged as object as AnyResourceOptions))
      shared.resources.set(name, core)
      return new CachedResource(core) as never
    },

    async invalidateTag(tag) {
      shared.checkOpen()
      checkTag('invalidateTag', tag)
      for (const { tags } of shared.siblings) tags.invalidate(tag)
      shared.events.emit['invalidate-tag']?.({ type: 'invalidate-tag', tag })
      await shared.namespace?.invalidateTag(tag).catch((error) => {
        throw unconfirmed('invalidateTag', error)
      })
    },

    on(type, listener) {
      const stop = shared.events.on(type, listener)
      shared.namespace?.relayStoreEvents(type)
      return stop
    },

    wrapLoads(wrapper) {
      const own = checkFunction('cache.wrapLoads: the wrapper', wrapper).bind(undefined)
      shared.loadWrappers = [...shared.loadWrappers, own]
      return () => {
        shared.loadWrappers = shared.loadWrappers.filter((other) => other !== own)
      }
    },

    stats: () => Object.fromEntries([...shared.resources].map(([name, core]) => [name, statsOf(core)])),

    async close() {
      shared.isClosed = true
      shared.siblings.delete(shared)
      const finishing = shared.namespace?.close()
      for (const { writer, expiry } of shared.resources.values()) {
        writer.forgetAll()
        expiry.clear()
      }
      shared.tags.clear()
      await finishing
    },
  }
}
