// One of several processes that miss the same key at the same moment.
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { serve } from '../suite.js'

await serve(async ({ url, startAt }: { url: string; startAt: number }) => {
  const cache = createCache({ store: redisStore(url), namespace: 'cold' })
  const rows = cache.resource('row', {
    maxStaleness: '1m',
    load: (key: string) => sleep(key.startsWith('cold') ? 200 : 10).then(() => Date.now()),
  })
  await rows.get('warm-up')
  const warmUpLoads = rows.stats().loads
  const delaysMs: number[] = []
  for (let round = 0; round < 5; round++) {
    await sleep(startAt + round * 500 - Date.now())
    const [loadedAt = 0] = await Promise.all(Array.from({ length: 50 }, () => rows.get(`cold${round}`)))
    delaysMs.push(Date.now() - loadedAt)
  }
  // The others are still waiting for the last value to be stored.
  await cache.close()
  return { delaysMs, loads: rows.stats().loads - warmUpLoads }
})
