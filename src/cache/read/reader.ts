import type { Claim, Shelf } from '../../backends/backend.js'
import { ignore } from '../../ignore.js'
import { ExpiringMap } from '../../memory/expiring-map.js'
import type { TableKey } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import type { Watch, Watches } from '../local/watches.js'
import type { Settings } from '../settings/resource.js'
import type { Snapshot } from '../snapshot.js'
import type { Answers } from './answers.js'
import type { Committer } from './committer.js'
import { Flight } from './flight.js'
import type { Load } from './load.js'
import { LoadBatch } from './load-batch.js'
import type { Lookup } from './lookup.js'
import { type AnswerSource, DATING_ERROR_MS, Request } from './request.js'
import type { Source } from './source.js'
import { Wait } from './wait.js'

const UNAVAILABLE: Claim = { kind: 'unavailable' }
const MAX_FUTILE_REFRESHES = 100_000

/** The read path after the synchronous hit. `read` has the whole sequence. */
export class Reader {
  /** By key: the `since` of a value whose refresh failed or gained no time, and is not tried again. */
  private readonly futileRefreshes: ExpiringMap<number>

  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly shelf: Shelf,
    private readonly watches: Watches,
    private readonly lookup: Lookup,
    private readonly source: Source,
    private readonly committer: Committer,
    private readonly answers: Answers,
    private readonly inBackground: (work: Promise<unknown>) => void,
  ) {
    this.futileRefreshes = new ExpiringMap({ clock, maxEntries: MAX_FUTILE_REFRESHES, whenFull: 'evict' })
  }

  /**
   * Resolves to the value, and notes on the request where it came from. Each read runs this for itself, so
   * the user's functions run in their own caller's async context.
   */
  async read(request: Request, batch: LoadBatch | undefined, mayHaveCopy: boolean): Promise<unknown> {
    const { shelf, lookup, committer, answers } = this
    const { key } = request

    // 1. Local: this process may have a copy that the hit path could not judge alone.
    const copy = mayHaveCopy ? lookup.local(request) : undefined
    if (copy) return this.serve(request, batch, copy, 'memory')

    const watch = this.watches.open<Flight>(key)
    let flight: Flight | undefined
    let claim: Claim | undefined
    let load: Load | undefined
    try {
      // 2. Peek: the backend may have a value.
      if (lookup.shouldPeek(request, watch.flight)) {
        const stored = lookup.stored(request, watch, await shelf.peek(key))
        if (stored) return this.serve(request, batch, stored, 'redis')
      }

      // 3. Join: another read in this process may be getting the key loaded.
      if (watch.flight?.admits(request)) return this.follow(request, batch, watch.flight)

      // 4. Claim: take the lease, or wait for the cache that has it.
      flight = watch.flight = new Flight(request)
      for (let wait: Wait | undefined; ; ) {
        const claiming = request.isCutOff
          ? UNAVAILABLE
          : shelf.claim(key, request.refusedValue, wait?.refusedLease ?? 0)
        claim = claiming instanceof Promise ? await claiming : claiming
        if (claim.kind !== 'stored' && claim.kind !== 'busy') break
        wait ??= new Wait()
        // A lease does not rule out a value: its holder may be refreshing one.
        if (claim.kind === 'stored' || !(request.hasPeeked || wait.hasSeen(claim))) {
          const stored = lookup.stored(request, watch, await shelf.peek(key))
          if (stored) return this.serve(request, batch, stored, 'redis')
        }
        if (claim.kind === 'busy' && wait.isWorthIt(claim, request)) {
          flight.phase = { name: 'waiting', since: claim.since }
          answers.noteMiss(request)
          batch?.excuse(request)
          await wait.pause(claim, request, this.settings)
        }
      }
      if (request.replaces && claim.kind !== 'lease') return this.stopRefreshing(key, request.replaces)

      // 5. Load. Without a lease, a later strong read cannot tell whether a write has committed since the start.
      answers.noteMiss(request)
      load = batch ? batch.add(request) : this.source.loadOne(request)
      flight.phase = {
        name: 'loading',
        load,
        admitsLatecomers: claim.kind === 'lease' || !this.settings.isStrong,
      }
      const prepared = committer.prepare(request, load, await load.result)
      const { snapshot } = prepared
      if (request.replaces && snapshot.inheritedMs > 0 && snapshot.isDueForRefresh(this.clock.now())) {
        this.stopRefreshing(key, snapshot)
      }

      // 6. Commit: store the value, unless an invalidation came meanwhile. The caller does not wait for that.
      const isConfirmed = committer.commit(request, watch, claim, load, prepared)
      flight.end({ kind: 'loaded', snapshot, loadOrder: load.order, isConfirmed })
      if (isConfirmed instanceof Promise) this.landAfter(isConfirmed, watch, flight)
      return answers.giveLoaded(request, snapshot)
    } catch (error) {
      const abandoning = committer.fail(request, claim, load, error)
      if (abandoning) this.inBackground(abandoning)
      if (request.replaces) this.stopRefreshing(key, request.replaces)
      flight?.end({ kind: 'failed', error })
      return answers.fallBack(request, error)
    } finally {
      batch?.excuse(request)
      if (flight?.phase.name !== 'committing') this.land(watch, flight)
    }
  }

  /** Reloads a value in the background, unless something is loading it already. */
  refresh(arg: unknown, key: TableKey, replaces: Snapshot, batch: LoadBatch | undefined, now: number): void {
    const futileSince = this.futileRefreshes.get(key, now) ?? -Infinity
    if (this.watches.find(key)?.flight || replaces.since <= futileSince + DATING_ERROR_MS) return
    const request = new Request(arg, key, this.settings.terms, now, this.clock)
    request.replaces = replaces
    batch?.refreshes.expect(request)
    this.inBackground(this.read(request, batch?.refreshes, false).catch(ignore))
  }

  /** For one `getMany`. Undefined without `loadMany`. */
  newBatch(): LoadBatch | undefined {
    return this.settings.loadMany && new LoadBatch(this.source)
  }

  /**
   * Takes the result of another read's flight, or reads again. The race that this guards against: the load
   * reads the row, another process changes it and invalidates, and only then does this read begin. So a read
   * that began after the load did gets its value only once the backend has confirmed the lease.
   */
  private async follow(request: Request, batch: LoadBatch | undefined, flight: Flight): Promise<unknown> {
    const { answers } = this
    const { leader, phase } = flight
    if (phase.name === 'waiting' || phase.name === 'loading') answers.noteMiss(request)
    const outcome = await flight.join()
    if (phase.name === 'claiming' && leader.isMiss) answers.noteMiss(request)
    request.isCutOff ||= leader.isCutOff
    if (outcome?.kind === 'failed') return answers.fallBack(request, outcome.error)
    if (outcome) {
      const { snapshot, loadOrder, isConfirmed } = outcome
      const isEarly = request.order < loadOrder
      const isUnaffected = isEarly || ((await isConfirmed) && request.startedAt < snapshot.endsAt)
      // Only a load on tighter terms could bring a younger value.
      const isBestPossible = isEarly && leader.terms.budgetMs <= request.terms.budgetMs
      if (isUnaffected && (isBestPossible || request.acceptsLoaded(snapshot)))
        return answers.giveLoaded(request, snapshot)
    }
    request.awaitedLease = Math.min(request.awaitedLease, leader.awaitedLease)
    request.hasFollowed = true
    return this.read(request, batch, true)
  }

  /** Answers from a cached value, and refreshes it if that is due. */
  private serve(
    request: Request,
    batch: LoadBatch | undefined,
    snapshot: Snapshot,
    source: AnswerSource,
  ): unknown {
    const { arg, key, startedAt, isMiss, replaces } = request
    const value = this.answers.give(request, snapshot, source, false)
    const now = this.clock.now()
    batch?.excuse(request)
    if (replaces || isMiss) return value
    const wantsCheck = snapshot.tracker?.hit(Math.max(0, startedAt - snapshot.since), now)
    if (wantsCheck || snapshot.isDueForRefresh(now)) this.refresh(arg, key, snapshot, batch, now)
    return value
  }

  private landAfter(commit: Promise<unknown>, watch: Watch<Flight>, flight: Flight): void {
    const done = commit.then(() => this.land(watch, flight))
    flight.phase = { name: 'committing', done }
    this.inBackground(done)
  }

  private land(watch: Watch<Flight>, flight: Flight | undefined): void {
    if (watch.flight === flight) watch.flight = undefined
    flight?.end(undefined)
    this.watches.close(watch)
  }

  private stopRefreshing(key: TableKey, { since, expiresAt }: Snapshot): undefined {
    this.futileRefreshes.set(key, since, this.clock.now(), expiresAt)
  }
}
