import { LiveTable, type MemorySettings, storeFull } from '../live-table.js'
import { type FieldCells, type KeyCells, wrongType } from './cells.js'
import { type Cell, MemoryCells } from './memory-cells.js'
import { MemoryHash } from './memory-hash.js'

export class MemoryKeys extends MemoryCells<MemoryHash> implements KeyCells {
  private readonly table: LiveTable<string | MemoryHash>

  constructor(readonly settings: MemorySettings) {
    super(settings.clock)
    this.table = new LiveTable(settings)
  }

  fieldsOf(key: string): FieldCells {
    return new MemoryFields(this, key)
  }

  find(key: string, now: number): Cell<string | MemoryHash> | undefined {
    const row = this.table.row(key)
    if (row === undefined || now >= row.expiresAt) return undefined
    const { value } = row
    if (typeof value === 'string') return row
    return value.isEmpty(now) ? undefined : { value, expiresAt: value.keyExpiresAt }
  }

  put(key: string, value: string | MemoryHash, now: number, expiresAt: number): void {
    if (typeof value !== 'string') value.keyExpiresAt = expiresAt
    this.table.put(key, value, now, typeof value === 'string' ? expiresAt : value.goneAt)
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
    hash.put(field, value, now, expiresAt)
    this.keys.put(this.key, hash, now, hash.keyExpiresAt)
  }

  private findHash(now: number): MemoryHash | undefined {
    const value = this.keys.find(this.key, now)?.value
    if (typeof value === 'string') throw wrongType()
    return value
  }
}
