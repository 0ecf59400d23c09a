export * from './advise/index.js'
export type * from './backends/backend.js'
export { type MemoryStore, memoryStore } from './backends/memory/store.js'
export { ANY_TAG, clearTag, keyTag } from './backends/tags.js'
export { createCache } from './cache/cache.js'
export type { Cache } from './cache/cache-type.js'
export type { CacheEvent, CacheEventOf, CacheWarningCode } from './cache/events.js'
export type * from './cache/options.js'
export type { Policy } from './cache/settings/policy.js'
export type * from './cache/types.js'
export * from './errors.js'
export {
  type ColumnValue,
  createFeed,
  type Feed,
  type FeedChange,
  type FeedGap,
  type FeedHandle,
  type FeedOptions,
  type FeedReport,
  type FeedStatus,
  type FeedTarget,
  type FeedType,
  type Follow,
  type NoProofReason,
} from './follow/feed.js'
export * from './patterns/index.js'
export type { StoreEvent } from './redis/events.js'
export { type RecordTraceOptions, recordTrace, type TraceRecording } from './simulate/record-trace.js'
export type { RedisStore, Store } from './store.js'
export type { Clock, Timer } from './time/clock.js'
export type { Duration, DurationFields } from './time/duration.js'
export type { KeyEstimates, StaleEstimate } from './ttl/strategy.js'
export type { ClassOption } from './values/classes.js'
