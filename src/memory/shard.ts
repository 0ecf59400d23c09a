import type { TableKey } from './hash.js'

/**
 * An entry is a row of adjacent cells in one array, so that a hit touches one or two CPU cache lines.
 * An enum, since the build inlines those and not constants.
 */
export enum Cell {
  Hash,
  Key,
  Value,
  Promise,
  /** When the entry's age is counted from, relative to the shard's origin. */
  Since,
  FreshMs,
  Extra,
  /** Lowest is evicted first. */
  Rank,
  /** How long after `Since` the entry is gone. */
  LifeMs,
  Count,
}

const MAX_LOAD = 0.7
const LOAD_AFTER_RESIZE = 0.5
const MIN_LOAD = 0.15
const SMALL_SHARD = 64
/** Times near the origin stay small integers, which V8 keeps in the array itself. */
const MAX_MS_FROM_ORIGIN = 2 ** 30

const NO_ROWS: unknown[] = new Array(Cell.Count).fill(undefined)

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
      const found = cells[at + Cell.Hash]
      if (found === undefined) return -1
      if ((found as number) === hash && cells[at + Cell.Key] === key) return at
    }
  }

  /** The keys that are filed under this very hash, if there are any. */
  keysWith(hash: number): TableKey[] | undefined {
    let keys: TableKey[] | undefined
    for (let at = this.home(hash); this.isUsed(at); at = this.after(at)) {
      if (this.cells[at + Cell.Hash] !== hash) continue
      keys ??= []
      keys.push(this.cells[at + Cell.Key] as TableKey)
    }
    return keys
  }

  isUsed(at: number): boolean {
    return this.cells[at + Cell.Hash] !== undefined
  }

  expiryAt(at: number): number {
    return this.origin + (this.cells[at + Cell.Since] as number) + (this.cells[at + Cell.LifeMs] as number)
  }

  /** Adds a row for a key that is not here, and returns its offset. */
  insert(hash: number, key: TableKey, now: number): number {
    if (this.size + 1 > this.capacity * MAX_LOAD * this.sparseness || now - this.origin > MAX_MS_FROM_ORIGIN)
      this.resize(now)
    const at = this.vacancy(hash)
    this.cells[at + Cell.Hash] = hash
    this.cells[at + Cell.Key] = key
    this.size++
    return at
  }

  /** Empties a row, and moves later rows back so that no probe is cut short. */
  remove(at: number): void {
    const { cells } = this
    let hole = at
    for (let next = this.after(at); this.isUsed(next); next = this.after(next)) {
      const home = this.home(cells[next + Cell.Hash] as number)
      const reachesHole = hole < next ? home <= hole || home > next : home <= hole && home > next
      if (!reachesHole) continue
      for (let column = 0; column < Cell.Count; column++) cells[hole + column] = cells[next + column]
      hole = next
    }
    for (let column = 0; column < Cell.Count; column++) cells[hole + column] = undefined
    this.size--
  }

  shrinkIfSparse(now: number): void {
    if (this.size === 0) {
      this.cells = NO_ROWS
      this.capacity = 1
    } else if (this.size + 4 < this.capacity * MIN_LOAD * this.sparseness) {
      this.resize(now)
    }
  }

  after(at: number): number {
    return at + Cell.Count === this.cells.length ? 0 : at + Cell.Count
  }

  /** The hash's top 8 bits chose the shard; the other 24 are scaled to its capacity. */
  home(hash: number): number {
    return ((((hash & 0xff_ffff) * this.capacity) / 0x100_0000) | 0) * Cell.Count
  }

  /** Small shards can afford to be mostly empty, so that nearly every key is found at the first probe. */
  private get sparseness(): number {
    return this.size < SMALL_SHARD ? 0.25 : 1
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
    this.capacity = Math.ceil((this.size + 4) / (LOAD_AFTER_RESIZE * this.sparseness))
    const cells = new Array(this.capacity * Cell.Count).fill(undefined)
    this.cells = cells
    for (let from = 0; from < old.length; from += Cell.Count) {
      if (old[from + Cell.Hash] === undefined) continue
      const to = this.vacancy(old[from + Cell.Hash] as number)
      for (let column = 0; column < Cell.Count; column++) cells[to + column] = old[from + column]
      cells[to + Cell.Since] = Math.floor(cells[to + Cell.Since] - shift)
    }
  }
}
