import { wallNow } from '../../time/clock.js'
import { LiveTable, type MemorySettings } from '../live-table.js'
import type { Claim, Holders } from './holders.js'
import { WaitingLines } from './waiting.js'

/** Tokens start from the time in microseconds, so they go on rising after a restart. */
let lastFencingToken = 0

/** All waiters are in this process, so `lines` alone keeps their order. */
export function memoryHolders(settings: MemorySettings): Holders {
  const { clock } = settings
  const holds = new LiveTable<{ readonly owner: string | undefined; readonly until: number }>(settings)
  const hold = (key: string, owner: string | undefined, now: number, until: number) =>
    holds.put(key, { owner, until }, now, until)

  async function acquire({ key, owner, ttlMs }: Claim): Promise<number> {
    const now = clock.now()
    if (holds.get(key, now)) return 0
    hold(key, owner, now, now + ttlMs)
    lastFencingToken = Math.max(lastFencingToken + 1, Math.floor(wallNow(clock) * 1000))
    return lastFencingToken
  }

  return {
    clock,
    lines: new WaitingLines(settings),
    acquire,
    takeTurn: acquire,
    async leaveLine() {},
    retryInMs(key) {
      const now = clock.now()
      return (holds.get(key, now)?.until ?? now) - now
    },
    async extend({ key, owner }, ttlMs) {
      const now = clock.now()
      const held = holds.get(key, now)
      if (held?.owner !== owner) return false
      hold(key, owner, now, Math.max(held.until, now + ttlMs))
      return true
    },
    async release({ key, owner }, keepMs) {
      const now = clock.now()
      if (holds.get(key, now)?.owner !== owner) return false
      if (keepMs > 0) hold(key, undefined, now, now + keepMs)
      else holds.delete(key)
      return true
    },
  }
}
