import { quarterOfHeap } from '../cache/local/heap-share.js'
import { processWide } from '../process-wide.js'

interface Tenant {
  readonly bytes: number
  freeSomeExpired(): boolean
}

/** Keeps the values that may not be evicted within a quarter of the heap limit, together. Caches have another. */
class LiveShare {
  private tenants: WeakRef<Tenant>[] = []
  /** Never more than the true room, so the tables are added up only when this runs out. */
  private headroomBytes = 2 ** 20

  join(table: Tenant): void {
    this.tenants = [...this.tenants.filter((tenant) => tenant.deref()), new WeakRef(table)]
  }

  /** Takes room for a table to grow by `bytes`. False if there is none. */
  take(bytes: number): boolean {
    if (bytes <= 0) return true
    if (bytes > this.headroomBytes && !this.findRoom(bytes)) return false
    this.headroomBytes -= bytes
    return true
  }

  private findRoom(bytes: number): boolean {
    const tables = this.tenants.flatMap((tenant) => tenant.deref() ?? [])
    do this.headroomBytes = tables.reduce((room, table) => room - table.bytes, quarterOfHeap())
    while (bytes > this.headroomBytes && tables.some((table) => table.freeSomeExpired()))
    return bytes <= this.headroomBytes
  }
}

export const liveShare = processWide('liveShare', () => new LiveShare())
