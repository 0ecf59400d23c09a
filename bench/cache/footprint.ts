// Measures a million entries: their memory, and the longest stall while they are added and then expire.
import { type PerformanceEntry, PerformanceObserver } from 'node:perf_hooks'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { serve } from '../suite.js'
import { CONTENDERS } from './contenders.js'
import { KEY_SHAPES } from './inputs.js'

const COUNT = 1_000_000
const keys = Array.from({ length: COUNT }, (_, n) => KEY_SHAPES.short(n))
const value = 'One value for all, so that only the bookkeeping counts.'

function usedBytes(): number {
  globalThis.gc?.()
  globalThis.gc?.()
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

async function bytesPerEntry(contender: string): Promise<number> {
  const start = (capacity: number) =>
    CONTENDERS[contender]?.({ load: async () => value, capacity, ttlMs: 3_600_000 })
  await start(1)
  const before = usedBytes()
  const cache = await start(COUNT)
  for (let pass = 0; pass < 2; pass++) for (const key of keys) await cache?.get(key)
  const bytes = (usedBytes() - before) / COUNT
  await cache?.get(keys[0] as string)
  return bytes
}

async function longestStallMs(): Promise<number> {
  const collections: PerformanceEntry[] = []
  new PerformanceObserver((list) => collections.push(...list.getEntries())).observe({ entryTypes: ['gc'] })
  const gaps: [from: number, to: number][] = []
  let last = performance.now()
  const note = () => {
    const now = performance.now()
    if (now - last > 0.5) gaps.push([last, now])
    last = now
  }

  const expiry = Date.now() + 8000
  const rows = createCache().resource('row', {
    maxStaleness: '1m',
    maxEntries: COUNT,
    jitter: 'off',
    ttl: () => ({ milliseconds: Math.max(1, expiry - Date.now()) }),
    load: async () => value,
  })
  // The first call compiles the code.
  await rows.get(keys[0] as string)
  last = performance.now()
  for (const key of keys) {
    await rows.get(key)
    note()
  }
  if (rows.stats().entries < COUNT) throw new Error('Entries expired before all were added.')
  for (; rows.stats().entries > 0; note()) await nextTurn()
  await sleep(10)

  const collecting = (from: number, to: number) =>
    collections.reduce(
      (sum, gc) => sum + Math.max(0, Math.min(to, gc.startTime + gc.duration) - Math.max(from, gc.startTime)),
      0,
    )
  return Math.max(0.5, ...gaps.map(([from, to]) => to - from - collecting(from, to)))
}

await serve(({ contender }: { contender?: string }) =>
  contender ? bytesPerEntry(contender) : longestStallMs(),
)
