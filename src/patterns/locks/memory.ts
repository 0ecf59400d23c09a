import { type Clock, wallNow } from '../../time/clock.js'
import { LiveTable, type MemorySettings } from '../live-table.js'
import type { Claim, Holders } from './holders.js'
import { WaitingLines } from './waiting.js'

/** Tokens start from the time in microseconds, so they go on rising after a restart. */
let lastFencingToken = 0

export class MemoryHolders implements Holders {
  readonly clock: Clock
  readonly lines = new WaitingLines()
  private readonly owners: LiveTable<string>

  constructor(settings: MemorySettings) {
    this.clock = settings.clock
    this.owners = new LiveTable(settings)
  }

  async acquire({ key, owner, ttlMs }: Claim): Promise<number> {
    const now = this.clock.now()
    if (this.owners.seekLive(key, now)) return 0
    this.owners.put(key, owner, now, now + ttlMs)
    lastFencingToken = Math.max(lastFencingToken + 1, Math.floor(wallNow(this.clock) * 1000))
    return lastFencingToken
  }

  async extend({ key, owner, ttlMs }: Claim): Promise<boolean> {
    const now = this.clock.now()
    if (this.owners.get(key, now) !== owner) return false
    this.owners.expiresAt = Math.max(this.owners.expiresAt, now + ttlMs)
    return true
  }

  async release({ key, owner }: Claim): Promise<boolean> {
    return this.owners.get(key, this.clock.now()) === owner && this.owners.delete(key)
  }

  retryInMs(key: string): number {
    const now = this.clock.now()
    return this.owners.seekLive(key, now) ? this.owners.expiresAt - now : 0
  }
}
