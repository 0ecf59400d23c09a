import type { TableKey } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import { nextOrder } from '../order.js'
import type { Snapshot } from '../snapshot.js'

/** Two datings of one load differ by up to a round trip. */
export const DATING_ERROR_MS = 8

/** What a caller asks of an answer. */
export interface Terms {
  readonly budgetMs: number
  /** The greatest age it takes if the load fails, or 0 if it then wants the error. */
  readonly fallbackAgeMs: number
  /** Whether it feeds another resource's load. What it gets may be stored in Redis, so no near copy will do. */
  readonly isNested: boolean
}

export type AnswerSource = 'memory' | 'redis' | 'load'

/** One read of one key that the hit path could not answer, and what is known about it so far. */
export class Request {
  readonly order = nextOrder()
  private readonly skippedMs: number
  /** Whether it has had to wait for a load. */
  isMiss = false
  /** Set once the backend has failed it, so that it does not wait for the backend twice. */
  isCutOff = false
  /** Whether it has asked for the stored value since it last waited. */
  hasPeeked = false
  /** The id of a stored value that it cannot use. */
  refusedValue = 0
  /** The id of the first lease that it waited for in another cache. */
  awaitedLease = Infinity
  /** Whether it joined a flight that did not answer it. */
  hasFollowed = false
  /** For a refresh: the value that it is to replace. */
  replaces: Snapshot | undefined = undefined

  /** Where its answer came from. These three are set when it is answered. */
  source: AnswerSource = 'load'
  snapshot: Snapshot | undefined = undefined
  isStale = false

  constructor(
    readonly arg: unknown,
    readonly key: TableKey,
    readonly terms: Terms,
    readonly startedAt: number,
    private readonly clock: Clock,
  ) {
    this.skippedMs = clock.skippedMs ?? 0
  }

  /**
   * Its start, for comparing with stored values. If the wall clock has since been stepped forward, a value
   * dated by Redis after the step would otherwise seem younger by that much.
   */
  get asOf(): number {
    return this.startedAt + (this.clock.skippedMs ?? 0) - this.skippedMs
  }

  /** Whether a load that started at `since` is recent enough. */
  allows(since: number): boolean {
    return this.asOf - since < this.terms.budgetMs
  }

  /** Whether a cached value will do. One that it waited for need only be within the budget, like any joined load. */
  acceptsCached(snapshot: Snapshot, now: number, id = 0): boolean {
    const { replaces } = this
    const usableUntil =
      id >= this.awaitedLease && !snapshot.isStale ? snapshot.endsAt : snapshot.expiryBy(now)
    if (this.asOf >= usableUntil || !this.allows(snapshot.since)) return false
    return !replaces || (snapshot.since > replaces.since + DATING_ERROR_MS && !snapshot.isDueForRefresh(now))
  }

  /** Whether the result of a load in this process will do, which may have been old when it was loaded. */
  acceptsLoaded({ since, isStale }: Snapshot): boolean {
    const { budgetMs, fallbackAgeMs } = this.terms
    return this.startedAt - since < (isStale ? Math.max(budgetMs, fallbackAgeMs) : budgetMs)
  }

  acceptsAsFallback({ since, endsAt }: Snapshot): boolean {
    return this.asOf - since < this.terms.fallbackAgeMs && this.asOf < endsAt
  }
}
