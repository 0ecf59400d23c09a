import type { Fence, Lease, Shelf, Soon, Verdict } from '../../backends/backend.js'
import { InvalidationError } from '../../errors.js'
import { ignore } from '../../ignore.js'
import type { TableKey } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import { Awaited, DeadlineQueue } from '../../time/deadline-queue.js'
import type { Expiry } from '../expiry.js'
import type { Copies } from '../local/copies.js'
import type { Watch } from '../local/watches.js'
import type { Meter } from '../meter.js'
import { nextOrder } from '../order.js'
import type { Settings } from '../settings/resource.js'
import type { Prepared, Snapshots } from '../snapshots.js'

/** A `change` that never settles must not keep its keys uncached for good. */
const LONGEST_FENCE_MS = 600_000

class RunningWrite extends Awaited {
  constructor(readonly timedOut: () => void) {
    super()
  }
}

export function unconfirmed(owner: string, cause: unknown, result?: unknown): InvalidationError {
  const message = `${owner}: Redis did not confirm the invalidation, so other instances may still serve the old value. It is retried in the background until the cache is closed.`
  return new InvalidationError(message, cause, result)
}

/** Settles once all have, so that every failure is known by then. Undefined if there is nothing to wait for. */
function allOf<Result>(steps: Soon<Result>[]): Promise<unknown> | undefined {
  if (!(steps[0] instanceof Promise)) return undefined
  return steps.length === 1 ? steps[0] : Promise.allSettled(steps).then(() => Promise.all(steps))
}

/**
 * Invalidations and writes. Each forgets its keys in this process at once, and again when the backend has
 * answered: a read that overtook it on the way there may have kept the old value meanwhile.
 */
export class Writer {
  private readonly running: DeadlineQueue

  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly shelf: Shelf,
    private readonly copies: Copies,
    private readonly snapshots: Snapshots,
    private readonly expiry: Expiry,
    private readonly meter: Meter,
  ) {
    this.running = new DeadlineQueue(clock, LONGEST_FENCE_MS, false)
  }

  invalidate(keys: TableKey[]): Soon<void> {
    const confirming = allOf(keys.map((key) => this.shelf.invalidate(key)))
    this.forget(keys)
    this.report(keys, true)
    return confirming && this.confirm(confirming, keys)
  }

  async clear(): Promise<void> {
    const confirming = this.shelf.clear()
    this.copies.forgetAll()
    this.meter.cleared()
    if (confirming) await this.confirm(confirming, []).finally(() => this.copies.forgetAll())
  }

  set(key: TableKey, arg: unknown, value: unknown): Soon<void> {
    const order = nextOrder()
    let prepared: Prepared
    try {
      prepared = this.prepare(arg, key, value, this.clock.now())
    } catch (error) {
      // The old value is out of date even though the new one cannot be kept.
      return Promise.resolve(this.invalidate([key])).then(() => Promise.reject(error))
    }
    const receipt = this.shelf.set(key, prepared.offer)
    this.copies.forget(key)
    if (receipt instanceof Promise) {
      const stored = this.keepOnceConfirmed(key, prepared, receipt, this.copies.watches.open(key), order)
      this.report([key], false)
      return stored
    }
    this.keep(key, prepared, receipt, order)
    this.report([key], false)
    return undefined
  }

  /** With `through`, the argument of the one key, the result of `change` is cached. */
  async write<Result>(
    keys: TableKey[],
    change: () => Result | PromiseLike<Result>,
    through?: { arg: unknown },
  ) {
    const { shelf, clock, copies } = this
    const [key = 0] = keys
    const order = nextOrder()
    const since = clock.now()

    // 1. Fence. The keys are invalidated, and nothing is cached for them until the fences are lifted.
    const fences = keys.map((each) => shelf.fence(each, through !== undefined))
    this.forget(keys)
    const watch = through && copies.watches.open(key)
    let lease: Lease | undefined
    const running = new RunningWrite(() => this.expire(keys, fences, lease))
    this.running.add(running, since)
    let result: Result
    let prepared: Prepared | undefined
    try {
      // A bounded write's fence only covers a writer that dies, so `change` need not wait for it.
      const raising = allOf(fences.map(({ raised }) => raised))
      if (this.settings.isStrong) await raising
      else raising?.catch(ignore)
      if (through) lease = await Promise.resolve(fences[0]?.raised).catch(() => undefined)

      // 2. Change the source.
      result = await change()
      prepared = through && this.prepare(through.arg, key, result, since)
    } catch (error) {
      // The change may have reached the source before it failed. A lift that fails too is retried.
      if (lease) void shelf.abandon(lease, false)
      if (watch) copies.watches.close(watch)
      await this.lift(running, keys, fences, true)?.catch(ignore)
      this.forget(keys)
      throw error
    }

    // 3. Lift the fences. The lease is still valid only if no other write or invalidation overlapped.
    const lifting = this.lift(running, keys, fences, prepared === undefined)
    if (watch && prepared) {
      const receipt = lease ? shelf.commit(lease, prepared.offer) : 'void'
      await this.keepOnceConfirmed(
        key,
        prepared,
        Promise.resolve(lifting).then(() => receipt),
        watch,
        order,
        result,
      )
    } else if (lifting) {
      await this.confirm(lifting, keys, result)
    } else {
      this.forget(keys)
    }
    return result
  }

  private lift(running: RunningWrite, keys: TableKey[], fences: Fence[], tellsStrategy: boolean) {
    this.running.remove(running)
    const lifting = allOf(fences.map((fence) => fence.lift()))
    this.report(keys, tellsStrategy)
    return lifting
  }

  private expire(keys: TableKey[], fences: Fence[], lease: Lease | undefined): void {
    if (lease) void this.shelf.abandon(lease, false)
    allOf(fences.map((fence) => fence.lift()))?.catch(ignore)
    for (const key of keys) this.meter.fenceExpired(key)
  }

  private async confirm(confirming: Promise<unknown>, keys: TableKey[], result?: unknown): Promise<void> {
    try {
      await confirming
    } catch (error) {
      throw unconfirmed(this.settings.owner, error, result)
    } finally {
      this.forget(keys)
    }
  }

  /** The watch shows whether something else changed the key meanwhile, which may have come later. */
  private async keepOnceConfirmed(
    key: TableKey,
    prepared: Prepared,
    confirming: Promise<Verdict>,
    watch: Watch,
    order: number,
    result?: unknown,
  ): Promise<void> {
    let receipt: Verdict = 'void'
    try {
      receipt = await confirming
    } catch (error) {
      throw unconfirmed(this.settings.owner, error, result)
    } finally {
      if (watch.isInvalidated) receipt = 'void'
      this.copies.forget(key)
      this.keep(key, prepared, receipt, order)
    }
  }

  private prepare(arg: unknown, key: TableKey, value: unknown, since: number): Prepared {
    const now = this.clock.now()
    this.expiry.known(key, now)?.changed(now)
    // The writer vouches for the value, so no window applies.
    const origin = { startedAt: since, since, windowMs: 0, isStale: false, tags: undefined }
    return this.snapshots.prepare(arg, key, value, origin, now)
  }

  private keep(key: TableKey, { snapshot }: Prepared, receipt: Verdict, order: number): void {
    if (typeof receipt === 'object') this.copies.keep(key, snapshot, receipt.trust, order, this.clock.now())
  }

  private forget(keys: TableKey[]): void {
    for (const key of keys) this.copies.forget(key)
  }

  /** A strategy that has been shown the new value already knows of the change. */
  private report(keys: TableKey[], tellsStrategy: boolean): void {
    const { expiry, clock } = this
    for (const key of keys) {
      if (tellsStrategy && expiry.strategy) expiry.known(key, clock.now())?.changed(clock.now())
      this.meter.invalidated(key)
    }
  }
}
