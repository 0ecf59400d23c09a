import { buffer } from 'node:stream/consumers'
import { performanceDate, steadyNow } from '../../time/clock.js'
import { Entries } from './entries.js'
import { noteFill } from './fills.js'
import { type NextHandlerOptions, resolveSettings } from './options.js'
import { type Durations, tagNames } from './tags.js'

/** In seconds. */
interface Life {
  stale: number
  revalidate: number
  expire: number
}

interface UseCacheEntry extends Life {
  value: ReadableStream<Uint8Array>
  tags: string[]
  /** When its function began. */
  timestamp: number
}

interface Cached extends Life {
  bytes: Uint8Array
  /** As Next.js spells them. */
  tags: string[]
}

/** What Next.js takes in `cacheHandlers`. */
export interface UseCacheHandler {
  get(key: string, softTags: string[]): Promise<UseCacheEntry | undefined>
  set(key: string, pendingEntry: Promise<UseCacheEntry>): Promise<void>
  refreshTags(): Promise<void>
  getExpiration(tags: string[]): Promise<number>
  updateTags(tags: string[], durations?: Durations): Promise<void>
}

function streamOf(bytes: Uint8Array): ReadableStream<Uint8Array> {
  return new ReadableStream({
    start(controller) {
      controller.enqueue(bytes)
      controller.close()
    },
  })
}

/** Undefined if the function failed, which Next.js reports itself. */
async function collect(pendingEntry: Promise<UseCacheEntry>) {
  try {
    const { value, timestamp, tags, stale, revalidate, expire } = await pendingEntry
    const beganAt = steadyNow() - (performanceDate() - timestamp)
    noteFill(beganAt, tagNames(tags))
    return { beganAt, cached: { bytes: await buffer(value), tags, stale, revalidate, expire } }
  } catch {
    return undefined
  }
}

/** The object for `cacheHandlers` in next.config, which serves `"use cache"`. */
export function createUseCacheHandler(options: NextHandlerOptions = {}): UseCacheHandler {
  const entries = new Entries<Cached>('next-use-cache', resolveSettings('createUseCacheHandler', options))
  return {
    // Next's key names the build.
    async get(key, softTags) {
      const hit = await entries.find(key, softTags)
      if (hit === undefined) return undefined
      const { bytes, tags, stale, revalidate, expire } = hit.stored.value
      const timestamp = performanceDate() - hit.ageMs - hit.stored.tookMs
      return {
        value: streamOf(bytes),
        tags,
        stale,
        revalidate: hit.isStale ? -1 : revalidate,
        expire,
        timestamp,
      }
    },

    set: (key, pendingEntry) =>
      entries.save(key, async () => {
        const collected = await collect(pendingEntry)
        if (collected === undefined || collected.cached.expire <= 0) return undefined
        const { cached, beganAt } = collected
        return [{ value: cached, tags: cached.tags, lifeMs: cached.expire * 1000 }, beganAt]
      }),

    async refreshTags() {},

    // This has Next.js pass a path's tags to `get`.
    getExpiration: async () => Infinity,

    updateTags: (tags, durations) => entries.revalidate(tags, durations),
  }
}
