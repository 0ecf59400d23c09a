import { KeyIndex } from '../../memory/key-index.js'
import type { TableKey } from '../../memory/table.js'

/** Notices whether a key is invalidated while work on it is under way. */
export class Watch<Flight = unknown> {
  isInvalidated = false
  /** The newest flight for the key. Reads that come after an invalidation have a new watch, and so cannot join it. */
  flight: Flight | undefined = undefined
  /** The order of the newest load whose value was kept, which an older one must not replace. */
  keptOrder = 0
  users = 0

  constructor(readonly key: TableKey) {}
}

/** The watches of one resource. All who work on a key share one, until it is invalidated. */
export class Watches {
  private readonly byKey = new KeyIndex<Watch>()
  /** Once set, invalidations no longer arrive here, so every watch counts as invalidated. */
  isCutOff = false

  find<Flight>(key: TableKey): Watch<Flight> | undefined {
    return this.byKey.get(key) as Watch<Flight> | undefined
  }

  /** Each call needs a `close`. */
  open<Flight>(key: TableKey): Watch<Flight> {
    let watch = this.find<Flight>(key)
    if (watch === undefined) {
      watch = new Watch(key)
      if (this.isCutOff) watch.isInvalidated = true
      else this.byKey.set(key, watch)
    }
    watch.users++
    return watch
  }

  close(watch: Watch): void {
    if (--watch.users === 0 && !watch.isInvalidated) this.byKey.delete(watch.key)
  }

  invalidate(key: TableKey): void {
    const watch = this.byKey.get(key)
    if (watch === undefined) return
    watch.isInvalidated = true
    this.byKey.delete(key)
  }

  invalidateAll(): void {
    for (const watch of this.byKey.values()) watch.isInvalidated = true
    this.byKey.clear()
  }
}
