import { liveShare } from '../live-share.js'
import { bytesOfRow, heapFull, LiveTable, type MemorySettings, storeFull } from '../live-table.js'
import { type FieldCells, type KeyCells, wrongType } from './cells.js'
import { type Cell, MemoryCells } from './memory-cells.js'
import { MemoryHash } from './memory-hash.js'

/** A hash changes in place, and a row's size may not. So the row has the size as of the last write. */
type Stored = string | { readonly hash: MemoryHash; readonly bytes: number }

const bytesOf = ({ key, value }: { key: unknown; value: Stored }) =>
  typeof value === 'string' ? bytesOfRow(key, value) : bytesOfRow(key, '') + value.bytes

export class MemoryKeys extends MemoryCells<MemoryHash> implements KeyCells {
  private readonly table: LiveTable<Stored>

  constructor(readonly settings: MemorySettings) {
    super(settings.clock)
    this.table = new LiveTable(settings, bytesOf)
  }

  fieldsOf(key: string): FieldCells {
    return new MemoryFields(this, key)
  }

  find(key: string, now: number): Cell<string | MemoryHash> | undefined {
    const row = this.table.row(key)
    if (row === undefined || now >= row.expiresAt) return undefined
    const { value } = row
    if (typeof value === 'string') return row as Cell<string>
    const { hash } = value
    return hash.isEmpty(now) ? undefined : { value: hash, expiresAt: hash.keyExpiresAt }
  }

  put(key: string, value: string | MemoryHash, now: number, expiresAt: number): void {
    if (typeof value !== 'string') {
      value.keyExpiresAt = expiresAt
      this.table.put(key, { hash: value, bytes: value.bytes }, now, value.goneAt)
      return
    }
    const old = this.table.row(key)
    const freedBytes = old && now < old.expiresAt ? bytesOf(old) : 0
    if (now < expiresAt && !liveShare.take(bytesOfRow(key, value) - freedBytes)) throw heapFull(this.settings)
    this.table.put(key, value, now, expiresAt)
  }
}

class MemoryFields extends MemoryCells<never> implements FieldCells {
  constructor(
    private readonly keys: MemoryKeys,
    private readonly key: string,
  ) {
    super(keys.settings.clock)
  }

  async entries(): Promise<[string, string][]> {
    const now = this.clock.now()
    return this.findHash(now)?.entries(now) ?? []
  }

  protected find(field: string, now: number): Cell<string> | undefined {
    return this.findHash(now)?.find(field, now)
  }

  protected put(field: string, value: string, now: number, expiresAt: number): void {
    const { settings } = this.keys
    const hash = this.findHash(now) ?? new MemoryHash()
    if (!hash.hasRoomFor(field, settings.maxEntries, now)) throw storeFull(settings, 'fields in one hash')
    if (now < expiresAt) this.takeRoom(hash, field, value, now)
    hash.put(field, value, now, expiresAt)
    this.keys.put(this.key, hash, now, hash.keyExpiresAt)
  }

  private takeRoom(hash: MemoryHash, field: string, value: string, now: number): void {
    const keyBytes = hash.bytes === 0 ? bytesOfRow(this.key, '') : 0
    const take = () => liveShare.take(keyBytes + bytesOfRow(field, value) - hash.bytesOf(field))
    if (take()) return
    hash.freeExpired(now)
    this.keys.put(this.key, hash, now, hash.keyExpiresAt)
    if (!take()) throw heapFull(this.keys.settings)
  }

  private findHash(now: number): MemoryHash | undefined {
    const value = this.keys.find(this.key, now)?.value
    if (typeof value === 'string') throw wrongType()
    return value
  }
}
