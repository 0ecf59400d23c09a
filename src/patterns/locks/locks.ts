import { OptionError, StoreError } from '../../errors.js'
import { ignore } from '../../ignore.js'
import { checkFunction, checkName, checkOptionNames, describe } from '../../options.js'
import { type Duration, formatDuration, parseDuration, parseLifetime } from '../../time/duration.js'
import { checkKey, checkPatternOptions, type PatternKey, type PatternOptions } from '../arguments.js'
import { LockTimeoutError } from '../errors.js'
import { memorySettings, sharedState } from '../live-table.js'
import { randomText } from '../random-text.js'
import type { Claim, Holders } from './holders.js'
import { HeldLock, type Lock } from './lock.js'
import { memoryHolders } from './memory.js'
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

/** How long `tryWithLock` keeps its lock. */
export interface TryWithLockOptions {
  /** Keeps the lock this long from when it was taken, however soon the work ends, fails or dies. */
  holdAtLeast?: Duration | undefined
}

/** Whether `tryWithLock` got the lock, and if so what the work returned. */
export type TryWithLockResult<Result> =
  { readonly ran: true; readonly result: Result } | { readonly ran: false; readonly result: undefined }

const DEFAULT_WAIT_MS = 30_000
const NO_WAIT = { wait: '0s' }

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
    const { store } = options
    this.name = checkName('createLocks: name', options.name)
    this.ttlMs = parseLifetime('createLocks: ttl', options.ttl)
    this.label = `The lock set ${JSON.stringify(this.name)}`
    this.holders =
      store.kind === 'memory'
        ? sharedState(store, this.label, options, memoryHolders)
        : redisHolders(store.link, this.name, this.ttlMs, memorySettings(this.label, options))
  }

  /** Takes the lock if it is free and nobody waits for it, or gives `undefined`. It does not renew itself. */
  tryAcquire(key: PatternKey): Promise<Lock | undefined> {
    return this.take(key, this.ttlMs, NO_WAIT, () => undefined)
  }

  /** Waits for the lock, or rejects with a `LockTimeoutError`. The lock does not renew itself. */
  acquire(key: PatternKey, options: AcquireOptions = {}): Promise<Lock> {
    return this.take(key, this.ttlMs, options, this.timedOut)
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
    return (await this.take(key, this.ttlMs, options, this.timedOut)).guard(work)
  }

  /** Like `withLock`, but does not wait: if the lock is taken, `work` does not run, and `ran` is false. */
  async tryWithLock<Result>(
    key: PatternKey,
    work: (lock: Lock) => Result,
    options: TryWithLockOptions = {},
  ): Promise<TryWithLockResult<Awaited<Result>>> {
    checkFunction('tryWithLock: the second argument', work)
    checkOptionNames('tryWithLock', options, ['holdAtLeast'])
    const { holdAtLeast = '0s' } = options
    const holdMs = parseDuration('tryWithLock: holdAtLeast', holdAtLeast)
    // Taken for the whole hold at once, so that neither a crash nor a failed release cuts it short.
    const lock = await this.take(key, Math.max(this.ttlMs, holdMs), NO_WAIT, () => undefined)
    return lock ? { ran: true, result: await lock.guard(work, holdMs) } : { ran: false, result: undefined }
  }

  /** Takes the lock if it is free, and otherwise waits in line. `giveUp` is called if that was in vain. */
  private async take<Else>(
    key: PatternKey,
    ttlMs: number,
    options: AcquireOptions,
    giveUp: (ms: number) => Else,
  ) {
    const { holders } = this
    this.ownerPrefix ??= randomText(12)
    const claim = { key: checkKey('The key', key), owner: this.ownerPrefix + this.claims++, ttlMs }
    const waitMs = this.checkWait(options)
    const { signal } = options
    signal?.throwIfAborted()
    const cameAt = holders.clock.now()
    try {
      const token = holders.lines.first(claim.key) ? 0 : await holders.acquire(claim)
      if (token > 0) return new HeldLock(holders, claim, token, cameAt + ttlMs)
      const lock = waitMs > 0 && (await this.waitInLine(claim, cameAt, cameAt + waitMs, signal))
      if (lock) return lock
    } catch (error) {
      // Redis may have granted a claim that failed, to nobody. If the release fails too, the TTL frees it.
      if (error instanceof StoreError) holders.release(claim, 0).catch(ignore)
      throw error
    }
    signal?.throwIfAborted()
    return giveUp(waitMs)
  }

  private readonly timedOut = (ms: number): never => {
    throw new LockTimeoutError(
      `${this.label}: the key was still locked after a wait of ${formatDuration(ms)}.`,
    )
  }

  /** Gives `undefined` once the deadline has passed or the signal has aborted. */
  private async waitInLine(claim: Claim, cameAt: number, deadline: number, signal: AbortSignal | undefined) {
    const { holders } = this
    const { clock, lines } = holders
    const waiter = lines.join(claim.key)
    let place: { ahead: number; since: number } | undefined
    try {
      while (!signal?.aborted) {
        let pauseMs = Infinity
        const now = clock.now()
        if (lines.first(claim.key) === waiter) {
          const answer = await holders.takeTurn(claim, now - cameAt)
          if (answer > 0) return new HeldLock(holders, claim, answer, now + claim.ttlMs)
          if (place?.ahead !== -answer) place = { ahead: -answer, since: now }
          pauseMs = holders.retryInMs(claim.key, place.ahead, now - place.since)
        }
        if (now >= deadline) break
        await waiter.pause(clock, Math.min(pauseMs, deadline - clock.now()), signal)
      }
    } finally {
      lines.leave(claim.key, waiter)
    }
    // If this fails, the place lapses by itself.
    if (place) await holders.leaveLine(claim).catch(ignore)
    return undefined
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
