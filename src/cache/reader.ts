import { ExpiringTable, type TableKey } from '../memory/table.js'
import { Caller, currentScope } from './caller.js'
import type { Core } from './core.js'
import { Flight } from './flight.js'
import { Flights } from './flights.js'
import { listOf } from './list.js'
import type { LoadBatch } from './load-batch.js'
import { type Answer, Read, type Terms } from './read.js'
import { Claim } from './redis/claim.js'
import type { Snapshot } from './snapshot.js'

/** The read path after the hit path: this process's entries, then Redis, then a load that others may share. */
export class Reader {
  private readonly flights = new Flights()
  /**
   * On Redis, refreshes and reads with a tightened budget may load while Redis still has a value that others
   * can use. Those others must not wait for them, so they are kept apart.
   */
  private readonly refreshes: Flights
  private readonly tightFlights: Flights
  /** The keys whose refresh failed or gained no time. They are not tried again until they expire. */
  private futileRefreshes: ExpiringTable<true> | undefined = undefined

  constructor(
    private readonly core: Core,
    isOnRedis: boolean,
  ) {
    this.refreshes = isOnRedis ? new Flights() : this.flights
    this.tightFlights = isOnRedis ? new Flights() : this.flights
  }

  read(arg: unknown, key: TableKey, terms: Terms, now = this.core.clock.now(), isAbsent = false) {
    const { shared, tier } = this.core
    shared.checkOpen()
    const caller = new Caller(undefined)
    if (tier) caller.scope = currentScope()
    this.start(new Read(shared, arg, key, terms, now, caller), now, isAbsent)
    return caller.promise
  }

  /** `isAbsent` says that the caller has just looked in the table. */
  start(read: Read, now: number, isAbsent: boolean): void {
    if (isAbsent) this.fetch(read, now)
    else this.dispatch(read, now)
  }

  /** Starts a read, or starts it again. */
  dispatch(read: Read, now = this.core.clock.now()): void {
    const snapshot = this.findInProcess(read, now)
    if (snapshot === undefined || !this.offer(read, snapshot, 'memory', now)) this.fetch(read, now)
  }

  /** Answers the read from a cached value if that is fresh enough, and refreshes the value if it is time. */
  offer(read: Read, snapshot: Snapshot, source: 'memory' | 'redis', now: number): boolean {
    const expiry = snapshot.expiryBy(now)
    if (read.asOf >= expiry || !read.allows(snapshot.since)) return false
    const wantsCheck =
      !read.isMiss && snapshot.tracker?.hit(Math.max(0, read.startedAt - snapshot.since), now)
    this.answer(read, snapshot, source, false)
    if (
      wantsCheck ||
      (this.core.settings.refreshAhead && snapshot.leadMs > 0 && now >= expiry - snapshot.leadMs)
    ) {
      this.refresh(read.arg, read.key, snapshot, read.caller.batch?.refreshes, now, read.caller.scope)
    }
    return true
  }

  /** Joins the key's flight, or starts one. */
  board(read: Read, now: number): void {
    const { key, arg, caller } = read
    const flights = this.flightsFor(read)
    const flying = flights.get(key)
    if (flying?.admits(read)) {
      caller.scope ??= currentScope()
      flying.join(read)
      return
    }
    const flight = new Flight(
      this.core,
      flights,
      arg,
      key,
      listOf(read),
      caller.batch,
      undefined,
      caller.scope,
    )
    flight.isSpoilt = this.core.writer.isFenced(key)
    // A write may commit at any moment, so under a fence a strong read cannot share a load.
    if (!flight.isSpoilt || !this.core.settings.isStrong) flights.add(flight)
    this.takeOff(flight, read.skipsRedis, now)
  }

  refresh(
    arg: unknown,
    key: TableKey,
    replaces: Snapshot,
    batch: LoadBatch | undefined,
    now: number,
    scope = currentScope(),
  ): void {
    if (this.refreshes.get(key) || this.futileRefreshes?.get(key, now) || this.core.writer.isFenced(key))
      return
    const flight = new Flight(this.core, this.refreshes, arg, key, [], batch, replaces, scope)
    this.refreshes.add(flight)
    this.takeOff(flight, false, now)
  }

  stopRefreshing(key: TableKey, { expiresAt }: Snapshot, now: number): void {
    const { clock, settings } = this.core
    this.futileRefreshes ??= new ExpiringTable({ clock, maxEntries: settings.maxEntries, whenFull: 'evict' })
    this.futileRefreshes.set(key, true, now, expiresAt)
  }

  noteMiss(read: Read): void {
    if (read.isMiss) return
    read.isMiss = true
    read.caller.batch?.decided()
    this.core.expiry.track(read.key, read.startedAt)?.missed(read.startedAt)
    this.core.meter.miss(read.key)
  }

  answer(read: Read, snapshot: Snapshot, source: Answer['source'], isStale: boolean): void {
    const { meter } = this.core
    const ageMs = Math.max(0, read.startedAt - snapshot.since)
    const result = read.terms.wantsAnswer ? ({ snapshot, source, isStale } satisfies Answer) : snapshot.value
    read.caller.deliver(result, read.position)
    if (read.isMiss || source === 'load') {
      meter.served(ageMs)
    } else {
      read.caller.batch?.decided()
      meter.hit(read.key, source, ageMs)
    }
    if (isStale) meter.stale(read.key, ageMs)
  }

  /** Settles reads of one key whose load failed: by `staleIfError` where they allow it, else with the error. */
  fallBack(reads: Read[], error: unknown): void {
    const { tier, clock } = this.core
    const hopeful: Read[] = []
    for (const read of reads) {
      if (read.terms.fallbackAgeMs > 0) hopeful.push(read)
      else read.caller.reject(error)
    }
    const settle = (find: (read: Read) => Snapshot | undefined, source: 'memory' | 'redis') => {
      for (const read of hopeful) {
        const snapshot = find(read)
        if (snapshot && read.asOf - snapshot.since < read.terms.fallbackAgeMs) {
          this.answer(read, snapshot, source, !read.allows(snapshot.since))
        } else {
          read.caller.reject(error)
        }
      }
    }
    const fromMemory = () => settle((read) => this.findInProcess(read, clock.now()), 'memory')
    const [first] = hopeful
    // Redis is asked again, since the value that it showed before the load may have been invalidated since.
    if (first && tier && !first.skipsRedis) {
      tier.look(first.arg, first.key, (found) =>
        found === 'failed' ? fromMemory() : settle(() => found, 'redis'),
      )
    } else {
      fromMemory()
    }
  }

  /** No read that begins from now on gets the result of a load that is already running. */
  cancel(key: TableKey): void {
    this.flights.cancel(key)
    this.futileRefreshes?.delete(key)
    if (this.core.tier === undefined) return
    this.refreshes.cancel(key)
    this.tightFlights.cancel(key)
  }

  cancelAll(): void {
    this.flights.cancelAll()
    this.refreshes.cancelAll()
    this.tightFlights.cancelAll()
    this.futileRefreshes?.clear()
  }

  private flightsFor(read: Read): Flights {
    return read.terms.budgetMs < this.core.terms.budgetMs && !read.skipsRedis
      ? this.tightFlights
      : this.flights
  }

  private findInProcess(read: Read, now: number): Snapshot | undefined {
    const { tier, entries } = this.core
    if (tier && (read.terms.isNested || !tier.keepsNearCopies)) return undefined
    return entries.find(read.key, now)
  }

  private fetch(read: Read, now: number): void {
    const { tier } = this.core
    const isPeeking =
      tier && !read.skipsRedis && !this.flightsFor(read).get(read.key)?.isMiss && tier.peek(read, now)
    if (!isPeeking) this.board(read, now)
  }

  private takeOff(flight: Flight, skipsRedis: boolean, now: number): void {
    const { tier } = this.core
    flight.isCutOff = skipsRedis
    if (tier && !skipsRedis) new Claim(tier, flight).send()
    else flight.load(now)
  }
}
