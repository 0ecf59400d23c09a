// Takes one lock again and again, until all processes together have had enough turns, and prints its own.
import { setTimeout as sleep } from 'node:timers/promises'
import { createKeyspace, createLocks } from 'stalebound'
import { redisStore } from 'stalebound/redis'

const store = redisStore(process.argv[2]!, { timeout: '20s' })
const keys = createKeyspace({ store })
const locks = createLocks({ store, name: 'jobs', ttl: '1m' })
const takeTurn = async () => {
  await sleep(20)
  return (await keys.increment('turns', { ttl: '1h' })) <= Number(process.argv[3])
}

await keys.increment('started', { ttl: '1h' })
let turns = 0
while (await locks.withLock('k', takeTurn)) turns++
console.log(turns)
await store.close()
