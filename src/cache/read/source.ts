import { AsyncResource } from 'node:async_hooks'
import { KeyError, ValueError } from '../../errors.js'
import { mapKey } from '../../memory/key-index.js'
import { describeKind } from '../../options.js'
import type { Clock } from '../../time/clock.js'
import { DeadlineQueue } from '../../time/deadline-queue.js'
import { keyOf, stillHasKey, toTableKey } from '../keys.js'
import type { Meter } from '../meter.js'
import { nextOrder } from '../order.js'
import type { Settings } from '../settings/resource.js'
import type { LoadWrapper } from '../types.js'
import { Context, Load, type Runner } from './load.js'
import type { Request } from './request.js'

/** Calls a resource's loaders, within `loadTimeout` and `maxConcurrentLoads`. */
export class Source implements Runner {
  private running = 0
  /** Each with its caller's async context, since another load's end will start it. */
  private readonly queued = new Map<Load, AsyncResource>()
  private readonly deadlines: DeadlineQueue

  constructor(
    readonly settings: Settings,
    readonly clock: Clock,
    private readonly wrappers: ReadonlySet<LoadWrapper>,
    private readonly meter: Meter,
  ) {
    this.deadlines = new DeadlineQueue(clock, settings.loadTimeoutMs)
  }

  loadOne(request: Request): Load {
    const load = new Load(this, [request], false)
    this.submit(load)
    return load
  }

  submit(load: Load): void {
    const now = this.clock.now()
    this.deadlines.add(load, now)
    if (this.running < this.settings.maxConcurrentLoads) this.start(load, now)
    else this.queued.set(load, new AsyncResource('stalebound'))
  }

  vacate(load: Load): void {
    if (!load.hasStarted) this.queued.delete(load)
    if (!load.holdsPlace) return
    load.holdsPlace = false
    this.running--
    if (this.queued.size === 0) return
    const [next, scope] = this.queued.entries().next().value as [Load, AsyncResource]
    const now = this.clock.now()
    this.queued.delete(next)
    // With only what the queue left of its time, each load in an overload would start just to time out.
    this.deadlines.remove(next)
    this.deadlines.add(next, now)
    scope.runInAsyncScope(this.start, this, next, now)
  }

  private start(load: Load, now: number): void {
    const { meter } = this
    this.running++
    load.holdsPlace = true
    load.order = nextOrder()
    load.startedAt = load.since = now
    load.skippedMs = this.clock.skippedMs ?? 0
    load.windowMs = this.settings.lagMs
    meter.loads += load.requests.length
    if (isRefresh(load)) meter.refreshes += load.requests.length

    let outcome: Promise<unknown>
    try {
      outcome = Promise.resolve(this.wrappers.size === 0 ? this.call(load) : this.callWrapped(load))
    } catch (error) {
      outcome = Promise.reject(error)
    }
    if (load.isMany) outcome = outcome.then((result) => this.byKey(result, load.requests))
    outcome.then(
      (result) => this.settle(load, load.resolve, result),
      (error) => this.settle(load, load.reject, error),
    )
  }

  private settle(load: Load, settle: (outcome: unknown) => void, outcome: unknown): void {
    if (!this.deadlines.remove(load)) return
    settle(outcome)
    this.vacate(load)
  }

  private call(load: Load): unknown {
    const { settings } = this
    const { load: loadOne, loadMany, owner } = settings
    const { requests } = load
    for (const { arg, key } of requests) {
      if (stillHasKey(settings, arg, key)) continue
      throw new KeyError(
        `${owner}: a key object was changed before its load began. Pass a new object to each call.`,
      )
    }
    const context = new Context(load)
    if (!load.isMany || loadMany === undefined) return loadOne(requests[0]?.arg, context)
    const args = requests.map(({ arg }) => arg)
    return loadMany(args, context)
  }

  private callWrapped(load: Load): Promise<unknown> {
    const info = { resource: this.settings.name, keyCount: load.requests.length, background: isRefresh(load) }
    const run = [...this.wrappers].reduce<() => Promise<unknown>>(
      (inner, wrapper) => () => wrapper(info, inner),
      async () => this.call(load),
    )
    return run()
  }

  /** With the `key` option, the Map may be keyed by the arguments or by the strings that it makes of them. */
  private byKey(result: unknown, requests: Request[]): Map<unknown, unknown> {
    const { settings } = this
    if (Object.prototype.toString.call(result) !== '[object Map]') {
      throw new ValueError(
        `${settings.owner}: loadMany must return a Map from key to value, got ${describeKind(result)}.`,
      )
    }
    const args = settings.key && new Set(requests.map(({ arg }) => arg))
    const values = new Map()
    for (const [arg, value] of result as Map<unknown, unknown>) {
      const isArgument = typeof arg === 'object' || args?.has(arg)
      values.set(mapKey(isArgument ? keyOf(settings, arg) : toTableKey(settings.owner, arg)), value)
    }
    return values
  }
}

const isRefresh = ({ requests }: Load) => requests[0]?.replaces !== undefined
