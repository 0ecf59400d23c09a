// Measures every method on one store at one size, in calls per second.
import { nodeRedis } from '../cache/contenders.js'
import { callsPerSecond, serve } from '../suite.js'
import { type Calls, FAMILIES, plainCalls } from './calls.js'

export interface Job {
  contender: 'stalebound' | 'node-redis'
  size: number
  /** In process, if there is none. */
  url: string | undefined
  isCluster: boolean
}

const MEASURE_MS = 150

await serve(async (job: Job) => {
  const rates: Record<string, number> = {}
  const measure = async (calls: Calls) => {
    for (const [index, [name, call]] of Object.entries(calls).entries()) {
      // The first also warms up the code that they all share.
      rates[name] = await callsPerSecond(job.url ? 64 : 1, call, index === 0 ? 4 * MEASURE_MS : MEASURE_MS)
    }
  }
  if (job.contender === 'node-redis') {
    await measure(await plainCalls(await nodeRedis(job), job.size))
    return rates
  }
  const { memoryStore } = await import('stalebound')
  const { redisStore } = await import('stalebound/redis')
  for (const family of FAMILIES)
    await measure(await family(job.url ? redisStore(job.url) : memoryStore(), job.size))
  return rates
})
