// One Express app with one library in it, in its own process.
import { AsyncLocalStorage } from 'node:async_hooks'
import { once } from 'node:events'
import type { AddressInfo } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import express, { type Express } from 'express'
import { inOwnProcess, serve } from '../suite.js'
import type { Traffic } from './visitors.js'

declare module 'express-session' {
  interface SessionData {
    profile?: typeof PROFILE
    visits?: number
  }
}

export interface Job {
  work: keyof typeof WORKS
  contender: string
  redisUrl: string
  connections: number
  seconds: number
}

type Setup = (app: Express, url: string, job: Job) => Promise<Traffic['requests']>

const USERS = Array.from({ length: 257 }, (_, i) => i)
const PROFILE = { id: 4217, note: 'x'.repeat(140) }
// Nothing is refused, so every contender sends the same response.
const LIMIT = 1e9
const AWAITS = 20

const ourStore = async (url: string) => (await import('stalebound/redis')).redisStore(url, { timeout: '5s' })

/** Without its default timer for each command, which is how it is fastest. */
async function nodeRedis(url: string) {
  const { createClient } = await import('redis')
  return createClient({ url, commandOptions: { timeout: 0 } }).connect()
}

async function sessionStoreFor({ contender, redisUrl }: Job) {
  if (contender !== 'stalebound') {
    const { RedisStore } = await import('connect-redis')
    // Its `touch` stays on, since ours slides the idle window too.
    return new RedisStore({ client: await nodeRedis(redisUrl), ttl: 1800 })
  }
  const { createSessions } = await import('stalebound')
  const { sessionStore } = await import('stalebound/express-session')
  const store = await ourStore(redisUrl)
  return sessionStore(createSessions({ store, name: 'bench', idle: '30m', absolute: '12h' }))
}

const sessions =
  (changes: boolean): Setup =>
  async (app, url, job) => {
    const { default: session } = await import('express-session')
    app.use(
      session({
        store: await sessionStoreFor(job),
        secret: 'bench',
        resave: false,
        saveUninitialized: false,
      }),
    )
    app.get('/login', (request, response) => {
      request.session.profile = PROFILE
      response.send('ok')
    })
    app.get('/', ({ session }, response) => {
      if (changes) session.visits = (session.visits ?? 0) + 1
      response.status(session.profile ? 200 : 401).send('ok')
    })
    const logIn = async () => {
      const response = await fetch(`${url}/login`)
      await response.text()
      return { path: '/', headers: { cookie: String(response.headers.get('set-cookie')?.split(';')[0]) } }
    }
    return Promise.all(USERS.map(logIn))
  }

async function limiterFor({ contender, redisUrl }: Job) {
  if (contender === 'stalebound') {
    const { createRateLimiter } = await import('stalebound')
    const { rateLimit } = await import('stalebound/express')
    return rateLimit(
      createRateLimiter({ store: await ourStore(redisUrl), name: 'bench', limit: LIMIT, per: '1m' }),
    )
  }
  const { rateLimit } = await import('express-rate-limit')
  // Of its formats with two headers, this one hashes no key.
  const options = { limit: LIMIT, standardHeaders: 'draft-7', legacyHeaders: false, validate: false } as const
  if (contender === 'rate-limit-redis') {
    const { RedisStore } = await import('rate-limit-redis')
    const client = await nodeRedis(redisUrl)
    return rateLimit({
      ...options,
      store: new RedisStore({ sendCommand: (...args) => client.sendCommand(args) }),
    })
  }
  const { rateLimitStore } = await import('stalebound/express-rate-limit')
  return rateLimit({ ...options, store: rateLimitStore({ store: await ourStore(redisUrl), name: 'bench' }) })
}

const limiter: Setup = async (app, _url, job) => {
  app.set('trust proxy', 'loopback').use(await limiterFor(job))
  app.get('/', (_request, response) => response.send('ok'))
  return USERS.map((user) => ({
    path: '/',
    headers: { 'x-forwarded-for': `10.0.${user >> 8}.${user & 255}` },
  }))
}

async function keyvFor({ contender, redisUrl }: Job) {
  const { Keyv } = await import('keyv')
  if (contender === 'stalebound') {
    const { keyvAdapter } = await import('stalebound/keyv')
    return new Keyv(keyvAdapter({ store: await ourStore(redisUrl), name: 'bench' }))
  }
  const { default: KeyvRedis } = await import('@keyv/redis')
  return new Keyv(new KeyvRedis({ url: redisUrl, commandOptions: { timeout: 0 } }))
}

const keyv: Setup = async (app, _url, job) => {
  const cache = await keyvFor(job)
  for (const user of USERS) await cache.set(String(user), PROFILE, 3_600_000)
  app.get('/:id', async (request, response) => {
    const profile = await cache.get(request.params.id)
    response.status(profile ? 200 : 404).json(profile)
  })
  return USERS.map((user) => ({ path: `/${user}`, headers: {} }))
}

/** A handler that awaits as a real one does, while some load is always running. */
const besideLoads: Setup = async (app, _url, { contender }) => {
  // The cache has no switch for this, so its async context is taken away.
  if (contender === 'untracked')
    AsyncLocalStorage.prototype.run = <Args extends unknown[], Result>(
      _: unknown,
      work: (...args: Args) => Result,
      ...args: Args
    ) => work(...args)
  const cache = (await import('stalebound')).createCache()
  const users = cache.resource('user', { maxStaleness: '1h', load: async (_id: string) => PROFILE })
  const reports = cache.resource('report', { maxStaleness: '1h', load: (_id: number) => sleep(20, PROFILE) })
  let reportId = 0
  setInterval(() => void reports.get(reportId++), 5)
  app.get('/:id', async (request, response) => {
    for (let step = 0; step < AWAITS; step++) await undefined
    response.json(await users.get(request.params.id))
  })
  return USERS.map((user) => ({ path: `/${user}`, headers: {} }))
}

const WORKS = {
  'session read': sessions(false),
  'session change': sessions(true),
  limiter,
  keyv,
  besideLoads,
}

await serve(async (job: Job) => {
  const app = express().disable('etag')
  const server = app.listen(0, '127.0.0.1')
  await once(server, 'listening')
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  const requests = await WORKS[job.work](app, url, job)
  const traffic: Traffic = { url, requests, connections: job.connections, seconds: job.seconds }
  return inOwnProcess<number>(new URL('visitors.ts', import.meta.url), traffic)
})
