import type { AsyncResource } from 'node:async_hooks'
import { OverBudgetError } from '../errors.js'
import type { TableKey } from '../memory/table.js'
import type { Trust } from '../policy/details.js'
import { formatDuration } from '../time/duration.js'
import type { Core } from './core.js'
import type { Flights } from './flights.js'
import { listOf } from './list.js'
import type { Provenance } from './load.js'
import type { LoadBatch } from './load-batch.js'
import type { Read } from './read.js'
import type { Lease } from './redis/lease.js'
import type { Stored } from './redis/tier.js'
import type { Snapshot } from './snapshot.js'

/**
 * One attempt to get a key's value, shared by the reads that joined it.
 *
 * A read that began before the load did always gets the result. One that began later gets it only if no
 * invalidation came between the two and it is young enough; otherwise that read is sent round again.
 */
export class Flight {
  older: Flight | undefined = undefined
  /** Whether its result must not be cached. */
  isSpoilt = false
  /** Whether it has found nothing cached, so that whoever joins it has missed. */
  isMiss = false
  /** On Redis: our right to store the result. */
  lease: Lease | undefined = undefined
  /** On Redis: whether it loads without a lease because Redis failed. */
  isCutOff = false
  private hasResult = false
  private startedAt = 0
  private loadOrder = 0
  private finished: (() => void) | undefined = undefined

  constructor(
    readonly core: Core,
    private readonly registry: Flights,
    readonly arg: unknown,
    readonly key: TableKey,
    public reads: Read[],
    private readonly batch: LoadBatch | undefined,
    /** For a refresh: the value that it is to replace. */
    readonly replaces: Snapshot | undefined,
    /** The async context of the read that began it, which the loader runs in. Unset if that starts at once. */
    public scope: AsyncResource | undefined,
  ) {
    if (replaces) this.runInBackground()
  }

  get isRefresh(): boolean {
    return this.replaces !== undefined
  }

  /** False if the caller has since changed the object that it passed as the key. */
  hasItsKey(): boolean {
    return typeof this.arg !== 'object' || this.core.matches(this.arg, this.key)
  }

  admits(read: Read): boolean {
    return this.loadOrder === 0 || read.order < this.loadOrder || read.allows(this.startedAt)
  }

  join(read: Read): void {
    this.reads.push(read)
    // One that joins while the result is being stored will find it cached.
    if (this.isMiss && !this.hasResult) this.core.reader.noteMiss(read)
  }

  /** Spoils the older flights for the key too. */
  spoil(): void {
    for (let flight: Flight | undefined = this; flight; flight = flight.older) flight.isSpoilt = true
  }

  noteMiss(): void {
    this.isMiss = true
    for (const read of this.reads) this.core.reader.noteMiss(read)
  }

  load(now: number): void {
    this.noteMiss()
    if (this.batch) this.batch.add(this)
    else this.core.source.request(listOf(this), false, now)
  }

  loadStarted(now: number, order: number): void {
    this.startedAt = now
    this.loadOrder = order
  }

  loaded(value: unknown, provenance: Provenance, now: number): void {
    const { core, lease } = this
    const loadMs = now - this.startedAt
    let snapshot: Snapshot
    try {
      if (!provenance.isStale && provenance.since < this.startedAt) this.checkBudget(provenance.since)
      snapshot = core.snapshots.make(this.arg, this.key, value, provenance, loadMs, now)
    } catch (error) {
      this.failed(error, now)
      return
    }
    core.meter.loaded(this.key, snapshot.value, loadMs, this.isRefresh)
    if (!this.hasItsKey()) this.isSpoilt = true
    if (this.replaces && provenance.since < this.startedAt && snapshot.expiresAt - snapshot.leadMs <= now) {
      core.reader.stopRefreshing(this.key, snapshot, now)
    }

    if (lease === undefined) {
      this.concludeAlone(snapshot, now)
      return
    }
    this.answerThose((read) => read.order < this.loadOrder && this.answer(read, snapshot))
    this.hasResult = true
    this.runInBackground()
    const waiting = this.reads.length
    core.tier?.store(lease, this.isSpoilt ? undefined : snapshot, this.startedAt, (stored) =>
      this.concludeStored(snapshot, stored, waiting),
    )
  }

  failed(error: unknown, now: number): void {
    const { core, lease, replaces } = this
    core.meter.loadFailed(this.key, error, this.loadOrder === 0 ? 0 : now - this.startedAt, this.isRefresh)
    if (replaces) core.reader.stopRefreshing(this.key, replaces, now)
    if (lease) core.tier?.store(lease, undefined, 0, core.shared.beginBackgroundWork())
    core.reader.fallBack(this.end(), error)
  }

  /** Leaves the registry, and hands over the reads that are still waiting. */
  end(): Read[] {
    this.registry.remove(this)
    this.finished?.()
    return this.reads
  }

  /** The lease was valid when Redis stored the value, which is after the first `waiting` reads had joined. */
  private concludeStored(snapshot: Snapshot, stored: Stored, waiting: number): void {
    const { core } = this
    const now = core.clock.now()
    if (stored === 'failed') {
      this.isCutOff = true
      for (const read of this.reads) read.skipsRedis = true
      this.concludeAlone(snapshot, now)
      return
    }
    if (stored !== 'refused') {
      if (stored.trust && !this.isSpoilt) this.keep(snapshot, now, stored.trust)
      this.answerThose((read, position) => position < waiting && this.answer(read, snapshot))
    }
    for (const read of this.end()) core.reader.dispatch(read)
  }

  /** Without a lease, only this process's own invalidations are known. */
  private concludeAlone(snapshot: Snapshot, now: number): void {
    const { core, loadOrder } = this
    const { tier } = core
    const tagsChanged = core.shared.tags.changedSince(snapshot.tags, loadOrder)
    let goneAt = Infinity
    if (tier)
      goneAt = this.isCutOff && tier.keepsNearCopies ? this.startedAt + tier.invalidationLagMs : -Infinity
    if (!this.isSpoilt && !tagsChanged) this.keep(snapshot, now, undefined, goneAt)

    for (const read of this.end()) {
      const isUnaffected =
        read.order < loadOrder ||
        ((!tagsChanged || read.lastTagChange < loadOrder) &&
          read.startedAt < goneAt &&
          !(tier && read.terms.isNested))
      if (!isUnaffected || !this.answer(read, snapshot)) core.reader.dispatch(read)
    }
  }

  private keep(snapshot: Snapshot, now: number, trust: Trust | undefined, goneAt = Infinity): void {
    // Otherwise an older load that ends later would replace this value.
    this.older?.spoil()
    this.core.entries.keep(this.key, snapshot, now, trust, goneAt)
  }

  /** Keeps the reads that `tryAnswer` leaves unsettled. */
  answerThose(tryAnswer: (read: Read, position: number) => boolean): void {
    const { reads } = this
    if (reads.length === 0) return
    this.reads = []
    reads.forEach((read, position) => {
      if (!tryAnswer(read, position)) this.reads.push(read)
    })
  }

  /** Settles the read, unless the value is too old for it and another load might do better. */
  private answer(read: Read, snapshot: Snapshot): boolean {
    const ageMs = read.startedAt - snapshot.since
    if (
      read.allows(snapshot.since, read.startedAt) ||
      (snapshot.isStale && ageMs < read.terms.fallbackAgeMs)
    ) {
      this.core.reader.noteMiss(read)
      this.core.reader.answer(read, snapshot, 'load', snapshot.isStale)
    } else if (read.order < this.loadOrder && this.startedAt - snapshot.since >= read.terms.budgetMs) {
      this.core.reader.noteMiss(read)
      this.core.reader.fallBack([read], this.overBudget(snapshot.since, read.terms.budgetMs))
    } else {
      return false
    }
    return true
  }

  private checkBudget(since: number): void {
    const { budgetMs } = this.core.settings
    if (this.startedAt - since >= budgetMs) throw this.overBudget(since, budgetMs)
  }

  private overBudget(since: number, budgetMs: number): OverBudgetError {
    return new OverBudgetError(
      `${this.core.settings.owner}: what was loaded was already ${formatDuration(this.startedAt - since)} old, ` +
        `and the budget is ${formatDuration(budgetMs)}.`,
    )
  }

  private runInBackground(): void {
    this.finished ??= this.core.shared.beginBackgroundWork()
  }
}
