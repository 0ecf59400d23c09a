import { InvalidationError } from '../errors.js'
import { ignore } from '../ignore.js'
import { KeyMap } from '../memory/key-map.js'
import type { TableKey } from '../memory/table.js'
import type { Trust } from '../policy/details.js'
import type { Core } from './core.js'
import { nextOrder } from './order.js'
import type { RedisWrite } from './redis/write.js'
import type { Snapshot } from './snapshot.js'

interface Fence {
  writers: number
  /** How many writes and invalidations have touched the key while it was fenced. */
  changes: number
}

/** Invalidations and writes. Each takes effect in this process at once, and then in Redis. */
export class Writer {
  private readonly fences = new KeyMap<Fence>()

  constructor(private readonly core: Core) {}

  isFenced(key: TableKey): boolean {
    return this.fences.get(key) !== undefined
  }

  /** Returns a promise only where there is something to wait for. */
  invalidate(keys: TableKey[]): Promise<void> | undefined {
    const { tier } = this.core
    for (const key of keys) this.announce(key, true)
    return tier && this.confirmed(tier.startWrite(keys).drop())
  }

  async clear(): Promise<void> {
    const { tier, meter } = this.core
    for (const { writer } of this.core.twins()) writer.forgetAll()
    meter.cleared()
    if (tier) await this.confirmed(tier.clear())
  }

  set(key: TableKey, arg: unknown, value: unknown): Promise<void> | undefined {
    const { tier, meter, clock } = this.core
    const now = clock.now()
    let snapshot: Snapshot
    try {
      snapshot = this.snapshotOf(arg, key, value, now, now)
    } catch (error) {
      // The old value is out of date even though the new one cannot be kept.
      return Promise.resolve(this.invalidate([key])).then(() => Promise.reject(error))
    }
    for (const { writer } of this.core.twins())
      writer.overtake(key, writer === this && !tier ? snapshot : undefined)
    meter.invalidated(key)
    return tier?.set(key, snapshot)
  }

  writeThrough<Result>(key: TableKey, arg: unknown, change: () => Result | PromiseLike<Result>) {
    const since = this.core.clock.now()
    return this.write([key], change, (result) =>
      this.snapshotOf(arg, key, result, since, this.core.clock.now()),
    )
  }

  /** With `through`, what it makes of the result is cached for the one key. */
  async write<Result>(
    keys: TableKey[],
    change: () => Result | PromiseLike<Result>,
    through?: (result: Result) => Snapshot,
  ) {
    const { tier, shared, settings } = this.core
    const writers = this.core.twins().map(({ writer }) => writer)
    for (const writer of writers) for (const key of keys) writer.raiseFence(key)
    const remote = tier?.startWrite(keys)
    const order = nextOrder()
    tier?.namespace.began()
    try {
      if (remote) await this.fence(remote, through !== undefined, settings.isStrong)
      let result: Result
      let snapshot: Snapshot | undefined
      try {
        result = await change()
        snapshot = through?.(result)
        if (shared.tags.changedSince(snapshot?.tags, order)) snapshot = undefined
      } catch (error) {
        // The change may have reached the source before it failed. A drop that fails too is retried.
        await this.finish(keys, remote, undefined)?.catch(ignore)
        throw error
      }
      const dropping = this.finish(keys, remote, snapshot)
      if (dropping) await this.confirmed(dropping, result)
      return result
    } finally {
      for (const writer of writers) for (const key of keys) writer.lowerFence(key)
      tier?.namespace.ended(1)
    }
  }

  /** Drops the key's entry, or replaces it with `next`, and cancels its loads, in this process only. */
  private overtake(key: TableKey, next?: Snapshot): void {
    const { entries, reader, tier } = this.core
    const fence = this.fences.get(key)
    if (fence) fence.changes++
    if (next && !fence) entries.replace(key, next)
    else entries.drop(key)
    reader.cancel(key)
    tier?.replacements.delete(key)
  }

  forgetAll(): void {
    this.core.tier?.replacements.clear()
    this.core.entries.clear(this.core.clock.now())
    this.core.reader.cancelAll()
    for (const fence of this.fences.values()) fence.changes++
  }

  /** A strategy that has been shown the new value already knows of the change. */
  private announce(key: TableKey, tellsStrategy: boolean): void {
    const { expiry, meter, clock } = this.core
    for (const { writer } of this.core.twins()) writer.overtake(key)
    if (tellsStrategy && expiry.strategy) expiry.known(key, clock.now())?.changed(clock.now())
    meter.invalidated(key)
  }

  private async fence(remote: RedisWrite, wantsLease: boolean, isRequired: boolean): Promise<void> {
    try {
      await remote.fence(wantsLease)
    } catch (error) {
      if (!isRequired) return
      // Some fences may have been set all the same.
      remote.drop().catch(ignore)
      throw error
    }
  }

  private snapshotOf(arg: unknown, key: TableKey, value: unknown, since: number, now: number): Snapshot {
    const { snapshots, expiry } = this.core
    expiry.known(key, now)?.changed(now)
    return snapshots.make(
      arg,
      key,
      value,
      { startedAt: since, since, lagMs: 0, isStale: false, tags: undefined },
      now - since,
      now,
    )
  }

  private finish(keys: TableKey[], remote: RedisWrite | undefined, snapshot: Snapshot | undefined) {
    for (const key of keys) this.announce(key, snapshot === undefined)
    const key = keys[0] as TableKey
    // The two changes are this write's own start and end.
    const written = () => (this.fences.get(key)?.changes === 2 ? snapshot : undefined)
    const keep = (trust?: Trust) => {
      if (snapshot && written()) this.core.entries.keep(key, snapshot, this.core.clock.now(), trust)
    }
    if (remote === undefined) keep()
    return remote?.drop(written(), keep)
  }

  private raiseFence(key: TableKey): void {
    const fence = this.fences.get(key) ?? { writers: 0, changes: 0 }
    fence.writers++
    this.fences.set(key, fence)
    this.overtake(key)
  }

  private lowerFence(key: TableKey): void {
    const fence = this.fences.get(key) as Fence
    if (--fence.writers === 0) this.fences.delete(key)
    // Flights that began under the fence cache nothing, so later reads should not join them.
    this.core.reader.cancel(key)
  }

  private async confirmed(drop: Promise<void>, result?: unknown): Promise<void> {
    try {
      await drop
    } catch (error) {
      throw unconfirmed(this.core.settings.owner, error, result)
    }
  }
}

export function unconfirmed(owner: string, cause: unknown, result?: unknown): InvalidationError {
  const message = `${owner}: Redis did not confirm the invalidation, so other instances may still serve the old value. It is retried in the background until the cache is closed.`
  return new InvalidationError(message, cause, result)
}
