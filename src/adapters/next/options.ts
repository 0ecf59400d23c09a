import { type CacheOptions, createCache, type Duration } from '../../index.js'
import { checkOptionNames } from '../../options.js'
import { parseDuration, parseLifetime } from '../../time/duration.js'

const CACHE_OPTION_NAMES = [
  'store',
  'namespace',
  'singleton',
  'near',
  'afterFailover',
  'maxInvalidationLag',
  'commitWindow',
] as const

/** The options of both handlers. All but `keepFor` are those of `createCache`. */
export interface NextHandlerOptions extends Pick<CacheOptions, (typeof CACHE_OPTION_NAMES)[number]> {
  /** The longest that an entry stays in the store, whatever its `expire`. Default: `'1d'`. */
  keepFor?: Duration | undefined
}

export type Settings = ReturnType<typeof resolveSettings>

export function resolveSettings(owner: string, options: NextHandlerOptions) {
  checkOptionNames(owner, options, [...CACHE_OPTION_NAMES, 'keepFor'])
  const { keepFor = '1d', ...shared } = options
  const { commitWindow = '3s', maxInvalidationLag = '1s', near = true } = shared
  // A build may have no way to Redis, and must not prerender from what a running build has stored.
  const isBuilding = process.env.NEXT_PHASE === 'phase-production-build'
  return {
    keepMs: parseLifetime(`${owner}: keepFor`, keepFor),
    windowMs: parseDuration(`${owner}: commitWindow`, commitWindow),
    lagMs: near ? parseLifetime(`${owner}: maxInvalidationLag`, maxInvalidationLag) : 0,
    // With classes of its own, a call joins a singleton without replacing the application's defaults.
    cache: createCache(isBuilding ? {} : { ...shared, classes: [] }),
  }
}
