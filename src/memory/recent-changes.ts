import type { Clock } from '../time/clock.js'
import { ExpiringMap } from './expiring-map.js'
import type { TableKey } from './table.js'

const MAX_NAMES = 1_000_000

/** When each of many things last changed, by a number that only rises. Each is remembered for `keepMs`. */
export class RecentChanges {
  keepMs = 0
  latest = -Infinity
  /** Everything counts as changed then. */
  private floor = -Infinity
  private readonly changes: ExpiringMap<number>

  constructor(private readonly clock: Clock) {
    this.changes = new ExpiringMap({ clock, maxEntries: MAX_NAMES, whenFull: 'refuse' })
  }

  record(name: TableKey, when: number, now = this.clock.now()): void {
    this.latest = Math.max(this.latest, when)
    if (!this.changes.prolong(name, when, now, now + this.keepMs)) this.recordAll(this.latest)
  }

  forget(name: TableKey): void {
    if (this.changes.size > 0) this.changes.delete(name)
  }

  recordAll(when: number): void {
    if (this.changes.size > 0) this.changes.clear()
    this.latest = this.floor = when
  }

  of(name: TableKey): number {
    const row = this.changes.size > 0 ? this.changes.row(name) : undefined
    return row ? Math.max(row.value, this.floor) : this.floor
  }

  /** The latest change of any of the tags. The empty one stands for all. */
  ofTags(tags: readonly string[] | undefined): number {
    let latest = -Infinity
    for (const tag of tags ?? []) latest = Math.max(latest, tag === '' ? this.latest : this.of(tag))
    return latest
  }
}
