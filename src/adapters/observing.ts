import { OptionError } from '../errors.js'
import type { Cache } from '../index.js'

export function checkCache(owner: string, cache: Cache<boolean>): void {
  if (typeof cache?.wrapLoads !== 'function') {
    throw new OptionError(`${owner}: the first argument must be a cache from createCache.`)
  }
}

export function stopAll(stops: (() => void)[]): () => void {
  return () => {
    for (const stop of stops) stop()
  }
}
