// What a run records. Times are microseconds on the machine's monotonic clock, which all processes share
// and no fault touches. Each event is complete in itself, so one that dies with its process only weakens
// the checks.
import type { Table } from './postgres/terms.js'
import type { ResourceName } from './terms.js'

export const MS = 1000

/** Returns the history's clock. `originSeconds` keeps the numbers short. */
export function historyClock(originSeconds: number): () => number {
  return () => {
    const [seconds, nanos] = process.hrtime()
    return (seconds - originSeconds) * 1e6 + Math.floor(nanos / 1000)
  }
}

/** What the source returns. Its version is the time, so it changes all the time and dates each value. */
export interface Row {
  readonly resource: ResourceName
  readonly key: number
  /** When its load, or the `change` that returned it, started. */
  readonly version: number
  /** When it was last current, if not then: earlier by `context.aged` or `context.read`, or later by a schedule. */
  readonly asOf?: number
  readonly tag?: string
  /** The version of the inner row, where the tag came from one. */
  readonly tagVersion?: number
  /** The id of the `writeThrough` that made it. */
  readonly writtenBy?: string
  /** The id of the `set` that stored it. */
  readonly setBy?: string
  /** The row that its loader got from another resource's `get`. */
  readonly inner?: Row
  /** The id of the transaction in which it was read or made, so that it may be uncommitted. */
  readonly seenIn?: string
}

/** An operation took effect between `start`, read before the call, and `end`, read after it. */
export interface Span {
  readonly start: number
  readonly end: number
}

interface Call extends Span {
  /** The process, which has one cache. */
  readonly by: string
}

export interface Read extends Call {
  readonly kind: 'read'
  readonly resource: ResourceName
  readonly keys: readonly number[]
  readonly rows: readonly (Row | undefined)[]
  readonly hasNearCopies: boolean
  /** The call's own `maxStaleness`. */
  readonly tightMs?: number | undefined
  readonly entry?: { readonly source: string; readonly stale: boolean; readonly ageMs: number }
  /** For a stale entry: whether Redis had lately been away from the process. */
  readonly wasCutOff?: boolean | undefined
  /** The transaction that made the call, and the `resource:key` that it had changed by then. */
  readonly inside?: { readonly id: string; readonly changed: string } | undefined
}

/** An `invalidate`, `invalidateTag`, `clear`, `set` or write that resolved. */
export interface Invalidation extends Call {
  readonly kind: 'invalidation'
  readonly method: string
  /** `resource:key`, `resource` or `#tag`. */
  readonly targets: readonly string[]
  /** Loads that started before this are void: the call's start, or the end of a write's `change`. */
  readonly cutoff: number
  readonly id?: string
  /** For a `set`: when the call returned its promise. */
  readonly calledAt?: number
}

/** The source changed at `end`, for a write or an invalidation that was called at `start`. */
export interface Commit extends Call {
  readonly kind: 'commit'
  readonly targets: readonly string[]
  readonly id: string
  /** Set if the call had resolved by then, so that only the commit window covers the change. */
  readonly resolvedAt?: number
}

/** A read at `start` led to a load of a key that nothing invalidates. Its value had gone to Redis by `end`. */
export interface SharedLoad extends Call {
  readonly kind: 'load'
  readonly key: number
  /** Whether the process lost touch with Redis, or had its clock stepped, between the two. */
  readonly wasCutOff: boolean
  /** Whether it, or its link, was slow enough to lose it the lease. */
  readonly hasStalled: boolean
}

/** A check that only the process can make, since the history is JSON. */
export interface Attestation {
  readonly kind: 'attestation'
  readonly rule: 'context' | 'isolation' | 'memory' | 'value'
  readonly by: string
  readonly problem: string | undefined
  readonly end: number
}

export interface SessionStep extends Span {
  /** `get-retired` uses the id that the last `rotate` replaced. */
  readonly method: 'create' | 'get' | 'update' | 'rotate' | 'destroy' | 'get-retired'
  readonly wasAlive: boolean
  /** The data written or read. */
  readonly data?: number | undefined
}

/** The calls on one session, one after the other, up to the first that failed. */
export interface SessionLife extends Call {
  readonly kind: 'session'
  /** Set if any process may call `destroyAll` for it. */
  readonly owner: string | undefined
  readonly steps: readonly SessionStep[]
}

export interface Logout extends Call {
  readonly kind: 'logout'
  readonly owner: string
}

export interface Consume extends Call {
  readonly kind: 'consume'
  readonly algorithm: 'sliding' | 'fixed' | 'bucket'
  readonly key: number
  readonly allowed: boolean
}

/** A lock that its holder had a right to count on from `from` to `until`. */
export interface Hold extends Call {
  readonly kind: 'hold'
  readonly key: number
  readonly token: number
  readonly from: number
  readonly until: number
}

/** From `end` on, a row of the database may have this version. If that is certain, it has no other. */
export interface Truth {
  readonly kind: 'truth'
  readonly table: Table
  readonly key: number
  readonly version: number
  readonly isCertain: boolean
  readonly end: number
}

/** A read of a resource that follows the database. */
export interface FollowedRead extends Call {
  readonly kind: 'followed-read'
  readonly resource: string
  readonly table: Table
  readonly key: number
  readonly version: number
  readonly ageMs: number
}

/** A load of such a resource began. */
export interface FollowedLoad {
  readonly kind: 'followed-load'
  readonly resource: string
  readonly key: number
  readonly end: number
}

/** A `feed.sync` that resolved. */
export interface Sync extends Call {
  readonly kind: 'sync'
}

export interface Failure extends Call {
  readonly kind: 'failure'
  readonly operation:
    | 'read'
    | 'write'
    | 'strong-write'
    | 'transaction'
    | 'session'
    | 'keyspace'
    | 'limit'
    | 'lock'
    | 'sync'
  readonly code: string
  readonly message?: string | undefined
}

export type Upheaval =
  | 'failover'
  /** The part of a failover in which the replaced primary may still answer. */
  | 'two primaries'
  | 'eviction'
  | 'empty restart'
  | 'snapshot restart'
  | 'migration'
  | 'out of memory'
  | 'clock forward'
  /** Until the server's clock has made up for the step. */
  | 'clock back'

/** A fault that may lose, move or refuse data begins, or is over. */
export interface UpheavalEdge {
  readonly kind: 'upheaval'
  readonly cause: Upheaval
  readonly isOver: boolean
  readonly end: number
}

/** Something that is wrong whatever else happened. */
export interface Mishap {
  readonly kind: 'mishap'
  readonly rule: 'hang' | 'crash' | 'immortal-key' | 'value' | 'mismatch'
  readonly by: string
  readonly detail: string
  readonly end: number
}

export type HistoryEvent =
  | Read
  | Invalidation
  | Commit
  | SharedLoad
  | Attestation
  | SessionLife
  | Logout
  | Consume
  | Hold
  | Truth
  | FollowedRead
  | FollowedLoad
  | Sync
  | Failure
  | UpheavalEdge
  | Mishap
