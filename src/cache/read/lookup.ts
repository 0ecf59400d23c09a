import type { Peek, Shelf } from '../../backends/backend.js'
import type { Clock } from '../../time/clock.js'
import type { Copies } from '../local/copies.js'
import type { Watch } from '../local/watches.js'
import type { Settings } from '../settings/resource.js'
import type { Snapshot } from '../snapshot.js'
import type { Snapshots } from '../snapshots.js'
import type { Flight } from './flight.js'
import type { AnswerSource, Request } from './request.js'

/** About this many recent reads decide whether a peek is worth its round trip. */
const RECENT_READS = 64

/** Finds a cached value that a read can use, in this process or in the backend. */
export class Lookup {
  /** The share of recent reads that the backend had a value for. */
  private storedShare = 1

  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    /** Undefined if the backend stores no values. */
    private readonly shelf: Shelf | undefined,
    private readonly copies: Copies,
    private readonly snapshots: Snapshots,
  ) {}

  local(request: Request): Snapshot | undefined {
    const now = this.clock.now()
    const copy = this.copyFor(request, now)
    return copy && request.acceptsCached(copy, now) ? copy : undefined
  }

  /** Whether to peek before claiming. A claim that finds a value leads to a peek as well, one round trip later. */
  shouldPeek(request: Request, running: Flight | undefined): boolean {
    if (this.shelf === undefined || request.isCutOff || request.replaces) return false
    if (running) return !running.provesMiss(this.settings.budgetMs)
    return request.hasFollowed || this.storedShare > 0.5
  }

  /**
   * Decodes what a peek found, and keeps a copy. The race that the watch guards against: the backend answers
   * with the old value, the key is invalidated, its notice arrives, and only then does this code run.
   */
  stored(request: Request, watch: Watch, peek: Peek): Snapshot | undefined {
    const { arg, key } = request
    if (peek.kind === 'found') {
      const now = this.clock.now()
      const snapshot = this.snapshots.adopt(arg, key, peek, now)
      if (snapshot && request.acceptsCached(snapshot, now, peek.id)) {
        if (!watch.isInvalidated) this.copies.keep(key, snapshot, peek.trust, request.order, now)
        if (!request.isMiss) this.storedShare += (1 - this.storedShare) / RECENT_READS
        return snapshot
      }
    }
    request.hasPeeked = true
    if (peek.kind === 'unavailable') request.isCutOff = true
    else request.refusedValue = peek.id
    return undefined
  }

  noteMiss(): void {
    this.storedShare -= this.storedShare / RECENT_READS
  }

  /** For `staleIfError`. The backend is asked again, since what it had before the load may have been invalidated. */
  async fallback(request: Request): Promise<[Snapshot, AnswerSource] | undefined> {
    const peek = request.isCutOff ? undefined : await this.shelf?.peek(request.key)
    const now = this.clock.now()
    const isLocal = peek === undefined || peek.kind === 'unavailable'
    const snapshot = isLocal
      ? this.copyFor(request, now)
      : peek.kind === 'found' && this.snapshots.adopt(request.arg, request.key, peek, now)
    return snapshot && request.acceptsAsFallback(snapshot)
      ? [snapshot, isLocal ? 'memory' : 'redis']
      : undefined
  }

  private copyFor({ key, terms }: Request, now: number): Snapshot | undefined {
    return terms.isNested && this.shelf ? undefined : this.copies.find(key, now)
  }
}
