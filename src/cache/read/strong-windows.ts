import { ExpiringMap } from '../../memory/expiring-map.js'
import type { TableKey } from '../../memory/table.js'
import type { Clock } from '../../time/clock.js'
import { formatDuration } from '../../time/duration.js'
import type { Meter } from '../meter.js'
import type { Settings } from '../settings/resource.js'

const WARN_AFTER_WINDOWS = 10
const MAX_KEYS = 10_000

/** Notices a strong key that is written so often that its commit window never ends. */
export class StrongWindows {
  /** By key: since when each read has found it in a window. */
  private readonly uncachedSince: ExpiringMap<number>

  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly meter: Meter,
  ) {
    this.uncachedSince = new ExpiringMap({ clock, maxEntries: MAX_KEYS, whenFull: 'evict' })
  }

  /** Whether a key that changed at that time is still in its window. */
  holdsBack(key: TableKey, changedAt: number): boolean {
    const { owner, commitWindowMs } = this.settings
    const now = this.clock.now()
    if (commitWindowMs === 0 || now >= changedAt + commitWindowMs) {
      this.uncachedSince.delete(key)
      return false
    }
    const since = this.uncachedSince.get(key, now) ?? now
    this.uncachedSince.set(key, since, now, now + 2 * commitWindowMs)
    if (now - since >= WARN_AFTER_WINDOWS * commitWindowMs) {
      this.meter.warn(
        'STRONG_UNCACHED',
        `${owner}: a key has stayed uncached for ${formatDuration(now - since)}, since it is written again before each ` +
          "commit window ends. Write inside cache.transaction(), or set commitWindow: '0s' if each write commits by itself.",
      )
    }
    return true
  }
}
