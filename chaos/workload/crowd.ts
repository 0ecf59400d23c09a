import { setTimeout as sleep } from 'node:timers/promises'
import type { RedisStore } from 'stalebound'
import type { Stage } from './stage.js'
import { Workload } from './workload.js'

const INSTANCES = 50
const READS_PER_SECOND = 1000

/** Over all crowds, since the checker knows a call by its instance's name. */
let instanceCount = 0

/** Runs more instances in this process for a while, each with its own connections, near copies and release. */
export async function runCrowd(host: Stage, openStore: () => RedisStore, ms: number): Promise<void> {
  const instances = Array.from({ length: INSTANCES }, async (_, i) => {
    const store = openStore()
    const by = `${host.by}+${instanceCount++}`
    const own = { by, store, hasNearCopies: true, dice: host.dice.fork(), release: i }
    const workload = new Workload({ ...host, ...own }, READS_PER_SECOND, [], 1 / INSTANCES)
    await sleep(ms)
    await workload.drain()
    await workload.close()
    await store.close()
  })
  await Promise.all(instances)
}
