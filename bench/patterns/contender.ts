// Measures one library at one job, in its own process.
import { randomUUID } from 'node:crypto'
import type { RateLimitAlgorithm } from 'stalebound'
import { callsPerSecond, serve } from '../suite.js'

export interface Job {
  work: RateLimitAlgorithm | 'lock' | 'session'
  contender: string
  callers: number
  /** In process, if there is none. */
  url: string | undefined
  /** The library whose client stalebound is given, in place of the URL. */
  client?: string
}

type Call = (n: number) => Promise<unknown>

// Nothing is refused, since a refusal is an exception in rate-limiter-flexible and would slow it down.
const LIMIT = 1e9
const KEYS = 100_000
const SESSIONS = 10_000
const SESSION = { cookie: { originalMaxAge: null }, userId: 4217, note: 'x'.repeat(140) }

/** Goes through `items` in a scattered order, all equally often, so a batch never holds one twice. */
function scatter(items: string[]): (n: number) => string {
  const order = items.map((_, i) => items[(i * 7919) % items.length] as string)
  return (n) => order[n % order.length] as string
}

const keyAt = scatter(Array.from({ length: KEYS }, (_, i) => `user:${i}`))

async function sessionIds(create: () => Promise<string>) {
  const ids: string[] = []
  while (ids.length < SESSIONS) ids.push(...(await Promise.all(Array.from({ length: 500 }, create))))
  return scatter(ids)
}

/** Without its default timer for each command, which is how it is fastest. */
async function nodeRedis(url: string) {
  const { createClient } = await import('redis')
  return createClient({ url, commandOptions: { timeout: 0 } }).connect()
}

async function ioredis(url: string, callers: number) {
  const { Redis } = await import('ioredis')
  return new Redis(url, { enableAutoPipelining: callers > 1 })
}

function expectFound(found: unknown): void {
  if (!found) throw new Error('A call that should have succeeded did not, so the figure would be false.')
}

async function stalebound({ work, url, client, callers }: Job): Promise<Call> {
  const { createLocks, createRateLimiter, createSessions, memoryStore } = await import('stalebound')
  const target = url && client ? await (client === 'ioredis' ? ioredis(url, callers) : nodeRedis(url)) : url
  const store = target ? (await import('stalebound/redis')).redisStore(target) : memoryStore()
  if (work === 'lock') {
    const locks = createLocks({ store, name: 'bench', ttl: '30s' })
    return async (n) => expectFound(await (await locks.acquire(keyAt(n))).release())
  }
  if (work === 'session') {
    const sessions = createSessions({ store, name: 'bench', idle: '30m', absolute: '12h' })
    const idAt = await sessionIds(() => sessions.create(SESSION, { owner: randomUUID() }))
    return async (n) => expectFound(await sessions.get(idAt(n)))
  }
  // A bucket of LIMIT would refill within a millisecond, and so have no state to read back.
  const rule = work === 'bucket' ? { limit: 1000, per: '1d' } : { limit: LIMIT, per: '1m' }
  const limiter = createRateLimiter({ store, name: 'bench', algorithm: work, ...rule })
  return (n) => limiter.consume(keyAt(n))
}

async function rateLimiterFlexible({ contender, url, callers }: Job): Promise<Call> {
  const { RateLimiterMemory, RateLimiterRedis } = (await import('rate-limiter-flexible')).default
  const rule = { points: LIMIT, duration: 60 }
  const useRedisPackage = contender.endsWith('node-redis')
  const storeClient = url && (await (useRedisPackage ? nodeRedis(url) : ioredis(url, callers)))
  const limiter = url
    ? new RateLimiterRedis({ ...rule, storeClient, useRedisPackage })
    : new RateLimiterMemory(rule)
  return (n) => limiter.consume(keyAt(n))
}

async function redisSemaphore({ url = '', callers }: Job): Promise<Call> {
  const { Mutex } = await import('redis-semaphore')
  const client = await ioredis(url, callers)
  return async (n) => {
    const mutex = new Mutex(client, keyAt(n), { lockTimeout: 30_000, refreshInterval: 0 })
    await mutex.acquire()
    await mutex.release()
  }
}

async function connectRedis({ url = '' }: Job): Promise<Call> {
  const { RedisStore } = await import('connect-redis')
  const store = new RedisStore({ client: await nodeRedis(url), ttl: 1800 })
  const idAt = await sessionIds(async () => {
    const id = randomUUID()
    await store.set(id, SESSION as never)
    return id
  })
  return async (n) => {
    const session = await store.get(idAt(n))
    expectFound(session)
    await store.touch(idAt(n), session)
  }
}

await serve(async (job: Job) => {
  const peer =
    job.work === 'lock' ? redisSemaphore : job.work === 'session' ? connectRedis : rateLimiterFlexible
  const call = await (job.contender === 'stalebound' ? stalebound : peer)(job)
  return callsPerSecond(job.callers, call)
})
