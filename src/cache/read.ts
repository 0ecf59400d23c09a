import type { TableKey } from '../memory/table.js'
import type { Clock } from '../time/clock.js'
import type { Caller } from './caller.js'
import { nextOrder } from './order.js'
import type { Shared } from './shared.js'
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
  /** The order of the last tag invalidation before it began. */
  readonly lastTagChange: number
  private readonly clock: Clock
  private readonly skippedMs: number
  isMiss = false
  /** Set once Redis has failed it, so that it does not wait for Redis twice. */
  skipsRedis = false
  /** When the load of a value in Redis that was too old for it was allowed, in server microseconds. */
  refusedGrant = 0
  /** Another read of the same key, which shares this one's place in a plain read of Redis. */
  twin: Read | undefined = undefined

  constructor(
    { clock, tags }: Shared,
    readonly arg: unknown,
    readonly key: TableKey,
    readonly terms: Terms,
    readonly startedAt: number,
    readonly caller: Caller,
    /** Its place among the caller's keys. */
    readonly position = 0,
  ) {
    this.lastTagChange = tags.latest
    this.clock = clock
    this.skippedMs = clock.skippedMs ?? 0
    caller.expect()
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
