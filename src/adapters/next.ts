export { type CacheHandler, createCacheHandler } from './next/cache-handler.js'
export type { NextHandlerOptions } from './next/options.js'
export { createUseCacheHandler, type UseCacheHandler } from './next/use-cache-handler.js'
