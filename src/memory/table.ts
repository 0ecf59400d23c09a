import { type Clock, setTimer, type Timer } from '../time/clock.js'
import type { TableKey } from './key-index.js'
import { RowIndex } from './row-index.js'

export type { TableKey }

/** What a table needs of its rows. It owns `position`, and lowers `uses`. */
export interface Row {
  readonly key: TableKey
  /** May be Infinity. To bring it forward, `add` a new row. */
  readonly expiresAt: number
  /** Set it to `USED` at each use. Eviction passes over the row that many times. */
  uses: number
  position: number
}

export interface TableOptions<Item> {
  clock: Clock
  maxEntries: number
  /** What a new key does to a table full of live rows. */
  whenFull: 'evict' | 'refuse'
  /** A cap on the sum of `bytesOf` over all rows. Only for tables that evict. */
  maxBytes?: number | undefined
  bytesOf?: ((row: Item) => number) | undefined
  onEvict?: (key: TableKey) => void
}

export const MAX_TABLE_ENTRIES = 50_000_000
export const USED = 1

/** Eviction looks no further than this, so that a table of busy rows causes no stall. */
const LONGEST_SEARCH = 64
/** One slice of a sweep, which is about a millisecond of work. */
const BLOCK_ROWS = 4096
const SWEEP_PAUSE_MS = 1000
/** A large table pauses for longer, so that sweeping takes a small share of the time. */
const ROWS_PER_MS_OF_PAUSE = 100

/**
 * The expiring rows behind every in-process feature, with CLOCK eviction. Whoever reads a row checks its
 * expiry, so the background sweep only frees memory.
 */
export class Table<Item extends Row> {
  bytes = 0
  private readonly index: RowIndex<Item>
  private rows: Item[] = []
  /** For each block of `rows`: none of them expires before this. */
  private earliest: number[] = []
  private hand = 0
  private sweepTimer: Timer | undefined = undefined
  private sweepAt = Infinity

  constructor(private readonly options: TableOptions<Item>) {
    this.index = new RowIndex(options.maxEntries)
  }

  get size(): number {
    return this.rows.length
  }

  /** The key's row, even an expired one. */
  row(key: TableKey): Item | undefined {
    return this.index.get(key)
  }

  /** Adds a row, in place of the key's present one. Returns false if there is no room. */
  add(row: Item, now: number): boolean {
    const { maxEntries, maxBytes = Infinity, bytesOf } = this.options
    const bytes = bytesOf?.(row) ?? 0
    const old = this.index.get(row.key)
    if (old) {
      row.uses = old.uses
      this.unlist(old)
    }
    while (this.rows.length >= maxEntries || this.bytes + bytes > maxBytes) {
      if (bytes <= maxBytes && this.makeRoom(now)) continue
      this.index.delete(row.key)
      return false
    }
    this.index.set(row.key, row)
    this.place(row, this.rows.length)
    this.bytes += bytes
    this.planSweep(row.expiresAt + SWEEP_PAUSE_MS)
    return true
  }

  /** Returns whether there was a row, live or not. */
  delete(key: TableKey): boolean {
    const row = this.index.get(key)
    if (row === undefined) return false
    this.index.vacate(key)
    this.unlist(row)
    return true
  }

  clear(): void {
    this.index.clear()
    this.rows = []
    this.earliest = []
    this.bytes = 0
    this.sweepTimer?.cancel()
    this.sweepAt = Infinity
  }

  /** The keys of all rows, live or not. */
  keys(): TableKey[] {
    return this.rows.map(({ key }) => key)
  }

  private place(row: Item, position: number): void {
    const block = Math.floor(position / BLOCK_ROWS)
    this.rows[position] = row
    row.position = position
    this.earliest[block] = Math.min(this.earliest[block] ?? Infinity, row.expiresAt)
  }

  /** The last row fills the gap. */
  private unlist(row: Item): void {
    const last = this.rows.pop() as Item
    if (last !== row) this.place(last, row.position)
    this.bytes -= this.options.bytesOf?.(row) ?? 0
  }

  private remove(row: Item): void {
    this.index.delete(row.key)
    this.unlist(row)
  }

  private makeRoom(now: number): boolean {
    if (this.options.whenFull === 'evict') return this.evict(now)
    const before = this.size
    while (this.size === before) if (!this.sweepOneBlock(now)) return false
    return true
  }

  /** Removes the next row that has expired, or has not been used since the hand last passed it. */
  evict(now: number): boolean {
    const { rows } = this
    for (let passed = 0; rows.length > 0; passed++) {
      if (this.hand >= rows.length) this.hand = 0
      const row = rows[this.hand++] as Item
      const isLive = now < row.expiresAt
      if (isLive && passed < LONGEST_SEARCH && row.uses-- > 0) continue
      this.remove(row)
      if (isLive) this.options.onEvict?.(row.key)
      return true
    }
    return false
  }

  /** Frees the expired rows of the last block that may have any. Returns false if there is none. */
  protected sweepOneBlock(now: number): boolean {
    const block = this.earliest.findLastIndex((time) => time <= now)
    if (block < 0) return false
    const { rows } = this
    this.earliest[block] = Infinity
    for (let at = Math.min(rows.length, (block + 1) * BLOCK_ROWS) - 1; at >= block * BLOCK_ROWS; at--) {
      const row = rows[at] as Item
      if (row.expiresAt <= now) this.remove(row)
      else this.place(row, at)
    }
    return true
  }

  private planSweep(time: number, dueBy?: number): void {
    if (time >= this.sweepAt) return
    const { clock } = this.options
    this.sweepTimer?.cancel()
    this.sweepAt = time
    this.sweepTimer = setTimer(clock, Table.sweeper(new WeakRef(this), dueBy), time - clock.now())
  }

  /** Holds the table weakly, so that a pending sweep does not keep an abandoned one in memory. */
  private static sweeper<Item extends Row>(table: WeakRef<Table<Item>>, dueBy?: number): () => void {
    return () => table.deref()?.sweepSlice(dueBy)
  }

  /** One pass frees all that had expired at its start, `dueBy`, a block at a time. */
  private sweepSlice(dueBy?: number): void {
    const now = this.options.clock.now()
    this.sweepAt = Infinity
    if (this.sweepOneBlock(dueBy ?? now)) {
      this.planSweep(now, dueBy ?? now)
      return
    }
    const pauseMs = Math.max(SWEEP_PAUSE_MS, this.size / ROWS_PER_MS_OF_PAUSE)
    this.planSweep(Math.max(now, Math.min(...this.earliest)) + pauseMs)
  }
}
