import { ExpiringMap } from '../../memory/expiring-map.js'
import type { MemorySettings } from '../live-table.js'
import type { Texts } from './texts.js'

/** Unlike the other patterns' tables this one evicts, since it holds a cache. */
export function memoryTexts({ clock, maxEntries }: MemorySettings): Texts {
  const table = new ExpiringMap<string>({ clock, maxEntries, whenFull: 'evict' })
  return {
    get: async (key) => table.get(key, clock.now()),
    async set(key, text, ttlMs) {
      const now = clock.now()
      table.set(key, text, now, now + ttlMs)
    },
    delete: async (key) => table.get(key, clock.now()) !== undefined && table.delete(key),
    async *keyPages() {
      const keys = Array.from(table.keys(), String)
      while (keys.length > 0) yield keys.splice(-1000)
    },
    clear: async () => table.clear(),
  }
}
