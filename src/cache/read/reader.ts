import type { Claim, Shelf, Soon } from '../../backends/backend.js'
import { ignore } from '../../ignore.js'
import type { TableKey } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import type { Watch, Watches } from '../local/watches.js'
import type { Settings } from '../settings/resource.js'
import type { Snapshot } from '../snapshot.js'
import type { Answers } from './answers.js'
import type { Committer } from './committer.js'
import { refuseCycle } from './cycles.js'
import { Flight } from './flight.js'
import type { Load } from './load.js'
import { LoadBatch } from './load-batch.js'
import type { Fallback, Lookup } from './lookup.js'
import { type AnswerSource, DATING_ERROR_MS, Request } from './request.js'
import { Retries } from './retries.js'
import type { Source } from './source.js'
import type { Verifier } from './verifier.js'
import { Wait } from './wait.js'

const UNAVAILABLE: Claim = { kind: 'unavailable' }
const FENCED: Claim = { kind: 'fenced' }

/** The read path after the synchronous hit. `read` has the whole sequence. */
export class Reader {
  private readonly retries: Retries
  private sharedBatch: LoadBatch | undefined = undefined

  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly shelf: Shelf,
    private readonly watches: Watches,
    private readonly lookup: Lookup,
    private readonly source: Source,
    private readonly committer: Committer,
    private readonly answers: Answers,
    private readonly verifier: Verifier | undefined,
    private readonly inBackground: (work: Promise<unknown>) => void,
  ) {
    this.retries = new Retries(clock, settings.loadTimeoutMs)
  }

  /**
   * Resolves to the value, and notes on the request where it came from. Each read runs this for itself, so
   * the user's functions run in their own caller's async context.
   */
  async read(request: Request, batch: LoadBatch | undefined, mayHaveCopy: boolean): Promise<unknown> {
    const { shelf, lookup, committer, answers, retries } = this
    const { key } = request

    // 1. Local: this process may have a copy that the hit path could not judge alone.
    const waking = lookup.wake(request)
    if (waking) await waking
    const copy = mayHaveCopy ? lookup.local(request) : undefined
    if (copy) return this.serve(request, batch, copy, 'memory')
    // While the source is failing, `staleIfError` answers at once and tries it in the background.
    if (request.mayFallBack && retries.isFailing(key, request.startedAt)) {
      const fallback = await lookup.fallback(request)
      if (fallback) return this.serveWhileFailing(request, batch, fallback)
    }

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
      if (!request.isAlone && watch.flight?.admits(request)) return this.follow(request, batch, watch.flight)

      // 4. Claim: take the lease, or wait for the cache that has it.
      flight = new Flight(request)
      if (!request.isAlone) watch.flight = flight
      for (let wait: Wait | undefined; ; ) {
        const claiming = this.claim(request, wait)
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
      if (claim.kind === 'lease') claim = committer.fenceIfInWindow(request, claim)
      if (request.replaces && !request.isRetry && claim.kind !== 'lease')
        return retries.stopRefreshing(key, request.replaces)

      // 5. Load. Without a lease, a later strong read cannot tell whether a write has committed since the start.
      answers.noteMiss(request)
      load = batch ? batch.add(request) : this.source.loadAlone(request)
      flight.phase = {
        name: 'loading',
        load,
        admitsLatecomers: claim.kind === 'lease' || !this.settings.isStrong,
      }
      const prepared = committer.prepare(request, claim, load, await load.result)
      const { snapshot } = prepared
      retries.succeeded(key)
      if (
        request.replaces &&
        !snapshot.tracker &&
        snapshot.expiresAt <= request.replaces.expiresAt + DATING_ERROR_MS
      )
        retries.stopRefreshing(key, snapshot)

      // 6. Commit: store the value, unless an invalidation came meanwhile. The caller does not wait for that.
      const isConfirmed = committer.commit(request, watch, claim, load, prepared, this.lander(watch, flight))
      request.committed = isConfirmed
      flight.end({ kind: 'loaded', snapshot, load, isConfirmed })
      if (isConfirmed instanceof Promise) {
        flight.phase = { name: 'committing', done: isConfirmed }
        this.inBackground(isConfirmed)
      }
      return answers.giveLoaded(request, snapshot, load)
    } catch (error) {
      const abandoning = committer.fail(request, claim, load, error)
      if (abandoning) this.inBackground(abandoning)
      if (request.replaces) retries.stopRefreshing(key, request.replaces)
      if (this.settings.graceMs > 0 && !request.isAlone) retries.failed(key)
      flight?.end({ kind: 'failed', error })
      return answers.fallBack(request, error)
    } finally {
      batch?.excuse(request)
      if (flight?.phase.name !== 'committing') this.land(watch, flight)
    }
  }

  /** Reloads a value in the background, unless something is loading it already. */
  refresh(
    arg: unknown,
    key: TableKey,
    replaces: Snapshot,
    batch: LoadBatch | undefined,
    now: number,
    isRetry = false,
  ): void {
    const { retries } = this
    if (this.watches.find(key)?.flight) return
    if (!(isRetry ? retries.beginRetry(key, now) : retries.mayRefresh(key, replaces, now))) return
    const request = new Request(arg, key, this.settings.terms, now, this.clock)
    const refreshes = (batch ?? this.batchFor(false, false))?.refreshes
    request.replaces = replaces
    request.isRetry = isRetry
    if (this.settings.hasTagsByCall) request.addTags(replaces.tags)
    refreshes?.expect(request)
    this.inBackground(this.read(request, refreshes, false).catch(ignore))
  }

  /** The batch for one call's misses, if they have one. Those of a read that `isAlone` join no other caller's. */
  batchFor(isMany: boolean, isAlone: boolean): LoadBatch | undefined {
    const { loadMany, sharesBatches } = this.settings
    if (!sharesBatches || isAlone) return loadMany && isMany ? new LoadBatch(this.source, 'many') : undefined
    if (!this.sharedBatch?.isOpen) this.sharedBatch = new LoadBatch(this.source, 'shared')
    return this.sharedBatch
  }

  private claim(
    { key, isAlone, isCutOff, wantsNewLoad, refusedValue }: Request,
    wait: Wait | undefined,
  ): Soon<Claim> {
    if (isAlone || isCutOff) return isAlone ? FENCED : UNAVAILABLE
    return wantsNewLoad
      ? this.shelf.claim(key, Infinity, Infinity)
      : this.shelf.claim(key, refusedValue, wait?.refusedLease ?? 0)
  }

  /**
   * Takes the result of another read's flight, or reads again. The race that this guards against: the load
   * reads the row, another process changes it and invalidates, and only then does this read begin. So a read
   * that began after the load did gets its value only once the backend has confirmed the lease.
   */
  private async follow(request: Request, batch: LoadBatch | undefined, flight: Flight): Promise<unknown> {
    const { answers, settings } = this
    const { leader, phase } = flight
    if (phase.name === 'waiting' || phase.name === 'loading') answers.noteMiss(request)
    refuseCycle(request, leader)
    request.leader = leader
    if (settings.hasTagsByCall) leader.addTags(settings.tags?.(request.arg, undefined))
    const outcome = await flight.join()
    if (phase.name === 'claiming' && leader.isMiss) answers.noteMiss(request)
    // Only those who waited for the backend with it, or a hot key's loads would hand an outage on for ever.
    if (phase.name !== 'loading') request.isCutOff ||= leader.isCutOff
    if (outcome?.kind === 'failed') return answers.fallBack(request, outcome.error)
    if (outcome && (!settings.hasTagsByCall || this.lookup.hasTagsFor(request, outcome.snapshot))) {
      const { snapshot, load, isConfirmed } = outcome
      request.committed = isConfirmed
      // Only a load on tighter terms could bring a younger value.
      if (request.order < load.order && leader.terms.budgetMs <= request.terms.budgetMs)
        return answers.giveLoaded(request, snapshot, load)
      const isUnaffected = request.order < load.order || (await isConfirmed)
      if (isUnaffected && request.acceptsLoaded(snapshot, load))
        return answers.give(request, snapshot, 'load', snapshot.isStale)
    }
    request.awaitedLease = Math.min(request.awaitedLease, leader.awaitedLease)
    return this.read(request, batch, true)
  }

  /** Answers from a cached value, and refreshes it if that is due. A transaction must not lend that its context. */
  private serve(
    request: Request,
    batch: LoadBatch | undefined,
    snapshot: Snapshot,
    source: AnswerSource,
  ): unknown {
    const { arg, key, startedAt, isMiss, replaces, isAlone } = request
    const value = this.answers.give(request, snapshot, source, false)
    batch?.excuse(request)
    if (replaces) this.retries.succeeded(key)
    if (replaces || isMiss) return value
    if (!isAlone && !request.parent) this.verifier?.hit(arg, key, snapshot.value)
    const now = this.clock.now()
    const wantsCheck = snapshot.tracker?.hit(Math.max(0, startedAt - snapshot.since), now)
    if ((wantsCheck || snapshot.isDueForRefresh(now)) && !isAlone)
      this.refresh(arg, key, snapshot, batch, now)
    return value
  }

  private serveWhileFailing(request: Request, batch: LoadBatch | undefined, fallback: Fallback): unknown {
    const { arg, key, isAlone } = request
    const now = this.clock.now()
    const value = this.answers.giveFallback(request, fallback)
    batch?.excuse(request)
    const isFresh = !fallback.isUnconfirmed && now < fallback.snapshot.expiryBy(now)
    if (!isFresh && !isAlone) this.refresh(arg, key, fallback.snapshot, batch, now, true)
    return value
  }

  private lander(watch: Watch<Flight>, flight: Flight): () => void {
    return () => this.land(watch, flight)
  }

  private land(watch: Watch<Flight>, flight: Flight | undefined): void {
    if (watch.flight === flight) watch.flight = undefined
    flight?.end(undefined)
    this.watches.close(watch)
  }
}
