import { ExpiringTable } from '../../memory/table.js'
import type { MemorySettings } from '../../patterns/live-table.js'
import type { Shelf } from './shelf.js'

/** Unlike the patterns' tables this one evicts, since it holds a cache. */
export function memoryShelf({ clock, maxEntries }: MemorySettings): Shelf {
  const table = new ExpiringTable<string>({ clock, maxEntries, whenFull: 'evict' })
  return {
    get: async (key) => table.get(key, clock.now()),
    async set(key, text, ttlMs) {
      const now = clock.now()
      table.set(key, text, now, now + ttlMs)
    },
    delete: async (key) => table.seekLive(key, clock.now()) && table.delete(key),
    clear: async () => table.clear(),
  }
}
