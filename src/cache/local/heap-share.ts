import { processWide } from '../../process-wide.js'

/** A table whose entries count toward the process's share. */
interface Tenant {
  readonly bytes: number
  evict(now: number): boolean
}

/** The tables are added up again after this many more bytes, so that few entries cause any work. */
const STEP_BYTES = 2 ** 20

let heapLimitBytes = 0

export function quarterOfHeap(): number {
  heapLimitBytes ||= process.getBuiltinModule('node:v8').getHeapStatistics().heap_size_limit
  return heapLimitBytes / 4
}

/** Keeps all entries that have no `maxBytes` of their own within a quarter of the heap limit, together. */
class HeapShare {
  private tenants: { readonly table: WeakRef<Tenant>; now(): number }[] = []
  private headroomBytes = STEP_BYTES

  join(table: Tenant, now: () => number): void {
    this.tenants = this.tenants.filter((tenant) => tenant.table.deref())
    this.tenants.push({ table: new WeakRef(table), now })
  }

  added(bytes: number): void {
    this.headroomBytes -= bytes
    if (this.headroomBytes < 0) this.makeRoom()
  }

  /** The largest table gives way, so that one resource of large values cannot push out all the others. */
  private makeRoom(): void {
    const limitBytes = quarterOfHeap()
    const live = this.tenants.flatMap(({ table, now }) => {
      const held = table.deref()
      return held ? [{ table: held, now: now() }] : []
    })
    const total = () => live.reduce((sum, { table }) => sum + table.bytes, 0)
    for (
      let excess = total() + STEP_BYTES - limitBytes;
      excess > 0 && total() > 0;
      excess = total() + STEP_BYTES - limitBytes
    ) {
      const { table, now } = live.reduce((a, b) => (b.table.bytes > a.table.bytes ? b : a))
      const goal = table.bytes - excess
      while (table.bytes > goal && table.evict(now));
    }
    this.headroomBytes = limitBytes - total()
  }
}

export const heapShare = processWide('heapShare', () => new HeapShare())
