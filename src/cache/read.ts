import { AsyncResource } from 'node:async_hooks'
import type { TableKey } from '../memory/table.js'
import type { Clock } from '../time/clock.js'
import type { LoadBatch } from './load-batch.js'
import { nextOrder } from './order.js'
import type { Snapshot } from './snapshot.js'
import type { Entry } from './types.js'

/** What a caller asks of an answer. */
export interface Terms {
  readonly budgetMs: number
  /** The greatest age it takes if the load fails, or 0 if it then wants the error. */
  readonly fallbackAgeMs: number
  /** Whether it feeds another resource's load. What it gets may be stored in Redis, so no near copy will do. */
  readonly isNested: boolean
  /** Whether it resolves to an `Answer` and not to the bare value. */
  readonly wantsAnswer: boolean
}

export interface Answer {
  readonly snapshot: Snapshot
  readonly source: Entry<unknown>['source']
  readonly isStale: boolean
}

/** One caller's request for one key, when the hit path could not answer it. */
export class Read {
  readonly order = nextOrder()
  /** The caller's async context. A reply from Redis arrives in that of whoever began the batch. */
  readonly scope = new AsyncResource('stalebound')
  readonly promise: Promise<unknown>
  resolve!: (result: unknown) => void
  reject!: (error: unknown) => void
  private readonly skippedMs: number
  isMiss = false
  /** Set once Redis has failed it, so that it does not wait for Redis twice. */
  skipsRedis = false
  /** When the load of a value in Redis that was too old for it was allowed, in server microseconds. */
  refusedGrant = 0
  /** Another read of the same key, which shares this one's place in a plain read of Redis. */
  twin: Read | undefined = undefined

  constructor(
    readonly arg: unknown,
    readonly key: TableKey,
    readonly startedAt: number,
    readonly terms: Terms,
    /** The order of the last tag invalidation before it began. */
    readonly lastTagChange: number,
    readonly batch: LoadBatch | undefined,
    private readonly clock: Clock,
  ) {
    this.skippedMs = clock.skippedMs ?? 0
    this.promise = new Promise((resolve, reject) => {
      this.resolve = resolve
      this.reject = reject
    })
  }

  /**
   * Its start, for comparing with cached values. If the wall clock has since been stepped forward, a value
   * dated by Redis after the step would otherwise seem younger by that much.
   */
  get asOf(): number {
    return this.startedAt + (this.clock.skippedMs ?? 0) - this.skippedMs
  }

  /** Whether a load that started at `since` is recent enough. */
  allows(since: number, asOf = this.asOf): boolean {
    return asOf - since < this.terms.budgetMs
  }
}
