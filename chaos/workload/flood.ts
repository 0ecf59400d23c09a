// More data than any bound allows, so that the `memory` rule has something to find.
import { getHeapStatistics } from 'node:v8'
import { createCache } from 'stalebound'
import { attest, type Stage } from './stage.js'

const MEGABYTE = 1_000_000
const VALUE_BYTES = 100_000
const TAGS_AT_ONCE = 1000
/** For the code, the clients and the calls in flight. */
const OTHER_HEAP_BYTES = 80 * MEGABYTE

const heapShare = () => getHeapStatistics().heap_size_limit / 4

export function checkHeap(stage: Stage): void {
  globalThis.gc?.()
  const { heapUsed } = process.memoryUsage()
  const isOver = heapUsed > heapShare() + OTHER_HEAP_BYTES
  attest(
    stage,
    'memory',
    isOver && `The heap holds ${Math.round(heapUsed / MEGABYTE)} MB after a collection.`,
  )
}

/** Caches over half of the heap's limit, on default settings. */
export async function floodHeap(stage: Stage): Promise<void> {
  const cache = createCache()
  const load = (key: number) => Buffer.alloc(VALUE_BYTES, `${key}`).toString('latin1')
  const pages = cache.resource('page', { maxStaleness: '1h', load })
  for (let key = 0; key * VALUE_BYTES < 2.2 * heapShare(); key++) await pages.get(key)
  checkHeap(stage)
  await cache.close()
}

export async function floodTags({ store, by }: Stage, count: number): Promise<void> {
  const cache = createCache({ store, namespace: 'flood' })
  for (let first = 0; first < count; first += TAGS_AT_ONCE) {
    const calls = Array.from({ length: TAGS_AT_ONCE }, (_, i) => cache.invalidateTag(`${by}/${first + i}`))
    if ((await Promise.allSettled(calls)).some(({ status }) => status === 'rejected')) break
  }
  await cache.close()
}
