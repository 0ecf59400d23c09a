import type { Soon } from '../../backends/backend.js'
import type { TableKey } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import { nextOrder } from '../order.js'
import type { Snapshot } from '../snapshot.js'
import type { Transaction } from '../write/transaction.js'

/** Two datings of one load differ by up to a round trip. */
export const DATING_ERROR_MS = 8

/** What a caller asks of an answer. */
export interface Terms {
  readonly budgetMs: number
  /** How far past its bound a value may be if the load fails. At 0 the caller then wants the error. */
  readonly graceMs: number
}

export type AnswerSource = 'memory' | 'redis' | 'load'

type Dater = Pick<Clock, 'skippedMs'>

/** A running loader, as the reads inside it see it. */
export interface Parent {
  readonly owner: string
  readonly depth: number
  /** Its reads that have not been answered. */
  readonly reads: Set<Request>
}

/** One read of one key that the hit path could not answer, and what is known about it so far. */
export class Request {
  readonly order = nextOrder()
  private readonly skippedMs: number
  /** The loader that it is inside. */
  parent: Parent | undefined = undefined
  /** Whether it feeds that loader's value. What it gets may then be stored in Redis, so no near copy will do. */
  isTracked = false
  transaction: Transaction | undefined = undefined
  /** Whether only a load that starts after it will do. */
  wantsNewLoad = false
  /** Whether its load is for it alone, and is not cached. */
  isAlone = false
  /** For a refresh: the value that it is to replace. */
  replaces: Snapshot | undefined = undefined
  /** Whether it is a refresh that must reach the source even without a lease, since stale values are being served. */
  isRetry = false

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
  /** The read whose flight it last joined. */
  leader: Request | undefined = undefined
  /** The load that it leads. */
  load: Parent | undefined = undefined
  /** A valid value that was too old for it. */
  previous: Snapshot | undefined = undefined
  /** The tags that other calls gave the key, which its load keeps. */
  moreTags: Set<string> | undefined = undefined

  /** Where its answer came from. These four are set when it is answered. */
  source: AnswerSource = 'load'
  snapshot: Snapshot | undefined = undefined
  isStale = false
  /** Settles when a loaded snapshot's window and keeping are final. */
  committed: Soon<unknown> = undefined

  constructor(
    readonly arg: unknown,
    readonly key: TableKey,
    public terms: Terms,
    readonly startedAt: number,
    private readonly clock: Clock,
  ) {
    this.skippedMs = clock.skippedMs ?? 0
  }

  /** Its start, for comparing with stored values. */
  get asOf(): number {
    return this.startFor(this.clock)
  }

  /**
   * Its start, for comparing with what a load or the clock has dated. If the wall clock was stepped forward
   * between the two, the value would otherwise seem younger by that much.
   */
  startFor({ skippedMs = 0 }: Dater): number {
    return this.startedAt + Math.max(0, skippedMs - this.skippedMs)
  }

  get mayFallBack(): boolean {
    return this.terms.graceMs > 0 && !this.replaces && !this.wantsNewLoad
  }

  /** Whether a load that started at `since` is recent enough. */
  allows(since: number): boolean {
    return !this.wantsNewLoad && this.asOf - since < this.terms.budgetMs
  }

  /** When the value is past its bound, on these terms. */
  boundOf({ since, boundUntil }: Snapshot): number {
    return Math.min(since + this.terms.budgetMs, boundUntil)
  }

  /** Whether a cached value will do. One that it waited for need only be within its bound, like any joined load. */
  acceptsCached(snapshot: Snapshot, now: number, id = 0): boolean {
    const { replaces } = this
    const usableUntil =
      id >= this.awaitedLease && !snapshot.isStale ? snapshot.endsAt : snapshot.expiryBy(now)
    if (this.asOf >= Math.min(usableUntil, this.boundOf(snapshot))) return false
    return !replaces || (snapshot.since > replaces.since + DATING_ERROR_MS && !snapshot.isDueForRefresh(now))
  }

  /** Whether the result of a load that began before this read will do. */
  acceptsLoaded(snapshot: Snapshot, load: Dater): boolean {
    const graceMs = snapshot.isStale ? this.terms.graceMs : 0
    return this.startFor(load) < Math.min(this.boundOf(snapshot) + graceMs, snapshot.endsAt)
  }

  acceptsAsFallback(snapshot: Snapshot): boolean {
    return (
      this.asOf < Math.min(this.boundOf(snapshot) + this.terms.graceMs, snapshot.endsAt, snapshot.usefulUntil)
    )
  }

  addTags(tags: Iterable<string> = []): void {
    for (const tag of tags) {
      this.moreTags ??= new Set()
      this.moreTags.add(tag)
    }
  }
}
