import { ValueError } from '../errors.js'
import { mapKey } from '../memory/hash.js'
import { describe } from '../options.js'
import { DeadlineQueue } from '../time/deadline-queue.js'
import type { Core } from './core.js'
import type { Flight } from './flight.js'
import { toTableKey } from './keys.js'
import { Context, Load } from './load.js'
import { nextOrder } from './order.js'

/** Calls a resource's loaders, within `loadTimeout` and `maxConcurrentLoads`. */
export class Source {
  private running = 0
  private readonly queued = new Set<Load>()
  private readonly deadlines: DeadlineQueue

  constructor(private readonly core: Core) {
    this.deadlines = new DeadlineQueue(core.clock, core.settings.loadTimeoutMs)
  }

  request(flights: Flight[], isMany: boolean, now = this.core.clock.now()): void {
    const load = new Load(this.core, flights, isMany)
    this.deadlines.add(load, now)
    if (this.running < this.core.settings.maxConcurrentLoads) this.start(load, now)
    else this.queued.add(load)
  }

  /** Ends a load that has left the deadline queue. */
  fail(load: Load, error: unknown): void {
    const now = this.core.clock.now()
    for (const flight of load.flights) flight.failed(error, now)
    if (load.hasStarted) this.makeRoom(now)
    else this.queued.delete(load)
  }

  private start(load: Load, now: number): void {
    const { meter, settings, shared } = this.core
    this.running++
    load.hasStarted = true
    load.startedAt = load.since = now
    load.skippedMs = shared.clock.skippedMs ?? 0
    load.lagMs = settings.lagMs
    const order = nextOrder()
    for (const flight of load.flights) {
      flight.loadStarted(now, order)
      meter.loads++
      if (flight.isRefresh) meter.refreshes++
    }

    let outcome: Promise<unknown>
    try {
      const call = shared.loadWrappers.length === 0 ? this.call : this.callWrapped
      outcome = Promise.resolve((load.flights[0] as Flight).scope.runInAsyncScope(call, this, load))
    } catch (error) {
      outcome = Promise.reject(error)
    }
    outcome.then(
      (result) => this.deadlines.remove(load) && this.succeed(load, result),
      (error) => this.deadlines.remove(load) && this.fail(load, error),
    )
  }

  private call(load: Load): unknown {
    const { load: loadOne, loadMany } = this.core.settings
    const context = new Context(load)
    return load.isMany && loadMany
      ? loadMany(
          load.flights.map(({ arg }) => arg),
          context,
        )
      : loadOne(load.flights[0]?.arg, context)
  }

  private callWrapped(load: Load): Promise<unknown> {
    const { flights } = load
    const info = {
      resource: this.core.settings.name,
      keyCount: flights.length,
      background: flights.every(({ isRefresh }) => isRefresh),
    }
    const run = this.core.shared.loadWrappers.reduce<() => Promise<unknown>>(
      (inner, wrapper) => () => wrapper(info, inner),
      async () => this.call(load),
    )
    return run()
  }

  private succeed(load: Load, result: unknown): void {
    const now = this.core.clock.now()
    if (load.isMany) {
      let values: Map<unknown, unknown>
      try {
        values = this.byKey(result, typeof load.flights[0]?.arg === 'object')
      } catch (error) {
        this.fail(load, error)
        return
      }
      for (const flight of load.flights) flight.loaded(values.get(mapKey(flight.key)), load, now)
    } else {
      load.flights[0]?.loaded(result, load, now)
    }
    this.makeRoom(now)
  }

  /** Where the arguments are objects, the Map may be keyed by them or by the strings that `key` makes of them. */
  private byKey(result: unknown, argsAreObjects: boolean): Map<unknown, unknown> {
    const { owner } = this.core.settings
    if (Object.prototype.toString.call(result) !== '[object Map]') {
      const got = typeof result === 'object' ? describe(result) : typeof result
      throw new ValueError(`${owner}: loadMany must return a Map from key to value, got ${got}.`)
    }
    const values = new Map()
    for (const [arg, value] of result as Map<unknown, unknown>) {
      const key = argsAreObjects && typeof arg !== 'object' ? toTableKey(owner, arg) : this.core.keyOf(arg)
      values.set(mapKey(key), value)
    }
    return values
  }

  private makeRoom(now: number): void {
    this.running--
    if (this.queued.size === 0) return
    for (const next of this.queued) {
      // One whose time is up is about to be failed by the deadline queue.
      if (next.deadline <= now) continue
      this.queued.delete(next)
      this.start(next, this.core.clock.now())
      return
    }
  }
}
