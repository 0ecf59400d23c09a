import { OptionError, StoreError } from '../../errors.js'
import { checkFunction, checkName, checkOptionNames, describe } from '../../options.js'
import { systemClock } from '../../time/clock.js'
import { type Duration, formatDuration, parseDuration, parseLifetime } from '../../time/duration.js'
import { checkKey, checkPatternOptions, type PatternKey, type PatternOptions } from '../arguments.js'
import { LockTimeoutError } from '../errors.js'
import { sharedState } from '../live-table.js'
import { randomText } from '../secrets.js'
import type { Holders } from './holders.js'
import { HeldLock, type Lock } from './lock.js'
import { MemoryHolders } from './memory.js'
import { redisHolders } from './redis.js'

/** What `createLocks` takes. */
export interface LocksOptions extends PatternOptions {
  /** Locks with the same name and key exclude each other. */
  name: string
  /** How long a lock is held unless it is extended or released, and so how long a dead holder blocks others. */
  ttl: Duration
}

/** How to wait for a lock. */
export interface AcquireOptions {
  /** How long to wait before rejecting with a `LockTimeoutError`. By default 30 s, or twice `ttl` if longer. */
  wait?: Duration | undefined
  /** Ends the wait, which then rejects with the signal's reason. It has no effect on a lock once held. */
  signal?: AbortSignal | undefined
}

const DEFAULT_WAIT_MS = 30_000

/** Locks by key, each held by one caller at a time for a limited time. `createLocks` makes them. */
export class Locks {
  /** The name that they were declared with. */
  readonly name: string
  /** How long a lock is held unless it is extended or released. */
  readonly ttlMs: number
  private readonly holders: Holders
  private readonly label: string
  private ownerPrefix: string | undefined = undefined
  private claims = 0

  /** @internal */
  constructor(options: LocksOptions) {
    checkPatternOptions('createLocks', options, ['name', 'ttl'])
    const { store, clock = systemClock } = options
    this.name = checkName('createLocks: name', options.name)
    this.ttlMs = parseLifetime('createLocks: ttl', options.ttl)
    this.label = `The lock set ${JSON.stringify(this.name)}`
    this.holders =
      store.kind === 'memory'
        ? sharedState(store, this.label, options, (settings) => new MemoryHolders(settings))
        : redisHolders(store.link, this.name, this.ttlMs, clock)
  }

  /** Takes the lock if it is free, and gives `undefined` if not. The lock does not renew itself. */
  tryAcquire(key: PatternKey): Promise<Lock | undefined> {
    return this.attempt(key)
  }

  /** Waits for the lock, or rejects with a `LockTimeoutError`. The lock does not renew itself. */
  acquire(key: PatternKey, options: AcquireOptions = {}): Promise<Lock> {
    return this.waitFor(key, options)
  }

  /**
   * Waits for the lock, renews it while `work` runs, releases it, and gives what `work` returned. If the
   * lock was lost on the way, it rejects with a `LockLostError` once `work` has ended.
   */
  async withLock<Result>(
    key: PatternKey,
    work: (lock: Lock) => Result,
    options: AcquireOptions = {},
  ): Promise<Awaited<Result>> {
    checkFunction('withLock: the second argument', work)
    return (await this.waitFor(key, options)).guard(work)
  }

  private async attempt(key: PatternKey): Promise<HeldLock | undefined> {
    const { holders, ttlMs } = this
    this.ownerPrefix ??= randomText(12)
    const claim = { key: checkKey('The key', key), owner: this.ownerPrefix + this.claims++, ttlMs }
    const sentAt = holders.clock.now()
    try {
      const token = await holders.acquire(claim)
      return token === 0 ? undefined : new HeldLock(holders, claim, token, sentAt + ttlMs)
    } catch (error) {
      // Redis may have granted it all the same, to nobody. If this fails too, the TTL frees it.
      if (error instanceof StoreError) holders.release(claim).catch(() => {})
      throw error
    }
  }

  private async waitFor(given: PatternKey, options: AcquireOptions): Promise<HeldLock> {
    const key = checkKey('The key', given)
    const waitMs = this.checkWait(options)
    const { signal } = options
    const { clock, lines } = this.holders
    const deadline = clock.now() + waitMs
    signal?.throwIfAborted()
    const atOnce = waitMs === 0 || lines.first(key) === undefined ? await this.attempt(key) : undefined
    if (atOnce) return atOnce

    const waiter = lines.join(key)
    try {
      for (let failures = 0, now = clock.now(); now < deadline; now = clock.now()) {
        const retryInMs = lines.first(key) === waiter ? this.holders.retryInMs(key, failures++) : Infinity
        await waiter.pause(clock, Math.min(deadline - now, retryInMs), signal)
        signal?.throwIfAborted()
        const lock = lines.first(key) === waiter ? await this.attempt(key) : undefined
        if (lock) return lock
      }
    } finally {
      lines.leave(key, waiter)
    }
    throw new LockTimeoutError(
      `${this.label}: the key was still locked after a wait of ${formatDuration(waitMs)}.`,
    )
  }

  private checkWait(options: AcquireOptions): number {
    checkOptionNames('acquire', options, ['wait', 'signal'])
    const { wait, signal } = options
    if (signal !== undefined && typeof signal?.throwIfAborted !== 'function') {
      throw new OptionError(`acquire: signal must be an AbortSignal, got ${describe(signal)}.`)
    }
    return wait === undefined
      ? Math.max(DEFAULT_WAIT_MS, 2 * this.ttlMs)
      : parseDuration('acquire: wait', wait)
  }
}

/** Declares a set of locks that expire, with fencing tokens. */
export function createLocks(options: LocksOptions): Locks {
  return new Locks(options)
}
