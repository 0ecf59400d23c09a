import { type Clock, wallNow } from '../../time/clock.js'
import {
  type Cells,
  type Deadline,
  type ExpireCondition,
  type Expiry,
  type KeyTtl,
  notACounter,
  wrongType,
} from './cells.js'

export interface Cell<Value> {
  readonly value: Value
  /** Infinity if it is persistent. */
  readonly expiresAt: number
}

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

/** Redis's rules of expiry, over any place that keeps cells. `Other` is what it may hold besides strings. */
export abstract class MemoryCells<Other> implements Cells {
  constructor(protected readonly clock: Clock) {}

  /** The cell, unless it is missing or has expired. */
  protected abstract find(name: string, now: number): Cell<string | Other> | undefined
  /** Writes the cell, or removes it if `expiresAt` has come. */
  protected abstract put(name: string, value: string | Other, now: number, expiresAt: number): void

  async get(name: string, slideMs: number | undefined): Promise<string | undefined> {
    const now = this.clock.now()
    const cell = this.find(name, now)
    if (cell === undefined) return undefined
    const text = textOf(cell)
    if (slideMs !== undefined) this.put(name, text, now, now + slideMs)
    return text
  }

  async set(name: string, value: string, expiry: Expiry, condition: 'NX' | 'XX' | undefined) {
    const now = this.clock.now()
    const cell = this.find(name, now)
    if (condition === (cell ? 'NX' : 'XX')) return false
    const kept = expiry.kind === 'KEEPTTL' && cell ? cell.expiresAt : Infinity
    this.put(name, value, now, 'ms' in expiry ? this.timeOf(expiry, now) : kept)
    return true
  }

  async increment(name: string, by: number, deadline: Deadline | undefined): Promise<number> {
    const now = this.clock.now()
    const cell = this.find(name, now) ?? { value: '0', expiresAt: Infinity }
    const text = textOf(cell)
    const count = Number(text) + by
    if (!COUNTER.test(text) || ![Number(text), count].every(Number.isSafeInteger)) throw notACounter()
    const expiresAt = deadline && cell.expiresAt === Infinity ? this.timeOf(deadline, now) : cell.expiresAt
    this.put(name, String(count), now, expiresAt)
    return count
  }

  async expire(name: string, deadline: Deadline, condition: ExpireCondition | undefined) {
    const now = this.clock.now()
    const cell = this.find(name, now)
    const expiresAt = this.timeOf(deadline, now)
    if (cell === undefined || (condition && !CONDITIONS[condition](cell.expiresAt, expiresAt))) return false
    this.put(name, cell.value, now, expiresAt)
    return true
  }

  async ttlMs(name: string): Promise<KeyTtl> {
    const now = this.clock.now()
    const cell = this.find(name, now)
    if (cell === undefined) return 'missing'
    return cell.expiresAt === Infinity ? 'persistent' : Math.ceil(cell.expiresAt - now)
  }

  async persist(name: string): Promise<boolean> {
    const now = this.clock.now()
    const cell = this.find(name, now)
    if (cell === undefined || cell.expiresAt === Infinity) return false
    this.put(name, cell.value, now, Infinity)
    return true
  }

  async delete(name: string): Promise<boolean> {
    const now = this.clock.now()
    const cell = this.find(name, now)
    if (cell !== undefined) this.put(name, cell.value, now, now)
    return cell !== undefined
  }

  private timeOf({ kind, ms }: Deadline, now: number): number {
    if (kind === 'PX') return now + ms
    // A tick between the two readings would make one date two different times, for GT and LT. A tick can
    // only make the offset smaller, and it cannot fall within both readings.
    const offset = () => this.clock.now() - wallNow(this.clock)
    return ms + Math.max(offset(), offset())
  }
}
