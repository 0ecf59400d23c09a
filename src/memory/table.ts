import { type Clock, setTimer, type Timer } from '../time/clock.js'
import {
  endAlike,
  firstDifference,
  fullHash,
  HashKind,
  quickHash,
  type TableKey,
  windowHash,
} from './hash.js'
import { Cell, Shard } from './shard.js'

export type { TableKey }

export interface TableOptions<Extra> {
  clock: Clock
  maxEntries: number
  /** What a new key does to a table full of live entries. */
  whenFull: 'evict' | 'refuse'
  /** A cap on the sum of `bytesOf` over all entries. Only for tables that evict. */
  maxBytes?: number | undefined
  bytesOf?: (extra: Extra | undefined) => number
  onEvict?: (key: TableKey) => void
}

export const MAX_TABLE_ENTRIES = 50_000_000

const ENTRIES_PER_SHARD = 4096
const MAX_SHARDS = 256
/** A few keys share a quick hash by chance, which is no reason to compute a second one on every miss. */
const MAX_KEYS_PER_HASH = 3
const EVICTION_SAMPLE = 5
const EXPIRED_RANK = -(2 ** 31)
/** In a larger table, fetching a kept promise from memory is slower than making a new one. */
const KEEP_PROMISES_UP_TO = 8192
/** About a millisecond of work. */
const SWEEP_ROWS_PER_SLICE = 4096
const SWEEP_PAUSE_MS = 1000
const MAX_SHARD_REST_MS = 30_000

/**
 * The expiring map behind every in-process feature. Time is an argument of each read, so the background
 * sweep only frees memory.
 *
 * Besides `get` and `set`, it has a cursor: `seek` selects an entry, and the accessors read and change it
 * without allocating. The selection holds until the next call that takes a key.
 */
export class ExpiringTable<Value, Extra = undefined> {
  size = 0
  bytes = 0
  private shards: Shard[] = []
  private readonly shardMask: number
  /** How many entries are filed under each kind of hash. A key takes the cheapest that no other key has. */
  private readonly filed = [0, 0, 0]
  /** Where the first two keys with one quick hash differed. */
  private differsAt = 0
  /** Counts insertions. An entry's rank is this count when it was added or, with a bonus, last used. */
  private tick = 0
  private shard = new Shard()
  private at = 0
  private sweepTimer: Timer | undefined = undefined
  private sweepAt = Infinity
  private sweepNext = 0

  constructor(private readonly options: TableOptions<Extra>) {
    const shardCount = 2 ** Math.ceil(Math.log2(Math.ceil(options.maxEntries / ENTRIES_PER_SHARD)))
    this.shardMask = (Math.min(shardCount, MAX_SHARDS) - 1) | 0
    this.clear()
  }

  /** The key's value, unless it is missing or expired. */
  get(key: TableKey, now: number): Value | undefined {
    if (!this.seekLive(key, now)) return undefined
    this.markUsed()
    return this.value
  }

  /** Adds or replaces an entry, and selects it. Returns false if there is no room. `expiresAt` may be Infinity. */
  set(key: TableKey, value: Value, now: number, expiresAt: number, extra?: Extra): boolean {
    const { maxEntries, maxBytes = Infinity, bytesOf } = this.options
    const bytes = bytesOf ? bytesOf(extra) : 0
    let rank = this.tick
    if (this.seek(key)) {
      rank = Math.max(0, ((this.cell(Cell.Rank) as number) - rank) | 0) + rank
      if (bytesOf === undefined) return this.fill(value, now, expiresAt, extra, rank)
      this.remove(this.shard, this.at)
    }
    if (bytes > maxBytes) return false
    const hash = this.unusedHash(key)
    while (this.size >= maxEntries || this.bytes + bytes > maxBytes) {
      if (!this.makeRoom(hash, now)) return false
    }

    ;(this.filed[hash & HashKind.Mask] as number)++
    this.at = this.selectShard(hash).insert(hash, key, now)
    this.size++
    this.bytes += bytes
    this.tick = (this.tick + 1) | 0
    return this.fill(value, now, expiresAt, extra, rank)
  }

  /** Returns whether there was an entry, live or not. */
  delete(key: TableKey): boolean {
    if (!this.seek(key)) return false
    this.remove(this.shard, this.at)
    return true
  }

  /** Every key, expired ones too. The table must not change meanwhile. */
  *keys(): Iterable<TableKey> {
    for (const shard of this.shards) {
      for (let at = 0; at < shard.cells.length; at += Cell.Count) {
        if (shard.isUsed(at)) yield shard.cells[at + Cell.Key] as TableKey
      }
    }
  }

  clear(): void {
    this.shards = Array.from({ length: this.shardMask + 1 }, () => new Shard())
    this.size = this.bytes = this.sweepNext = 0
    this.filed.fill(0)
    this.sweepTimer?.cancel()
    this.sweepAt = Infinity
  }

  /** Selects the key's entry, even an expired one. */
  seek(key: TableKey): boolean {
    const hash = quickHash(key)
    return this.seekAt(hash, key) || (typeof key === 'string' && this.seekCollided(key, hash))
  }

  /** Selects the key's entry, unless it has expired. */
  seekLive(key: TableKey, now: number): boolean {
    return this.seek(key) && now < this.expiresAt
  }

  get value(): Value {
    return this.cell(Cell.Value) as Value
  }

  set value(value: Value) {
    this.shard.cells[this.at + Cell.Value] = value
    this.shard.cells[this.at + Cell.Promise] = undefined
  }

  get extra(): Extra | undefined {
    return this.cell(Cell.Extra) as Extra | undefined
  }

  /** The time that the entry's age counts from: when it was set, unless `setAge` said otherwise. */
  get since(): number {
    return this.shard.origin + (this.cell(Cell.Since) as number)
  }

  /** The age given to `setAge`, for the owner's use. */
  get freshMs(): number {
    return this.cell(Cell.FreshMs) as number
  }

  get expiresAt(): number {
    return this.shard.expiryAt(this.at)
  }

  set expiresAt(time: number) {
    const { shard } = this
    shard.cells[this.at + Cell.LifeMs] = Math.floor(time - this.since)
    if (time >= shard.earliestExpiry) return
    shard.earliestExpiry = time
    this.planSweep(Math.max(time, shard.restUntil) + SWEEP_PAUSE_MS)
  }

  setAge(since: number, freshMs: number): void {
    const { expiresAt, shard } = this
    shard.cells[this.at + Cell.Since] = Math.floor(since - shard.origin)
    shard.cells[this.at + Cell.FreshMs] = Math.floor(freshMs)
    this.expiresAt = expiresAt
  }

  /** The selected entry's age, with the entry marked as used, if that is under both `freshMs` and `limitMs`. Else -1. */
  useIfFresh(now: number, limitMs: number): number {
    const { at, shard } = this
    const { cells } = shard
    const ageMs = now - shard.origin - (cells[at + Cell.Since] as number)
    if (ageMs >= (cells[at + Cell.FreshMs] as number) || ageMs >= limitMs) return -1
    cells[at + Cell.Rank] = (this.tick + this.size) | 0
    return ageMs
  }

  /** Protects the selected entry from eviction for about two turnovers of the table. */
  markUsed(): void {
    this.shard.cells[this.at + Cell.Rank] = (this.tick + this.size) | 0
  }

  /** The selected value, as a resolved promise. */
  resolved(): Promise<Value> {
    const { cells } = this.shard
    const { at } = this
    if (this.size > KEEP_PROMISES_UP_TO) return Promise.resolve(cells[at + Cell.Value] as Value)
    cells[at + Cell.Promise] ??= Promise.resolve(cells[at + Cell.Value])
    return cells[at + Cell.Promise] as Promise<Value>
  }

  private cell(column: number): unknown {
    return this.shard.cells[this.at + column]
  }

  private selectShard(hash: number): Shard {
    const shard = this.shards[(hash >>> 24) & this.shardMask] as Shard
    this.shard = shard
    return shard
  }

  private seekCollided(key: string, quick: number): boolean {
    const { filed } = this
    if (filed[HashKind.Window] !== 0 && this.seekAt(windowHash(key, this.differsAt, quick), key)) return true
    return filed[HashKind.Full] !== 0 && this.seekAt(fullHash(key), key)
  }

  private seekAt(hash: number, key: TableKey): boolean {
    this.at = this.selectShard(hash).find(hash, key)
    return this.at >= 0
  }

  private unusedHash(key: TableKey): number {
    const quick = quickHash(key)
    if (typeof key !== 'string') return quick
    const rivals = this.selectShard(quick).keysWith(quick)
    return rivals === undefined ? quick : this.hashAmong(rivals, key, quick)
  }

  private hashAmong(rivals: TableKey[], key: string, quick: number): number {
    const alike = rivals.find((rival) => endAlike(key, rival))
    if (alike === undefined && rivals.length < MAX_KEYS_PER_HASH) return quick
    if (this.filed[HashKind.Window] === 0) this.differsAt = firstDifference(key, String(alike ?? rivals[0]))
    const window = windowHash(key, this.differsAt, quick)
    return this.selectShard(window).keysWith(window) === undefined ? window : fullHash(key)
  }

  private fill(value: Value, now: number, expiresAt: number, extra: Extra | undefined, rank: number): true {
    const { cells, origin } = this.shard
    const { at } = this
    cells[at + Cell.Since] = Math.floor(now - origin)
    cells[at + Cell.FreshMs] = 0
    cells[at + Cell.Value] = value
    cells[at + Cell.Extra] = extra
    cells[at + Cell.Rank] = rank | 0
    cells[at + Cell.Promise] = undefined
    this.expiresAt = expiresAt
    return true
  }

  private remove(shard: Shard, at: number): void {
    this.size--
    ;(this.filed[(shard.cells[at + Cell.Hash] as number) & HashKind.Mask] as number)--
    if (this.options.bytesOf) this.bytes -= this.options.bytesOf(shard.cells[at + Cell.Extra] as Extra)
    shard.remove(at)
  }

  private makeRoom(hash: number, now: number): boolean {
    if (this.options.whenFull === 'evict') return this.evict(hash, now)
    const before = this.size
    return this.shards.some((shard) => {
      if (shard.earliestExpiry <= now) this.sweepShard(shard, now)
      return this.size < before
    })
  }

  /** Removes an expired entry or the lowest ranked, out of a few where the new one will go, which is anywhere. */
  private evict(hash: number, now: number): boolean {
    if (this.size === 0) return false
    let wanted = Math.min(EVICTION_SAMPLE, this.size)
    let victimShard = this.shard
    let victim = 0
    let lowest = 2 ** 31 - 1
    for (let next = hash >>> 24; wanted > 0; next++) {
      const shard = this.shards[next & this.shardMask] as Shard
      let at = shard.home(hash)
      const { cells } = shard
      const mayHoldExpired = shard.earliestExpiry <= now
      let left = Math.min(wanted, shard.size)
      for (wanted -= left; left > 0; at = shard.after(at)) {
        if (cells[at + Cell.Rank] === undefined) continue
        left--
        const isExpired = mayHoldExpired && shard.expiryAt(at) <= now
        const rank = isExpired ? EXPIRED_RANK : ((cells[at + Cell.Rank] as number) - this.tick) | 0
        if (rank >= lowest) continue
        lowest = rank
        victimShard = shard
        victim = at
      }
    }
    const key = victimShard.cells[victim + Cell.Key] as TableKey
    this.remove(victimShard, victim)
    if (lowest > EXPIRED_RANK) this.options.onEvict?.(key)
    return true
  }

  private planSweep(time: number): void {
    if (time >= this.sweepAt) return
    const { clock } = this.options
    this.sweepTimer?.cancel()
    this.sweepAt = time
    this.sweepTimer = setTimer(clock, ExpiringTable.sweeper(new WeakRef(this)), time - clock.now())
  }

  /** Holds the table weakly, so that a pending sweep does not keep an abandoned one in memory. */
  private static sweeper(table: WeakRef<{ sweepSlice(): void }>): () => void {
    return () => table.deref()?.sweepSlice()
  }

  /** Frees expired entries for about a millisecond, and plans the next slice. */
  sweepSlice(): void {
    const now = this.options.clock.now()
    const dueAt = (shard: Shard) => Math.max(shard.earliestExpiry, shard.restUntil)
    this.sweepAt = Infinity
    for (let rows = 0; this.sweepNext < this.shards.length; this.sweepNext++) {
      if (rows >= SWEEP_ROWS_PER_SLICE) {
        this.planSweep(now)
        return
      }
      const shard = this.shards[this.sweepNext] as Shard
      if (dueAt(shard) > now) continue
      rows += shard.capacity
      this.sweepShard(shard, now)
    }
    this.sweepNext = 0
    this.planSweep(Math.max(now, Math.min(...this.shards.map(dueAt))) + SWEEP_PAUSE_MS)
  }

  private sweepShard(shard: Shard, now: number): void {
    let earliest = Infinity
    let rest = 0
    // Backwards, so that each removal finds the rows after it already gone and has little to move.
    for (let at = shard.cells.length - Cell.Count; at >= 0; at -= Cell.Count) {
      while (shard.isUsed(at) && shard.expiryAt(at) <= now) this.remove(shard, at)
    }
    for (let at = 0; at < shard.cells.length; at += Cell.Count) {
      if (!shard.isUsed(at)) continue
      earliest = Math.min(earliest, shard.expiryAt(at))
      rest += Math.min(MAX_SHARD_REST_MS, (shard.expiryAt(at) - now) / 4)
    }
    shard.earliestExpiry = earliest
    shard.restUntil = now + Math.floor(rest / (shard.size || 1))
    shard.shrinkIfSparse(now)
  }
}
