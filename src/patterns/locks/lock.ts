import { setTimer, type Timer } from '../../time/clock.js'
import { type Duration, parseLifetime } from '../../time/duration.js'
import { LockLostError } from '../errors.js'
import type { Claim, Holders } from './holders.js'
import { checkBeforeReads } from './signal.js'

/** A lock that was acquired. Its members may be destructured. */
export interface Lock {
  /** Higher than that of every earlier holder. Have the protected resource refuse writes with a lower one. */
  readonly fencingToken: number
  /** Aborts with a `LockLostError` when the TTL runs out or the lock is found lost, but not on a release. */
  readonly signal: AbortSignal
  /** Keeps the lock for at least `ttl` from now, by default its own TTL. False if it was no longer held. */
  extend(ttl?: Duration): Promise<boolean>
  /** Frees the lock. False if it was no longer held; whoever holds it now keeps it. */
  release(): Promise<boolean>
}

const RENEWALS_PER_TTL = 3
const LOST = 'The lock expired or was taken before it was released. Another holder may have run meanwhile.'

export class HeldLock implements Lock {
  private state: 'held' | 'lost' | 'released' = 'held'
  private isReleasing = false
  /** Made on first use: a signal and its timer cost more than the rest of a lock. */
  private controller: AbortController | undefined = undefined
  private expiryTimer: Timer | undefined = undefined
  private renewalTimer: Timer | undefined = undefined
  /** A release before this time leaves the lock taken until then. */
  private keptUntil: number | undefined = undefined

  /** `heldUntil` counts from when the request was sent, so it is never later than the store's own expiry. */
  constructor(
    private readonly holders: Holders,
    private readonly claim: Claim,
    readonly fencingToken: number,
    private heldUntil: number,
  ) {}

  get signal(): AbortSignal {
    if (this.controller === undefined) {
      this.controller = new AbortController()
      checkBeforeReads(this.controller.signal, () => {
        if (this.state === 'held') this.watchExpiry()
      })
    }
    this.watchExpiry()
    return this.controller.signal
  }

  readonly extend = async (ttl?: Duration): Promise<boolean> => {
    const ttlMs = ttl === undefined ? this.claim.ttlMs : parseLifetime('extend: ttl', ttl)
    if (this.state !== 'held') return false
    const sentAt = this.holders.clock.now()
    if (await this.holders.extend(this.claim, ttlMs)) {
      this.heldUntil = Math.max(this.heldUntil, sentAt + ttlMs)
      return this.state === 'held'
    }
    // Our own release may have overtaken the extension; it will tell which.
    if (!this.isReleasing) this.end('lost')
    return false
  }

  readonly release = async (): Promise<boolean> => {
    if (this.state === 'released' || this.isReleasing) return false
    this.isReleasing = true
    this.renewalTimer?.cancel()
    try {
      const keepMs = this.keptUntil === undefined ? 0 : Math.max(0, this.keptUntil - this.holders.clock.now())
      const wasHeld = await this.holders.release(this.claim, keepMs)
      this.end(wasHeld ? 'released' : 'lost')
      this.holders.lines.first(this.claim.key)?.wake()
      return wasHeld
    } finally {
      this.isReleasing = false
    }
  }

  /** Renews the lock while `work` runs, and releases it after. */
  async guard<Result>(work: (lock: Lock) => Result, holdAtLeastMs = 0): Promise<Awaited<Result>> {
    if (holdAtLeastMs > 0) this.keptUntil = this.holders.clock.now() + holdAtLeastMs
    this.planRenewal()
    let result: Awaited<Result>
    try {
      result = await work(this)
    } finally {
      const wasInTime = this.holders.clock.now() < this.heldUntil
      // If Redis fails now, the lock frees itself. Work that ended within the TTL was protected all the same.
      await this.release().catch(() => this.end(wasInTime ? 'released' : 'lost'))
    }
    if (this.state === 'lost') throw new LockLostError(LOST, result)
    return result
  }

  private planRenewal(): void {
    const renew = () => {
      // Planned first, so that a renewal that hangs or fails does not hold up the next.
      this.planRenewal()
      this.extend().catch(() => this.watchExpiry())
    }
    if (this.state !== 'held') return
    this.renewalTimer = setTimer(this.holders.clock, renew, Math.ceil(this.claim.ttlMs / RENEWALS_PER_TTL))
  }

  private watchExpiry(): void {
    const { clock } = this.holders
    const leftMs = this.heldUntil - clock.now()
    if (this.state !== 'held' || leftMs <= 0) {
      this.end('lost')
      return
    }
    const onDue = () => {
      this.expiryTimer = undefined
      this.watchExpiry()
    }
    this.expiryTimer ??= setTimer(clock, onDue, leftMs)
  }

  /** The first ending stands. */
  private end(state: 'lost' | 'released'): void {
    if (this.state === 'held') this.state = state
    this.expiryTimer?.cancel()
    this.renewalTimer?.cancel()
    if (this.state === 'lost') this.controller?.abort(new LockLostError(LOST))
  }
}
