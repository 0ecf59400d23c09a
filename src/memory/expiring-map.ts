import { type Row, Table, type TableKey, USED } from './table.js'

interface ValueRow<Value> extends Row {
  value: Value
  expiresAt: number
}

/** A table of plain values. */
export class ExpiringMap<Value> extends Table<ValueRow<Value>> {
  /** The key's value, unless it is missing or expired. */
  get(key: TableKey, now: number): Value | undefined {
    const row = this.row(key)
    if (row === undefined || now >= row.expiresAt) return undefined
    row.uses = USED
    return row.value
  }

  /** Like `set`, but never shortens a key's life, and so can reuse its row. Not for tables that count bytes. */
  prolong(key: TableKey, value: Value, now: number, expiresAt: number): boolean {
    const row = this.row(key)
    if (row === undefined) return this.set(key, value, now, expiresAt)
    row.value = value
    row.expiresAt = Math.max(row.expiresAt, expiresAt)
    return true
  }

  /** Adds or replaces a value. Returns false if there is no room. */
  set(key: TableKey, value: Value, now: number, expiresAt: number): boolean {
    return this.add({ key, value, expiresAt, uses: 0, position: 0 }, now)
  }
}
