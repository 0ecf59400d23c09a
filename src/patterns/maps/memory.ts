import { heapShare } from '../../cache/local/heap-share.js'
import { ExpiringMap } from '../../memory/expiring-map.js'
import { bytesOfRow, type MemorySettings } from '../live-table.js'
import type { Texts } from './texts.js'

const bytesOf = ({ key, value }: { key: unknown; value: string }) => bytesOfRow(key, value)

/** Unlike the other patterns' tables this one holds a cache, so it evicts, within the caches' share of the heap. */
export function memoryTexts({ clock, maxEntries }: MemorySettings): Texts {
  const table = new ExpiringMap<string>({ clock, maxEntries, whenFull: 'evict', bytesOf })
  heapShare.join(table, clock.now.bind(clock))
  return {
    get: async (key) => table.get(key, clock.now()),
    async set(key, text, ttlMs) {
      const now = clock.now()
      table.set(key, text, now, now + ttlMs)
      heapShare.added(bytesOf({ key, value: text }))
    },
    delete: async (key) => table.get(key, clock.now()) !== undefined && table.delete(key),
    async *keyPages() {
      const keys = Array.from(table.keys(), String)
      while (keys.length > 0) yield keys.splice(-1000)
    },
    clear: async () => table.clear(),
  }
}
