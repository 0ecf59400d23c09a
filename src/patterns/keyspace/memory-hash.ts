import { bytesOfRow } from '../live-table.js'

export interface Cell<Value> {
  readonly value: Value
  /** Infinity if it is persistent. */
  readonly expiresAt: number
}

/** A hash in process. Expired fields are hidden at once, and freed at a constant cost per write. */
export class MemoryHash {
  /** The expiry of the key itself, which the fields' own do not change. */
  keyExpiresAt = Infinity
  /** Of the fields that have not been freed. */
  bytes = 0
  private readonly fields = new Map<string, Cell<string>>()
  private persistentFields = 0
  /** Bounds on the expiries of the other fields. */
  private earliest = Infinity
  private latest = -Infinity
  private writesUntilSweep = 0

  /** By then, nothing is left of it. */
  get goneAt(): number {
    if (this.fields.size === 0) return -Infinity
    return Math.min(this.keyExpiresAt, this.persistentFields > 0 ? Infinity : this.latest)
  }

  find(field: string, now: number): Cell<string> | undefined {
    const cell = this.fields.get(field)
    return cell !== undefined && now < cell.expiresAt ? cell : undefined
  }

  entries(now: number): [string, string][] {
    this.sweep(now)
    return Array.from(this.fields, ([field, { value }]) => [field, value])
  }

  isEmpty(now: number): boolean {
    if (this.persistentFields > 0 || (this.fields.size > 0 && now < this.earliest)) return false
    for (const [field, { expiresAt }] of this.fields) {
      if (now < expiresAt) return false
      this.free(field)
    }
    return true
  }

  bytesOf(field: string): number {
    const cell = this.fields.get(field)
    return cell ? bytesOfRow(field, cell.value) : 0
  }

  freeExpired(now: number): void {
    if (this.earliest <= now) this.sweep(now)
  }

  hasRoomFor(field: string, maxFields: number, now: number): boolean {
    if (this.fields.size >= maxFields) this.freeExpired(now)
    return this.fields.size < maxFields || this.fields.has(field)
  }

  put(field: string, value: string, now: number, expiresAt: number): void {
    if (this.fields.get(field)?.expiresAt === Infinity) this.persistentFields--
    if (expiresAt <= now) {
      this.free(field)
    } else {
      this.bytes += bytesOfRow(field, value) - this.bytesOf(field)
      this.fields.set(field, { value, expiresAt })
      this.count(expiresAt)
    }
    if (--this.writesUntilSweep < 0) this.sweep(now)
  }

  private free(field: string): void {
    this.bytes -= this.bytesOf(field)
    this.fields.delete(field)
  }

  private count(expiresAt: number): void {
    if (expiresAt === Infinity) this.persistentFields++
    else this.latest = Math.max(this.latest, expiresAt)
    this.earliest = Math.min(this.earliest, expiresAt)
  }

  private sweep(now: number): void {
    this.persistentFields = 0
    this.earliest = Infinity
    this.latest = -Infinity
    for (const [field, { expiresAt }] of this.fields) {
      if (now < expiresAt) this.count(expiresAt)
      else this.free(field)
    }
    this.writesUntilSweep = this.fields.size >> 1
  }
}
