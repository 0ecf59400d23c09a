import { type Clock, wallNow } from '../../time/clock.js'
import { LiveTable, type MemorySettings } from '../live-table.js'
import type { Claim, Holders } from './holders.js'
import { WaitingLines } from './waiting.js'

/** Tokens start from the time in microseconds, so they go on rising after a restart. */
let lastFencingToken = 0

interface Hold {
  readonly owner: string | undefined
  readonly until: number
}

/** All waiters are in this process, so `lines` alone keeps their order. */
export class MemoryHolders implements Holders {
  readonly clock: Clock
  readonly lines: WaitingLines
  private readonly holds: LiveTable<Hold>

  constructor(settings: MemorySettings) {
    this.clock = settings.clock
    this.lines = new WaitingLines(settings)
    this.holds = new LiveTable(settings)
  }

  async acquire({ key, owner, ttlMs }: Claim): Promise<number> {
    const now = this.clock.now()
    if (this.holds.get(key, now)) return 0
    this.hold(key, owner, now, now + ttlMs)
    lastFencingToken = Math.max(lastFencingToken + 1, Math.floor(wallNow(this.clock) * 1000))
    return lastFencingToken
  }

  takeTurn(claim: Claim): Promise<number> {
    return this.acquire(claim)
  }

  async leaveLine(): Promise<void> {}

  retryInMs(key: string): number {
    const now = this.clock.now()
    return (this.holds.get(key, now)?.until ?? now) - now
  }

  async extend({ key, owner, ttlMs }: Claim): Promise<boolean> {
    const now = this.clock.now()
    const hold = this.holds.get(key, now)
    if (hold?.owner !== owner) return false
    this.hold(key, owner, now, Math.max(hold.until, now + ttlMs))
    return true
  }

  async release({ key, owner }: Claim, keepMs: number): Promise<boolean> {
    const now = this.clock.now()
    if (this.holds.get(key, now)?.owner !== owner) return false
    if (keepMs > 0) this.hold(key, undefined, now, now + keepMs)
    else this.holds.delete(key)
    return true
  }

  private hold(key: string, owner: string | undefined, now: number, until: number): void {
    this.holds.put(key, { owner, until }, now, until)
  }
}
