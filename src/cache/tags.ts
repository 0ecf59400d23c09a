import { ExpiringTable } from '../memory/table.js'
import type { Clock } from '../time/clock.js'
import { ANY_TAG } from './keys.js'
import { nextOrder } from './order.js'

const MAX_STAMPS = 1_000_000

/** When each tag was last invalidated. Entries check their own tags against it, so invalidating costs O(1). */
export class TagStamps {
  /** The order of the latest invalidation of any tag. */
  latest = 0
  /** Stamps up to this order may have been lost, so every tag counts as invalidated then. */
  private forgottenUpTo = 0
  private forgottenAt = -Infinity
  private keepMs = 0
  private readonly stamps: ExpiringTable<number>

  constructor(private readonly clock: Clock) {
    this.stamps = new ExpiringTable({ clock, maxEntries: MAX_STAMPS, whenFull: 'refuse' })
  }

  /** Makes stamps outlive a resource's entries and loads. */
  outlive(lifeMs: number): void {
    this.keepMs = Math.max(this.keepMs, lifeMs)
  }

  invalidate(tag: string): void {
    const now = this.clock.now()
    this.latest = nextOrder()
    this.stamps.set(ANY_TAG, this.latest, now, now + this.keepMs)
    if (this.stamps.set(tag, this.latest, now, now + this.keepMs)) return
    this.stamps.clear()
    this.forgottenUpTo = this.latest
    this.forgottenAt = now
  }

  /** Whether any of the tags was invalidated after `order`. */
  changedSince(tags: readonly string[] | undefined, order: number): boolean {
    if (tags === undefined || order >= this.latest) return false
    return (
      order < this.forgottenUpTo || tags.some((tag) => this.stamps.seek(tag) && this.stamps.value > order)
    )
  }

  lastChangeAt(tags: readonly string[] | undefined): number {
    const changeAt = (tag: string) => (this.stamps.seek(tag) ? this.stamps.since : this.forgottenAt)
    return Math.max(...(tags ?? []).map(changeAt))
  }

  clear(): void {
    this.stamps.clear()
  }
}
