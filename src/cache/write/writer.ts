import type { Lease, Shelf, Soon, Verdict } from '../../backends/backend.js'
import { clearTag, keyTag } from '../../backends/tags.js'
import { ignore } from '../../ignore.js'
import type { TableKey } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import type { Expiry } from '../expiry.js'
import type { Copies } from '../local/copies.js'
import type { Watch } from '../local/watches.js'
import type { Meter } from '../meter.js'
import { nextOrder } from '../order.js'
import { scopes } from '../scope.js'
import type { Settings } from '../settings/resource.js'
import { type Prepared, type Snapshots, vouched } from '../snapshots.js'
import { Fences } from './fences.js'
import type { OpenWindows } from './open-windows.js'
import { allOf, type Transaction } from './transaction.js'
import { unconfirmed } from './unconfirmed.js'

type Change<Result> = () => Result | PromiseLike<Result>

/**
 * Invalidations and writes. Each forgets its keys in this process at once, and again when the backend has
 * answered: a read that overtook it on the way there may have kept the old value meanwhile.
 */
export class Writer {
  private readonly fences: Fences

  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly shelf: Shelf,
    private readonly copies: Copies,
    private readonly snapshots: Snapshots,
    private readonly expiry: Expiry,
    private readonly windows: OpenWindows,
    private readonly meter: Meter,
  ) {
    this.fences = new Fences(clock, shelf, meter)
  }

  invalidate(keys: TableKey[]): Soon<void> {
    const transaction = scopes.current()?.transaction
    const confirming = transaction
      ? this.hold(transaction, keys)
      : allOf(keys.map((key) => this.shelf.invalidate(key)))
    this.forget(keys)
    this.report(keys, true)
    return confirming && this.unlessLeftTo(transaction, this.confirm(confirming, keys))
  }

  async clear(): Promise<void> {
    const clearNow = () => {
      const confirming = this.shelf.clear()
      this.copies.forgetAll()
      return confirming && this.confirm(confirming, []).finally(() => this.copies.forgetAll())
    }
    const transaction = scopes.current()?.transaction
    transaction?.hold(this, clearTag(this.settings.name), () => this.windows.keepOpen(clearNow))
    const clearing = clearNow()
    this.meter.cleared()
    if (clearing) await this.unlessLeftTo(transaction, clearing)
  }

  set(key: TableKey, arg: unknown, value: unknown): Soon<void> {
    if (!this.mayStore()) return this.invalidate([key])
    const order = nextOrder()
    let prepared: Prepared
    try {
      prepared = this.prepare(arg, key, value, this.clock.now())
    } catch (error) {
      // The old value is out of date even though the new one cannot be kept.
      return Promise.resolve(this.invalidate([key])).then(() => Promise.reject(error))
    }
    const verdict = this.shelf.set(key, prepared.offer)
    this.copies.forget(key)
    const storing =
      verdict instanceof Promise
        ? this.keepOnceConfirmed(prepared, verdict, this.copies.watches.open(key), order)
        : this.keep(key, prepared, verdict, order)
    this.report([key], false)
    return storing
  }

  /** With `through`, the argument of the one key, the result of `change` is cached. */
  async write<Result>(keys: TableKey[], change: Change<Result>, through?: { arg: unknown }): Promise<Result> {
    const transaction = scopes.current()?.transaction
    if (transaction) return await this.writeIn(transaction, keys, change)
    const { shelf, copies } = this
    const [key = 0] = keys
    const order = nextOrder()
    const since = this.clock.now()
    const stores = through !== undefined && this.mayStore()

    // 1. Fence. The keys are invalidated, and nothing is cached for them until the fences are lifted.
    const fences = keys.map((each) => this.fences.raise(each, stores ? 'writeThrough' : 'write', since))
    const lift = () => allOf(fences.map((fence) => fence.lift()))
    this.forget(keys)
    const watch = stores ? copies.watches.open(key) : undefined
    let lease: Lease | undefined
    let result: Result
    let prepared: Prepared | undefined
    try {
      // A bounded write's fence only covers a writer that dies, so `change` need not wait for it.
      if (this.settings.isStrong) await allOf(fences.map(({ raised }) => raised))
      if (stores) lease = await Promise.resolve(fences[0]?.raised).catch(() => undefined)

      // 2. Change the source.
      result = await change()
      if (stores) prepared = this.prepare(through.arg, key, result, since)
    } catch (error) {
      // The change may have reached the source before it failed. A lift that fails too is retried.
      if (lease) void shelf.abandon(lease, false)
      if (watch) copies.watches.close(watch)
      await lift()?.catch(ignore)
      this.forget(keys)
      this.report(keys, true)
      throw error
    }

    // 3. Lift the fences. The lease is still valid only if no other write or invalidation overlapped.
    const lifting = lift()
    let confirming = lifting
    if (watch && prepared) {
      const verdict = lease ? shelf.commit(lease, prepared.offer) : 'void'
      confirming = this.keepOnceConfirmed(
        prepared,
        Promise.resolve(lifting).then(() => verdict),
        watch,
        order,
      )
    } else if (!lifting) this.forget(keys)
    this.report(keys, prepared === undefined)
    try {
      if (confirming) await confirming
    } catch (error) {
      this.giveUp(error, result)
    } finally {
      if (lifting && !prepared) this.forget(keys)
    }
    return result
  }

  /** The fences stay until the transaction ends, and that reports a backend that is away. */
  private async writeIn<Result>(
    transaction: Transaction,
    keys: TableKey[],
    change: Change<Result>,
  ): Promise<Result> {
    const raising = this.hold(transaction, keys)
    this.forget(keys)
    if (this.settings.isStrong) await raising
    else raising?.catch(ignore)
    try {
      return await change()
    } finally {
      // A write that was not awaited may outlast its transaction, and must then invalidate for itself.
      if (transaction.innermostOpen()) this.report(keys, true)
      else await this.invalidate(keys)
    }
  }

  private hold(transaction: Transaction, keys: TableKey[]): Promise<unknown> | undefined {
    const now = this.clock.now()
    const fenceUntilEnd = (key: TableKey) => {
      const fence = this.fences.raise(key, 'transaction', now)
      const end = () => {
        const lifting = fence.lift()
        return lifting ? this.confirm(lifting, [key]) : this.forget([key])
      }
      return { begun: fence.raised, end }
    }
    const { name } = this.settings
    return allOf(keys.map((key) => transaction.hold(this, keyTag(name, key), () => fenceUntilEnd(key)).begun))
  }

  /** What is written inside a transaction may never be committed. */
  private mayStore(): boolean {
    return this.settings.isEnabled && scopes.current()?.transaction === undefined
  }

  private confirm(confirming: Promise<unknown>, keys: TableKey[]): Promise<void> {
    const forget = () => this.forget(keys)
    return confirming.then(forget, (error) => {
      forget()
      throw unconfirmed(this.settings.owner, error)
    })
  }

  /** Under `'report'`, a backend that is away does not roll a transaction back. Its end reports that. */
  private unlessLeftTo(transaction: Transaction | undefined, confirming: Promise<void>): Promise<void> {
    const { reportsInvalidationErrors, isStrong } = this.settings
    return transaction && reportsInvalidationErrors && !isStrong ? confirming.catch(ignore) : confirming
  }

  /** The change has succeeded, and only its invalidation has not. */
  private giveUp(cause: unknown, result: unknown): void {
    const error = unconfirmed(this.settings.owner, cause, result)
    if (!this.settings.reportsInvalidationErrors) throw error
    this.meter.invalidationFailed(error)
  }

  /** The watch shows whether something else changed the key meanwhile, which may have come later. */
  private keepOnceConfirmed(prepared: Prepared, confirming: Promise<Verdict>, watch: Watch, order: number) {
    const keep = (verdict: Verdict) => {
      const { isInvalidated } = watch
      this.copies.forget(watch.key)
      if (!isInvalidated) this.keep(watch.key, prepared, verdict, order)
    }
    return confirming.then(keep, (error) => {
      keep('void')
      throw unconfirmed(this.settings.owner, error)
    })
  }

  private prepare(arg: unknown, key: TableKey, value: unknown, since: number): Prepared {
    const now = this.clock.now()
    this.expiry.known(key, now)?.changed(now)
    return this.snapshots.prepare(arg, key, value, vouched(since), now)
  }

  private keep(key: TableKey, { snapshot }: Prepared, verdict: Verdict, order: number): undefined {
    if (typeof verdict === 'object') this.copies.keep(key, snapshot, verdict.trust, order, this.clock.now())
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
