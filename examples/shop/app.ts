import cookie from '@fastify/cookie'
import session from '@fastify/session'
import Fastify, { type FastifyReply, type FastifyRequest } from 'fastify'
import { createCache, createRateLimiter, createSessions, type Store } from 'stalebound'
import { rateLimit } from 'stalebound/fastify'
import { sessionStore } from 'stalebound/fastify-session'
import { cacheHeaders } from 'stalebound/http'
import type { Database } from './database.js'
import { createInventory } from './inventory.js'

declare module 'fastify' {
  interface Session {
    customer?: string
  }
}

const COUNT = { type: 'integer', minimum: 1, maximum: 1_000_000 }
const NO_PRODUCT = { message: 'There is no such product.' }
const fields = (properties: object) => ({ type: 'object', properties, required: Object.keys(properties) })
const params = fields({ id: COUNT })
type ById = { Params: { id: number } }

async function requireLogin(request: FastifyRequest, reply: FastifyReply) {
  if (request.session.customer === undefined) return reply.code(401).send({ message: 'Log in first.' })
}

/** The shop's HTTP API. `secret` signs its cookies, and must be the same in every process. */
export async function createShop(database: Database, store: Store, secret: string) {
  const cache = createCache({ store, namespace: 'shop' })
  const inventory = createInventory(cache, database)
  const sessions = createSessions({ store, name: 'shop', idle: '30m', absolute: '12h' })
  const visits = createRateLimiter({ store, name: 'visits', limit: 600, per: '1m', onStoreError: 'local' })
  const orders = createRateLimiter({ store, name: 'orders', limit: 10, per: '1m' })

  const app = Fastify()
  app.addHook('onRequest', rateLimit(visits))
  app.addHook('onClose', () => cache.close())

  app.get<ById>('/products/:id', { schema: { params } }, async (request, reply) => {
    const entry = await inventory.products.getEntry(request.params.id)
    reply.headers(cacheHeaders(entry, { scope: 'public' }))
    return entry.value ?? reply.code(404).send(NO_PRODUCT)
  })

  app.get<ById>('/products/:id/stock', { schema: { params } }, async (request, reply) => {
    const entry = await inventory.stock.getEntry(request.params.id)
    reply.headers(cacheHeaders(entry))
    return entry.value === undefined ? reply.code(404).send(NO_PRODUCT) : { units: entry.value }
  })

  // Only these routes have sessions, so the public ones above never carry a cookie into a CDN.
  await app.register(async (account) => {
    await account.register(cookie)
    await account.register(session, {
      secret,
      store: sessionStore(sessions, { owner: ({ customer }) => customer }),
      saveUninitialized: false,
      rolling: false,
      cookie: { secure: 'auto', sameSite: 'lax' },
    })

    // A real shop checks a password here, and lets only its staff change prices.
    account.post<{ Body: { customer: string } }>(
      '/login',
      { schema: { body: fields({ customer: { type: 'string', pattern: '^[\\w.@-]{1,100}$' } }) } },
      async (request) => {
        await request.session.regenerate()
        request.session.customer = request.body.customer
        return { customer: request.body.customer }
      },
    )

    account.post('/logout-everywhere', { onRequest: requireLogin }, async (request) => ({
      ended: await sessions.destroyAll(request.session.customer as string),
    }))

    account.put<ById & { Body: { priceCents: number } }>(
      '/products/:id/price',
      { onRequest: requireLogin, schema: { params, body: fields({ priceCents: COUNT }) } },
      async ({ params: { id }, body }, reply) =>
        (await inventory.setPrice(id, body.priceCents)) ? body : reply.code(404).send(NO_PRODUCT),
    )

    account.post<ById & { Body: { units: number } }>(
      '/products/:id/orders',
      {
        onRequest: [
          requireLogin,
          rateLimit(orders, { key: (request) => request.session.customer as string }),
        ],
        schema: { params, body: fields({ units: COUNT }) },
      },
      async ({ params: { id }, body, session: { customer } }, reply) => {
        if ((await inventory.products.get(id)) === undefined) return reply.code(404).send(NO_PRODUCT)
        const order = await inventory.order(customer as string, id, body.units)
        return order
          ? reply.code(201).send(order)
          : reply.code(409).send({ message: 'Too few are in stock.' })
      },
    )
  })
  return app
}
