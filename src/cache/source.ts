import { KeyError, ValueError } from '../errors.js'
import { mapKey } from '../memory/hash.js'
import { describeKind } from '../options.js'
import { DeadlineQueue } from '../time/deadline-queue.js'
import { currentScope } from './caller.js'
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
    if (this.running < this.core.settings.maxConcurrentLoads) {
      this.start(load, now)
    } else {
      load.first.scope ??= currentScope()
      this.queued.add(load)
    }
  }

  /** Ends a load that has left the deadline queue. */
  fail(load: Load, error: unknown): void {
    const now = this.core.clock.now()
    for (const flight of load.flights) flight.failed(error, now)
    if (load.hasStarted) this.vacate(load)
    else this.queued.delete(load)
  }

  /** Gives the load's place to the next in the queue. */
  vacate(load: Load): void {
    if (!load.holdsPlace) return
    load.holdsPlace = false
    this.running--
    if (this.queued.size === 0) return
    const next = this.queued.values().next().value as Load
    const now = this.core.clock.now()
    this.queued.delete(next)
    // With only what the queue left of its time, each load in an overload would start just to time out.
    this.deadlines.remove(next)
    this.deadlines.add(next, now)
    this.start(next, now)
  }

  private start(load: Load, now: number): void {
    const { meter, settings, shared } = this.core
    this.running++
    load.hasStarted = load.holdsPlace = true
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
      const { scope } = load.first
      outcome = Promise.resolve(scope ? scope.runInAsyncScope(call, this, load) : call.call(this, load))
    } catch (error) {
      outcome = Promise.reject(error)
    }
    outcome.then(
      (result) => this.deadlines.remove(load) && this.succeed(load, result),
      (error) => this.deadlines.remove(load) && this.fail(load, error),
    )
  }

  private call(load: Load): unknown {
    const { load: loadOne, loadMany, owner } = this.core.settings
    if (!load.flights.every((flight) => flight.hasItsKey())) {
      throw new KeyError(
        `${owner}: a key object was changed before its load began. Pass a new object to each call.`,
      )
    }
    const context = new Context(load)
    return load.isMany && loadMany
      ? loadMany(
          load.flights.map(({ arg }) => arg),
          context,
        )
      : loadOne(load.first.arg, context)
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
        values = this.byKey(result, load.flights)
      } catch (error) {
        this.fail(load, error)
        return
      }
      for (const flight of load.flights) flight.loaded(values.get(mapKey(flight.key)), load, now)
    } else {
      load.first.loaded(result, load, now)
    }
    this.vacate(load)
  }

  /** With the `key` option, the Map may be keyed by the arguments or by the strings that it makes of them. */
  private byKey(result: unknown, flights: Flight[]): Map<unknown, unknown> {
    const { owner, key: keyOption } = this.core.settings
    if (Object.prototype.toString.call(result) !== '[object Map]') {
      throw new ValueError(
        `${owner}: loadMany must return a Map from key to value, got ${describeKind(result)}.`,
      )
    }
    const args = keyOption && new Set(flights.map(({ arg }) => arg))
    const values = new Map()
    for (const [arg, value] of result as Map<unknown, unknown>) {
      const isArgument = typeof arg === 'object' || args?.has(arg)
      values.set(mapKey(isArgument ? this.core.keyOf(arg) : toTableKey(owner, arg)), value)
    }
    return values
  }
}
