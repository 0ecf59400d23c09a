import { AsyncResource } from 'node:async_hooks'
import { KeyError, OptionError, ValueError } from '../../errors.js'
import { mapKey } from '../../memory/key-index.js'
import { inNoContext } from '../../no-context.js'
import { describeKind } from '../../options.js'
import type { Clock } from '../../time/clock.js'
import { DeadlineQueue } from '../../time/deadline-queue.js'
import { keyOf, plainKeyOf, stillHasKey } from '../keys.js'
import type { Meter } from '../meter.js'
import { nextOrder } from '../order.js'
import { scopes } from '../scope.js'
import type { Settings } from '../settings/resource.js'
import type { LoadWrapper } from '../types.js'
import { Context } from './context.js'
import { Load, type Runner } from './load.js'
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
    /** What `context.previous` gives. */
    private readonly previous: (load: Load) => unknown,
  ) {
    this.deadlines = new DeadlineQueue(clock, settings.loadTimeoutMs)
  }

  loadAlone(request: Request): Load {
    const load = new Load(this, [request], this.settings.load ? 'one' : 'many')
    this.enqueue(load)
    return load
  }

  submit(load: Load): void {
    if (load.kind === 'shared') inNoContext(() => this.enqueue(load))
    else this.enqueue(load)
  }

  end(load: Load): void {
    if (load.isRunning) scopes.leave()
    else this.queued.delete(load)
    load.isRunning = false
    this.vacate(load)
  }

  vacate(load: Load): void {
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

  private enqueue(load: Load): void {
    const now = this.clock.now()
    for (const request of load.requests) request.load = load
    this.deadlines.add(load, now)
    if (this.running < this.settings.maxConcurrentLoads) this.start(load, now)
    else this.queued.set(load, new AsyncResource('stalebound'))
  }

  private start(load: Load, now: number): void {
    const { meter } = this
    const { requests } = load
    this.running++
    load.isRunning = load.holdsPlace = true
    load.order = nextOrder()
    load.startedAt = load.since = now
    load.skippedMs = this.clock.skippedMs ?? 0
    load.windowMs = this.settings.windowMs
    meter.loads += requests.length
    if (isRefresh(load)) meter.refreshes += requests.length

    let outcome: Promise<unknown>
    try {
      const scope = { load, transaction: requests[0]?.transaction }
      outcome = Promise.resolve(
        scopes.enter(scope, this.wrappers.size === 0 ? this.call : this.callWrapped, load),
      )
    } catch (error) {
      outcome = Promise.reject(error)
    }
    if (load.kind !== 'one') outcome = outcome.then((result) => this.byRequest(result, load))
    outcome.then(
      (result) => this.settle(load, load.resolve, result),
      (error) => this.settle(load, load.reject, error),
    )
  }

  private settle(load: Load, settle: (outcome: unknown) => void, outcome: unknown): void {
    if (!this.deadlines.remove(load)) return
    // A loader that gave up on a read has made do without it, which no proof should prolong.
    if (load.isReading) load.provableTo = -Infinity
    settle(outcome)
    this.end(load)
  }

  private readonly call = (load: Load): unknown => {
    const { settings } = this
    const { load: loadOne, loadMany, owner } = settings
    const { requests, kind } = load
    // The `key` option may read its caller's context, which a shared load does not have.
    if ((kind !== 'shared' || settings.key === undefined) && !requests.every(this.hasItsKey)) {
      throw new KeyError(
        `${owner}: a key object was changed before its load began. Pass a new object to each call.`,
      )
    }
    const context = new Context(load, this.previous)
    if (kind === 'one' && loadOne) return loadOne(requests[0]?.arg, context)
    if (loadMany === undefined)
      throw new OptionError(`${owner} has no load or loadMany, so it can only be invalidated and peeked.`)
    const args = requests.map(({ arg }) => arg)
    return loadMany(args, context)
  }

  private readonly hasItsKey = ({ arg, key }: Request) => stillHasKey(this.settings, arg, key)

  private readonly callWrapped = (load: Load): Promise<unknown> => {
    const info = { resource: this.settings.name, keyCount: load.requests.length, background: isRefresh(load) }
    const run = [...this.wrappers].reduce<() => Promise<unknown>>(
      (inner, wrapper) => () => wrapper(info, inner),
      async () => this.call(load),
    )
    return run()
  }

  /** The Map may be keyed by the arguments, by equal ones, or by the strings that the `key` option makes of them. */
  private byRequest(result: unknown, { requests, kind }: Load): Map<Request, unknown> {
    const { settings } = this
    if (Object.prototype.toString.call(result) !== '[object Map]') {
      throw new ValueError(
        `${settings.owner}: loadMany must return a Map from key to value, got ${describeKind(result)}.`,
      )
    }
    const given = result as Map<unknown, unknown>
    // Outside its caller's context the `key` option cannot be asked, so equal arguments are found by their data.
    const isByData = kind === 'shared' && settings.key !== undefined
    const nameOf = (arg: unknown) =>
      mapKey(typeof arg !== 'object' || isByData ? plainKeyOf(settings, arg) : keyOf(settings, arg))
    let others: Map<unknown, unknown> | undefined
    const valueFor = ({ arg, key }: Request) => {
      if (given.has(arg)) return given.get(arg)
      if (others === undefined) {
        const args = new Set(requests.map((request) => request.arg))
        others = new Map(
          [...given].flatMap(([name, value]) => (args.has(name) ? [] : [[nameOf(name), value]])),
        )
      }
      return others.size === 0 || others.has(mapKey(key)) || !isByData
        ? others.get(mapKey(key))
        : others.get(nameOf(arg))
    }
    return new Map(requests.map((request) => [request, valueFor(request)]))
  }
}

const isRefresh = ({ requests }: Load) => requests[0]?.replaces !== undefined
