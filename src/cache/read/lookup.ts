import type { Peek, Shelf } from '../../backends/backend.js'
import type { Clock } from '../../time/clock.js'
import type { Following } from '../following.js'
import type { Copies } from '../local/copies.js'
import type { Watch } from '../local/watches.js'
import type { Settings } from '../settings/resource.js'
import type { Snapshot } from '../snapshot.js'
import type { Snapshots } from '../snapshots.js'
import type { Flight } from './flight.js'
import type { AnswerSource, Request } from './request.js'

/** About this many recent reads decide whether a peek is worth its round trip. */
const RECENT_READS = 64

/** A value for `staleIfError`. One that `isUnconfirmed` is a near copy that may have been invalidated unheard. */
export interface Fallback {
  readonly snapshot: Snapshot
  readonly source: AnswerSource
  readonly isUnconfirmed: boolean
}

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
    private readonly following: Following | undefined,
  ) {}

  /** After a pause, a feed is polled first. A transaction does not wait, since it may hold the only connection. */
  wake({ key, startedAt, transaction }: Request): Promise<unknown> | undefined {
    const waking = this.following?.wake(key, startedAt)
    return transaction ? undefined : waking
  }

  local(request: Request): Snapshot | undefined {
    if (request.wantsNewLoad || (request.isTracked && this.shelf)) return undefined
    const now = this.clock.now()
    const copy = this.copies.find(request.key, now)
    return copy && this.isUsable(request, copy, this.settings.hasTagsByCall, now) ? copy : undefined
  }

  /** Whether to peek before claiming. A claim that finds a value leads to a peek as well, one round trip later. */
  shouldPeek(request: Request, running: Flight | undefined): boolean {
    if (this.shelf === undefined || request.isCutOff || request.replaces || request.wantsNewLoad) return false
    if (request.isAlone) return true
    if (running) return !running.provesMiss(this.settings.budgetMs)
    return request.leader !== undefined || this.storedShare > 0.5
  }

  /**
   * Decodes what a peek found, and keeps a copy. The race that the watch guards against: the backend answers
   * with the old value, the key is invalidated, its notice arrives, and only then does this code run.
   */
  stored(request: Request, watch: Watch | undefined, peek: Peek): Snapshot | undefined {
    const { arg, key } = request
    if (peek.kind === 'found') {
      const now = this.clock.now()
      const snapshot = this.snapshots.adopt(arg, key, peek, now)
      // An earlier deploy may have stored it with fewer tags.
      const checksTags = this.settings.tags !== undefined || this.following !== undefined
      if (snapshot && this.isUsable(request, snapshot, checksTags, now, peek.id)) {
        if (watch?.isInvalidated === false) this.copies.keep(key, snapshot, peek.trust, request.order, now)
        if (!request.isMiss) this.storedShare += (1 - this.storedShare) / RECENT_READS
        return snapshot
      }
    }
    request.hasPeeked = true
    if (peek.kind === 'unavailable') request.isCutOff = true
    else request.refusedValue = peek.id
    return undefined
  }

  /** What `resource.peek` gives. */
  async cached(request: Request): Promise<[Snapshot, AnswerSource] | undefined> {
    const waking = this.wake(request)
    if (waking) await waking
    const copy = this.local(request)
    if (copy || request.wantsNewLoad || this.shelf === undefined) return copy && [copy, 'memory']
    const stored = this.stored(request, undefined, await this.shelf.peek(request.key))
    return stored && [stored, 'redis']
  }

  noteMiss(): void {
    this.storedShare -= this.storedShare / RECENT_READS
  }

  /** The backend is asked again, since what it had before the load may have been invalidated since. */
  async fallback(request: Request): Promise<Fallback | undefined> {
    const { arg, key } = request
    const peek = request.isCutOff ? undefined : await this.shelf?.peek(key)
    const now = this.clock.now()
    if (peek?.kind === 'missing') return undefined
    const isStored = peek?.kind === 'found'
    const confirmed = isStored ? this.snapshots.adopt(arg, key, peek, now) : this.copies.find(key, now)
    const snapshot = isStored ? confirmed : (confirmed ?? this.copies.find(key, now, Infinity))
    if (!snapshot || !request.acceptsAsFallback(snapshot) || !this.isFor(request, snapshot, true))
      return undefined
    const isUnconfirmed = !confirmed || (request.isTracked && !isStored && this.shelf !== undefined)
    return { snapshot, source: isStored ? 'redis' : 'memory', isUnconfirmed }
  }

  /** What `context.previous` gives. */
  previous({ key, replaces, previous, transaction, order }: Request): unknown {
    const { copies } = this
    const held = replaces ?? previous ?? copies.find(key, this.clock.now())
    const isInvalidated = copies.watches.find(key) === undefined || copies.haveChanged(held?.tags, order)
    return held && !isInvalidated && !transaction
      ? this.snapshots.handOut(held.value, held.needsHandOut)
      : undefined
  }

  /** Whether the value has this call's tags. If not, the load that replaces it keeps both sets. */
  hasTagsFor(request: Request, snapshot: Snapshot): boolean {
    if (this.snapshots.hasOwnTags(request.arg, snapshot.value, snapshot.tags)) return true
    if (this.settings.hasTagsByCall) request.addTags(snapshot.tags)
    return false
  }

  private isUsable(
    request: Request,
    snapshot: Snapshot,
    checksTags: boolean,
    now: number,
    id?: number,
  ): boolean {
    if (!this.isFor(request, snapshot, checksTags)) return false
    if (request.acceptsCached(snapshot, now, id)) return true
    request.previous = snapshot
    return false
  }

  private isFor(request: Request, snapshot: Snapshot, checksTags: boolean): boolean {
    if (snapshot.tags && request.transaction?.affects(snapshot.tags)) return false
    return !checksTags || this.hasTagsFor(request, snapshot)
  }
}
