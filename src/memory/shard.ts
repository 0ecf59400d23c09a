import type { TableKey } from './hash.js'

// An entry is a row of adjacent cells in one array, so that a hit touches one or two CPU cache lines.
export const HASH = 0
export const KEY = 1
/** When the entry's age is counted from, relative to the shard's origin. */
export const SINCE = 2
export const FRESH_MS = 3
export const VALUE = 4
export const EXTRA = 5
/** Lowest is evicted first. */
export const RANK = 6
export const PROMISE = 7
/** How long after SINCE the entry is gone. */
export const LIFE_MS = 8
export const ROW = 9

const MAX_LOAD = 0.7
const LOAD_AFTER_RESIZE = 0.5
const MIN_LOAD = 0.15
/** Times near the origin stay small integers, which V8 keeps in the array itself. */
const MAX_MS_FROM_ORIGIN = 2 ** 30

const NO_ROWS: unknown[] = new Array(ROW).fill(undefined)

/** An open-addressed hash table with linear probing, small enough to resize or scan without a stall. */
export class Shard {
  cells = NO_ROWS
  capacity = 1
  origin = 0
  size = 0
  /** No entry expires before this. */
  earliestExpiry = Infinity
  /** Sweeping is not worth it before this. */
  restUntil = -Infinity

  /** The offset of the key's row, or -1. */
  find(hash: number, key: TableKey): number {
    const { cells } = this
    for (let at = this.home(hash); ; at = this.after(at)) {
      const found = cells[at + HASH]
      if (found === undefined) return -1
      if ((found as number) === hash && cells[at + KEY] === key) return at
    }
  }

  /** A key that is filed under this very hash, if there is one. */
  keyWith(hash: number): TableKey | undefined {
    for (let at = this.home(hash); this.isUsed(at); at = this.after(at)) {
      if (this.cells[at + HASH] === hash) return this.cells[at + KEY] as TableKey
    }
    return undefined
  }

  isUsed(at: number): boolean {
    return this.cells[at + HASH] !== undefined
  }

  expiryAt(at: number): number {
    return this.origin + (this.cells[at + SINCE] as number) + (this.cells[at + LIFE_MS] as number)
  }

  /** Adds a row for a key that is not here, and returns its offset. */
  insert(hash: number, key: TableKey, now: number): number {
    if (this.size + 1 > this.capacity * MAX_LOAD || now - this.origin > MAX_MS_FROM_ORIGIN) this.resize(now)
    const at = this.vacancy(hash)
    this.cells[at + HASH] = hash
    this.cells[at + KEY] = key
    this.size++
    return at
  }

  /** Empties a row, and moves later rows back so that no probe is cut short. */
  remove(at: number): void {
    const { cells } = this
    let hole = at
    for (let next = this.after(at); this.isUsed(next); next = this.after(next)) {
      const home = this.home(cells[next + HASH] as number)
      const reachesHole = hole < next ? home <= hole || home > next : home <= hole && home > next
      if (!reachesHole) continue
      for (let column = 0; column < ROW; column++) cells[hole + column] = cells[next + column]
      hole = next
    }
    for (let column = 0; column < ROW; column++) cells[hole + column] = undefined
    this.size--
  }

  shrinkIfSparse(now: number): void {
    if (this.size === 0) {
      this.cells = NO_ROWS
      this.capacity = 1
    } else if (this.size + 4 < this.capacity * MIN_LOAD) {
      this.resize(now)
    }
  }

  after(at: number): number {
    return at + ROW === this.cells.length ? 0 : at + ROW
  }

  /** The hash's top 8 bits chose the shard; the other 24 are scaled to its capacity. */
  private home(hash: number): number {
    return (((hash & 0xff_ffff) * this.capacity * 2 ** -24) | 0) * ROW
  }

  private vacancy(hash: number): number {
    let at = this.home(hash)
    while (this.isUsed(at)) at = this.after(at)
    return at
  }

  private resize(now: number): void {
    const old = this.cells
    const shift = Math.floor(now) - this.origin
    this.origin += shift
    this.capacity = Math.ceil((this.size + 4) / LOAD_AFTER_RESIZE)
    const cells = new Array(this.capacity * ROW).fill(undefined)
    this.cells = cells
    for (let from = 0; from < old.length; from += ROW) {
      if (old[from + HASH] === undefined) continue
      const to = this.vacancy(old[from + HASH] as number)
      for (let column = 0; column < ROW; column++) cells[to + column] = old[from + column]
      cells[to + SINCE] = Math.floor(cells[to + SINCE] - shift)
    }
  }
}
