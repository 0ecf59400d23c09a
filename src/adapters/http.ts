import { OptionError } from '../errors.js'
import type { Duration, Entry } from '../index.js'
import { checkChoice, checkOptionNames, describe } from '../options.js'
import { parseDuration } from '../time/duration.js'

/** The options of `cacheHeaders`. */
export interface CacheHeaderOptions {
  /** `'public'` lets a CDN give the response to other users. Default: `'private'`. */
  scope?: 'private' | 'public' | undefined
  /** The most that a copy may be kept, as invalidation cannot reach it. */
  maxAge?: Duration | undefined
  /** Held back for time in transit, and for the `Age` that a CDN rounds. Default: `'1s'`. */
  margin?: Duration | undefined
  /** What `Cache-Status` calls this cache: a letter, then letters, digits or `._-`. Default: `'stalebound'`. */
  name?: string | undefined
}

/** Response headers, as Express's `set`, Fastify's `headers`, `writeHead` and `new Response` take them. */
export type CacheHeaders = Record<'Cache-Control' | 'Cache-Status', string>

function checkEntry(entry: Entry<unknown>): Entry<unknown> {
  if (entry?.remainingMs >= 0 && typeof entry.stale === 'boolean') return entry
  throw new OptionError('cacheHeaders: expected the awaited result of getEntry, or an array of them.')
}

const wholeSeconds = (ms: number) => Math.max(0, Math.floor(ms / 1000))

/**
 * `Cache-Control` and `Cache-Status` (RFC 9211) for a response made from `getEntry` results, such that no
 * browser or CDN keeps it past the budget of any of them.
 */
export function cacheHeaders(
  entries: Entry<unknown> | readonly Entry<unknown>[],
  options: CacheHeaderOptions = {},
): CacheHeaders {
  checkOptionNames('cacheHeaders', options, ['scope', 'maxAge', 'margin', 'name'])
  const { scope = 'private', maxAge, margin = '1s', name = 'stalebound' } = options
  checkChoice('cacheHeaders: scope', scope, ['private', 'public'])
  if (typeof name !== 'string' || !/^[a-z][\w.-]*$/i.test(name)) {
    throw new OptionError(
      `cacheHeaders: name must be a letter, then letters, digits or ._-, got ${describe(name)}.`,
    )
  }
  const capMs = maxAge === undefined ? Infinity : parseDuration('cacheHeaders: maxAge', maxAge)
  const marginMs = parseDuration('cacheHeaders: margin', margin)
  const parts = [entries].flat().map(checkEntry)

  if (parts.length === 0) return { 'Cache-Control': 'no-store', 'Cache-Status': `${name}; fwd=bypass` }
  if (parts.some(({ stale }) => stale)) {
    return { 'Cache-Control': 'no-store', 'Cache-Status': `${name}; fwd=stale; detail=stale-if-error` }
  }
  const remainingMs = parts.reduce((least, part) => Math.min(least, part.remainingMs), Infinity)
  const cameFrom = (origin: Entry<unknown>['source']) => parts.some(({ source }) => source === origin)
  const outcome = cameFrom('load') ? 'fwd=miss' : `hit; detail=${cameFrom('redis') ? 'redis' : 'memory'}`
  const maxAgeMs = parts.some(({ strong }) => strong) ? 0 : Math.min(remainingMs - marginMs, capMs)
  return {
    // Without must-revalidate, a cache may serve an expired copy when it is offline or is asked to.
    'Cache-Control': `${scope}, max-age=${wholeSeconds(maxAgeMs)}, must-revalidate`,
    'Cache-Status': `${name}; ${outcome}; ttl=${wholeSeconds(remainingMs)}`,
  }
}
