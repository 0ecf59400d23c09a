// Measures one family of calls on one store at one size, in calls per second.
import { memoryStore } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { callsPerSecond, serve } from '../suite.js'
import { METHODS, peerHit, plainCalls } from './calls.js'
import type { Calls, Family } from './family.js'

const TABLES = {
  methods: async () => METHODS,
  features: async () => (await import('./features.js')).FEATURES,
}

export type Table = keyof typeof TABLES
export type Rates = Record<string, number>
export type Listing = (Omit<Family, 'calls'> & { works: string[] })[]

export type Task =
  | { task: 'list'; table: Table }
  | { task: 'measure'; table: Table; family: number; size: number }
  | { task: 'peer hit' | 'plain commands' }

/** In process, if there is no URL. */
export type Job = Task & { url: string | undefined; isCluster: boolean }

const MEASURE_MS = 150

async function list(table: Table): Promise<Listing> {
  const listing: Listing = []
  for (const { calls, ...family } of await TABLES[table]())
    listing.push({ ...family, works: Object.keys(await calls(memoryStore(), 1)) })
  return listing
}

async function ratesOf(calls: Calls, callers: number): Promise<Rates> {
  const rates: Rates = {}
  for (const [index, [name, call]] of Object.entries(calls).entries()) {
    // The first also warms up the code that they all share.
    rates[name] = await callsPerSecond(callers, call, index === 0 ? 4 * MEASURE_MS : MEASURE_MS)
  }
  return rates
}

await serve(async (job: Job) => {
  if (job.task === 'list') return list(job.table)
  const callers = job.url ? 64 : 1
  if (job.task !== 'measure')
    return ratesOf(await (job.task === 'peer hit' ? peerHit : plainCalls)(job), callers)
  const family = (await TABLES[job.table]())[job.family] as Family
  // A fill of large values can outlast the default timeout.
  const store = job.url ? redisStore(job.url, { timeout: '10s' }) : memoryStore()
  return ratesOf(await family.calls(store, job.size), callers)
})
