// One of several processes that contend for a limit and a lock. It prints its results as JSON.
import { once } from 'node:events'
import { createKeyspace, createLocks, createRateLimiter } from 'stalebound'
import { redisStore } from 'stalebound/redis'

const store = redisStore(process.argv[2]!, { timeout: '20s' })
const keys = createKeyspace({ store })
const locks = createLocks({ store, name: 'contended', ttl: '1m' })
await keys.get('total')
console.log('ready')
await once(process.stdin, 'data')

const passed: Record<string, number> = {}
for (const algorithm of ['sliding', 'fixed', 'bucket'] as const) {
  const limiter = createRateLimiter({ store, name: 'contended', limit: 5, per: '5h', algorithm })
  const results = await Promise.all(Array.from({ length: 250 }, () => limiter.consume('k')))
  passed[algorithm] = results.filter(({ allowed }) => allowed).length
}

// Reading and writing in two steps loses updates unless the lock excludes the others.
const addOne = () =>
  locks.withLock('k', async ({ fencingToken }) => {
    const total = Number((await keys.get('total')) ?? 0) + 1
    await keys.set('total', String(total), { ttl: '1h' })
    return { total, fencingToken }
  })
const turns = await Promise.all(Array.from({ length: 25 }, addOne))
console.log(JSON.stringify({ passed, turns }))
await store.close()
