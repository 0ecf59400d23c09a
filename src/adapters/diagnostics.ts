import { channel, tracingChannel } from 'node:diagnostics_channel'
import type { Cache, CacheEvent } from '../index.js'
import { checkCache, stopAll } from './observing.js'

/** All but `warning`, since a listener would keep that from being printed. */
const PUBLISHED = {
  hit: true,
  miss: true,
  load: true,
  'load-error': true,
  stale: true,
  evict: true,
  invalidate: true,
  'invalidate-tag': true,
  clear: true,
  'bad-entry': true,
  oversized: true,
  'fence-expired': true,
  mismatch: true,
  feed: true,
  'invalidation-error': true,
  'store-error': true,
  'store-down': true,
  'store-up': true,
} satisfies Record<Exclude<CacheEvent['type'], 'warning'>, true>

/**
 * Publishes the cache's events on the `node:diagnostics_channel` channels `stalebound:TYPE`, and traces loads
 * on the tracing channel `stalebound:load`, until the returned function is called.
 */
export function publishDiagnostics(cache: Cache<boolean>): () => void {
  checkCache('publishDiagnostics', cache)
  const loads = tracingChannel('stalebound:load')
  return stopAll([
    cache.wrapLoads(async (info, load) => await loads.tracePromise(load, { ...info })),
    ...(Object.keys(PUBLISHED) as CacheEvent['type'][]).map((type) => {
      const events = channel(`stalebound:${type}`)
      return cache.on(type, (event) => events.publish(event))
    }),
  ])
}
