import { performanceDate, steadyNow } from '../../time/clock.js'
import { buildNameIn } from './build.js'
import { Entries, type Hit } from './entries.js'
import { type NextHandlerOptions, resolveSettings } from './options.js'
import { type HandlerContext, Shells } from './shells.js'
import type { Durations } from './tags.js'

const TAGS_HEADER = 'x-next-cache-tags'

/** In seconds. */
interface CacheControl {
  revalidate: number | false
  expire: number | undefined
}

/** A page, a route handler's response, an image or fetched data. Null is a page that was not found. */
type Data = { kind: string; headers?: Record<string, unknown> | undefined; revalidate?: number } | null

interface Cached {
  value: Data
  cacheControl?: CacheControl | undefined
}

interface GetContext {
  kind: string
  isFallback?: boolean | undefined
  revalidate?: number | false | undefined
  tags?: string[] | undefined
  softTags?: string[] | undefined
}

interface SetContext {
  fetchCache?: boolean | undefined
  tags?: string[] | undefined
  cacheControl?: CacheControl | undefined
}

/** What Next.js makes of its `cacheHandler`, once for each request. */
export interface CacheHandler {
  get(key: string, context: GetContext): Promise<(Cached & { lastModified: number }) | null>
  set(key: string, data: Data, context: SetContext): Promise<void>
  revalidateTag(tags: string | string[], durations?: Durations): Promise<void>
  resetRequestCache(): void
}

/** The reads of one key in one request that a `set` may follow. */
interface Reads {
  /** When the first was answered. Any `set` may belong to that one. */
  readonly firstAt: number
  readonly hit: Hit<Cached> | undefined
  count: number
}

/** The class for `cacheHandler` in next.config: pages, route handlers, `fetch`, `unstable_cache` and images. */
export function createCacheHandler(
  options: NextHandlerOptions = {},
): new (
  context?: HandlerContext,
) => CacheHandler {
  const entries = new Entries<Cached>('next', resolveSettings('createCacheHandler', options))
  let build: { name: string; shells: Shells } | undefined
  /** Fetched data outlives a deploy, as in Next's own cache. */
  const entryKey = (key: string, isData: boolean) => (isData ? key : `${build?.name ?? ''}:${key}`)

  return class StaleboundCacheHandler implements CacheHandler {
    private readonly createdAt = steadyNow()
    private readonly reads = new Map<string, Reads>()

    constructor({ serverDistDir, fs }: HandlerContext = {}) {
      if (serverDistDir)
        build ??= { name: buildNameIn(serverDistDir), shells: new Shells({ serverDistDir, fs }) }
    }

    async get(key: string, context: GetContext) {
      const { kind, isFallback, revalidate, tags = [], softTags = [] } = context
      const shell = isFallback ? await build?.shells.find(key, context) : undefined
      if (shell) return { ...shell, lastModified: performanceDate() }
      const isData = kind === 'FETCH'
      const hit = await entries.find(entryKey(key, isData), isData ? [...tags, ...softTags] : undefined)
      // The handler of images lasts as long as the process, and they have no tags to race with.
      if (kind !== 'IMAGE' && (hit === undefined || isDue(hit, revalidate))) this.noteRead(key, hit)
      return hit ? answerOf(hit, revalidate) : null
    }

    set(key: string, data: Data, { fetchCache = false, tags, cacheControl }: SetContext) {
      const header = data?.headers?.[TAGS_HEADER]
      const result = {
        value: { value: data, cacheControl },
        tags: tags ?? (typeof header === 'string' ? header.split(',') : []),
        lifeMs: (cacheControl?.expire ?? Infinity) * 1000,
      }
      const origin = data?.kind === 'IMAGE' ? steadyNow() : this.originOf(key, data)
      return entries.save(entryKey(key, fetchCache), async () => [result, origin])
    }

    revalidateTag(tags: string | string[], durations?: Durations) {
      return entries.revalidate([tags].flat(), durations)
    }

    resetRequestCache(): void {}

    private noteRead(key: string, hit: Hit<Cached> | undefined): void {
      const reads = this.reads.get(key)
      if (reads) reads.count++
      else this.reads.set(key, { firstAt: steadyNow(), hit, count: 1 })
    }

    private originOf(key: string, data: Data): number | Hit<Cached> {
      const reads = this.reads.get(key)
      if (reads === undefined) return this.createdAt
      if (--reads.count === 0) this.reads.delete(key)
      // After a failed render, Next.js stores the old page again, to put off the next try.
      return data && reads.hit?.stored.value.value === data ? reads.hit : reads.firstAt
    }
  }
}

/** Whether Next.js may render again after this hit. It looks at the age a little later. */
function isDue({ stored, ageMs, isStale }: Hit<Cached>, asked: GetContext['revalidate']): boolean {
  const { value, cacheControl } = stored.value
  const revalidate = asked || (cacheControl ?? value)?.revalidate
  return isStale || (revalidate !== false && ageMs / 1000 + 1 > (revalidate ?? 0))
}

/** Next.js can be told that an entry is stale only by making it older than its `revalidate`. */
function answerOf({ stored, ageMs, isStale }: Hit<Cached>, asked: GetContext['revalidate']) {
  const { value, cacheControl } = stored.value
  if (!isStale) return { value, cacheControl, lastModified: performanceDate() - ageMs }
  const revalidate = value?.kind === 'FETCH' ? asked || value.revalidate || 1 : 1
  return {
    value,
    cacheControl: { revalidate, expire: cacheControl?.expire },
    lastModified: performanceDate() - Math.max(ageMs, revalidate * 1000 + 1),
  }
}
