import { type Clock, wallNow } from '../../time/clock.js'
import type { MemorySettings } from '../live-table.js'
import { type Cells, type Deadline, type ExpireCondition, notACounter, wrongType } from './cells.js'
import type { Cell } from './memory-hash.js'
import { MemoryKeys } from './memory-keys.js'

const COUNTER = /^(0|-?[1-9]\d*)$/

const CONDITIONS: Record<ExpireCondition, (present: number, wanted: number) => boolean> = {
  NX: (present) => present === Infinity,
  XX: (present) => present !== Infinity,
  GT: (present, wanted) => wanted > present,
  LT: (present, wanted) => wanted < present,
}

function textOf(cell: Cell<unknown>): string {
  if (typeof cell.value === 'string') return cell.value
  throw wrongType()
}

function timeOf({ kind, ms }: Deadline, clock: Clock, now: number): number {
  if (kind === 'PX') return now + ms
  // A tick between the two readings would make one date two different times, for GT and LT. A tick can
  // only make the offset smaller, and it cannot fall within both readings.
  const offset = () => clock.now() - wallNow(clock)
  return ms + Math.max(offset(), offset())
}

/** Redis's rules of expiry, which are the same for keys and for fields. */
export function memoryCells(settings: MemorySettings): Cells {
  const { clock } = settings
  const keys = new MemoryKeys(settings)
  const cells: Cells = {
    async get(place, slideMs) {
      const now = clock.now()
      const cell = keys.find(place, now)
      if (cell === undefined) return undefined
      const text = textOf(cell)
      if (slideMs !== undefined) keys.put(place, text, now, now + slideMs)
      return text
    },
    async set(place, value, expiry, condition) {
      const now = clock.now()
      const cell = keys.find(place, now)
      if (condition === (cell ? 'NX' : 'XX')) return false
      const kept = expiry.kind === 'KEEPTTL' && cell ? cell.expiresAt : Infinity
      keys.put(place, value, now, 'ms' in expiry ? timeOf(expiry, clock, now) : kept)
      return true
    },
    async increment(place, by, deadline) {
      const now = clock.now()
      const cell = keys.find(place, now) ?? { value: '0', expiresAt: Infinity }
      const text = textOf(cell)
      const count = Number(text) + by
      if (!COUNTER.test(text) || ![Number(text), count].every(Number.isSafeInteger)) throw notACounter()
      const expiresAt =
        deadline && cell.expiresAt === Infinity ? timeOf(deadline, clock, now) : cell.expiresAt
      keys.put(place, String(count), now, expiresAt)
      return count
    },
    async expire(place, deadline, condition) {
      const now = clock.now()
      const cell = keys.find(place, now)
      const expiresAt = timeOf(deadline, clock, now)
      if (cell === undefined || (condition && !CONDITIONS[condition](cell.expiresAt, expiresAt))) return false
      keys.put(place, cell.value, now, expiresAt)
      return true
    },
    async ttlMs(place) {
      const now = clock.now()
      const cell = keys.find(place, now)
      if (cell === undefined) return 'missing'
      return cell.expiresAt === Infinity ? 'persistent' : Math.ceil(cell.expiresAt - now)
    },
    persist: (place) => cells.expire(place, { kind: 'PX', ms: Infinity }, 'XX'),
    delete: (place) => cells.expire(place, { kind: 'PX', ms: 0 }, undefined),
    async fieldsOf(key) {
      const now = clock.now()
      return keys.findHash(key, now)?.entries(now) ?? []
    },
  }
  return cells
}
