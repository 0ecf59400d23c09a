import { liveShare } from '../live-share.js'
import { bytesOfRow, heapFull, LiveTable, type MemorySettings, storeFull } from '../live-table.js'
import { type Place, wrongType } from './cells.js'
import { type Cell, MemoryHash } from './memory-hash.js'

/** A hash changes in place, and a row's size may not. So the row has the size as of the last write. */
type Stored = string | { readonly hash: MemoryHash; readonly bytes: number }

const bytesOf = ({ key, value }: { key: unknown; value: Stored }) =>
  typeof value === 'string' ? bytesOfRow(key, value) : bytesOfRow(key, '') + value.bytes

/** Where a keyspace's strings and hashes are kept in process. */
export class MemoryKeys {
  private readonly table: LiveTable<Stored>

  constructor(private readonly settings: MemorySettings) {
    this.table = new LiveTable(settings, bytesOf)
  }

  /** The cell, unless it is missing or has expired. */
  find({ key, field }: Place, now: number): Cell<string | MemoryHash> | undefined {
    if (field !== undefined) return this.findHash(key, now)?.find(field, now)
    const row = this.table.row(key)
    if (row === undefined || now >= row.expiresAt) return undefined
    const { value } = row
    if (typeof value === 'string') return row as Cell<string>
    const { hash } = value
    return hash.isEmpty(now) ? undefined : { value: hash, expiresAt: hash.keyExpiresAt }
  }

  findHash(key: string, now: number): MemoryHash | undefined {
    const value = this.find({ key, field: undefined }, now)?.value
    if (typeof value === 'string') throw wrongType()
    return value
  }

  /** Writes the cell, or removes it if `expiresAt` has come. */
  put({ key, field }: Place, value: string | MemoryHash, now: number, expiresAt: number): void {
    if (typeof value !== 'string') this.putHash(key, value, now, expiresAt)
    else if (field === undefined) this.putString(key, value, now, expiresAt)
    else this.putField(key, field, value, now, expiresAt)
  }

  private putString(key: string, value: string, now: number, expiresAt: number): void {
    const old = this.table.row(key)
    const freedBytes = old && now < old.expiresAt ? bytesOf(old) : 0
    if (now < expiresAt && !liveShare.take(bytesOfRow(key, value) - freedBytes)) throw heapFull(this.settings)
    this.table.put(key, value, now, expiresAt)
  }

  private putHash(key: string, hash: MemoryHash, now: number, expiresAt = hash.keyExpiresAt): void {
    hash.keyExpiresAt = expiresAt
    this.table.put(key, { hash, bytes: hash.bytes }, now, hash.goneAt)
  }

  private putField(key: string, field: string, value: string, now: number, expiresAt: number): void {
    const { settings } = this
    const hash = this.findHash(key, now) ?? new MemoryHash()
    if (!hash.hasRoomFor(field, settings.maxEntries, now)) throw storeFull(settings, 'fields in one hash')
    const keyBytes = hash.bytes === 0 ? bytesOfRow(key, '') : 0
    const takeRoom = () => liveShare.take(keyBytes + bytesOfRow(field, value) - hash.bytesOf(field))
    if (now < expiresAt && !takeRoom()) {
      hash.freeExpired(now)
      this.putHash(key, hash, now)
      if (!takeRoom()) throw heapFull(settings)
    }
    hash.put(field, value, now, expiresAt)
    this.putHash(key, hash, now)
  }
}
