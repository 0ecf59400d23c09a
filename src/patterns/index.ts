export type { PatternKey, PatternOptions } from './arguments.js'
export { LockLostError, LockTimeoutError, UnsupportedError, WrongTypeError } from './errors.js'
export type { ExpireCondition, KeyTtl } from './keyspace/cells.js'
export {
  createKeyspace,
  type ExpiringHash,
  type ExpiringStrings,
  type Keyspace,
  type KeyspaceOptions,
} from './keyspace/keyspace.js'
export type { KeyGetOptions, KeyIncrementOptions, KeySetOptions } from './keyspace/options.js'
export type { Lock } from './locks/lock.js'
export {
  type AcquireOptions,
  createLocks,
  type Locks,
  type LocksOptions,
  type TryWithLockOptions,
  type TryWithLockResult,
} from './locks/locks.js'
export { createExpiringMaps, type ExpiringMap, type ExpiringMapsOptions } from './maps/maps.js'
export { createRateLimiter, type RateLimiter, type RateLimiterOptions } from './rate-limit/limiter.js'
export type { RateLimitAlgorithm, RateLimitResult } from './rate-limit/rule.js'
export { cookieSession, type JsonText } from './sessions/records.js'
export {
  createSessions,
  type SessionOwnerOptions,
  type Sessions,
  type SessionsOptions,
} from './sessions/sessions.js'
