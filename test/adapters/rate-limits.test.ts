import { getRequestListener } from '@hono/node-server'
import express from 'express'
import { rateLimit as expressRateLimit } from 'express-rate-limit'
import fc from 'fast-check'
import Fastify from 'fastify'
import { Hono } from 'hono'
import { createRateLimiter, memoryStore } from 'stalebound'
import { rateLimit as forExpress } from 'stalebound/express'
import { rateLimitStore } from 'stalebound/express-rate-limit'
import { rateLimit as forFastify } from 'stalebound/fastify'
import { rateLimit as forHono } from 'stalebound/hono'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { groupAddress } from '../../src/adapters/rate-limit/address.js'
import { listen, listenFastify, STORE_KINDS, uniqueName, useStores } from './support.js'

const stores = useStores()

const frameworks = {
  express: {
    header: (request, name) => request.get(name),
    onRefused: (_request, response, { retryAfterMs }) => response.json({ retryAfterMs }),
    serve(limits, route, isProxied) {
      const app = express().set('trust proxy', isProxied && 'loopback')
      for (const [limiter, options] of limits) app.use(forExpress(limiter, options))
      app.get('/', (_request, response) => response.send(route()))
      return listen(app.use((error, _request, response, _next) => response.status(500).send(error.code)))
    },
  },
  fastify: {
    header: (request, name) => request.headers[name],
    onRefused: (_request, reply, { retryAfterMs }) => reply.send({ retryAfterMs }),
    serve(limits, route, isProxied) {
      const app = Fastify({ trustProxy: isProxied && 'loopback' })
      // A refusal that is slow to leave must still keep the route from running.
      app.addHook('onSend', () => new Promise((resolve) => setImmediate(resolve)))
      for (const [limiter, options] of limits) app.addHook('onRequest', forFastify(limiter, options))
      return listenFastify(app.get('/', async () => route()))
    },
  },
  hono: {
    header: (context, name) => context.req.header(name),
    onRefused: (context, { retryAfterMs }) => context.json({ retryAfterMs }),
    serve(limits, route, isProxied) {
      const app = new Hono().onError((error, context) => context.text(error.code, 500))
      const address = isProxied ? (context) => context.req.header('x-forwarded-for') : undefined
      for (const [limiter, options] of limits) app.use(forHono(limiter, { address, ...options }))
      app.get('/', () => new Response(route()))
      return listen(getRequestListener(app.fetch, { overrideGlobalObjects: false }))
    },
  },
}

const limiterOf = (more = {}) =>
  createRateLimiter({ store: memoryStore(), name: 'api', limit: 1, per: '1h', ...more })

async function statuses(url, header, values) {
  const seen: number[] = []
  for (const value of values) seen.push((await fetch(url, { headers: { [header]: value } })).status)
  return seen
}

describe.each(Object.entries(frameworks))('%s', (_, { serve, header, onRefused }) => {
  const start = (limiter, options = {}, isProxied = false) =>
    serve([[limiter, options]], () => 'ok', isProxied)

  test.each(STORE_KINDS)('lets exactly the limit through to the route, on %s', async (kind) => {
    const route = vi.fn(() => 'ok')
    const url = await serve(
      [[limiterOf({ store: stores.open(kind), name: uniqueName(), limit: 5 })]],
      route,
      false,
    )
    const responses = await Promise.all(Array.from({ length: 12 }, () => fetch(url)))
    const refused = responses.filter(({ status }) => status === 429)
    expect([route.mock.calls.length, refused.length]).toEqual([5, 7])
    expect(Number(refused[0].headers.get('retry-after'))).toBeGreaterThan(3500)
    expect(await refused[0].text()).toContain('Too many requests.')
  })

  test('a client that waits for Retry-After gets through', async () => {
    const clock = new ManualClock()
    const url = await start(limiterOf({ clock, limit: 2, per: '1m' }))
    const ask = async () => {
      const { status, headers } = await fetch(url)
      return [status, ...['ratelimit-policy', 'ratelimit', 'retry-after'].map((name) => headers.get(name))]
    }
    expect(await ask()).toEqual([200, '"api";q=2;w=60', '"api";r=1;t=60', null])
    await clock.advance('10500ms')
    await ask()
    expect(await ask()).toEqual([429, '"api";q=2;w=60', '"api";r=0;t=50', '50'])
    await clock.advance('50s')
    expect((await ask())[0]).toBe(200)
  })

  test('lists every limiter, whatever its name holds', async () => {
    const url = await serve([[limiterOf({ limit: 9 })], [limiterOf({ name: 'é"\r\n' })]], () => 'ok', false)
    for (const status of [200, 429]) {
      const response = await fetch(url)
      expect(response.status).toBe(status)
      const policies = response.headers.get('ratelimit-policy')!.split(', ').sort()
      expect(policies).toEqual(['"%c3%a9%22%0d%0a";q=1;w=3600', '"api";q=9;w=3600'])
    }
  })

  test('believes X-Forwarded-For only behind a trusted proxy, and groups IPv6 by subnet', async () => {
    const clients = ['192.0.2.1', '192.0.2.2', '2001:db8:0:1::1', '2001:db8:0:2::9', '2001:db8:0:100::1']
    const seen = async (...rest) => statuses(await start(limiterOf(), ...rest), 'x-forwarded-for', clients)
    expect(await seen()).toEqual([200, 429, 429, 429, 429])
    expect(await seen({}, true)).toEqual([200, 200, 200, 429, 200])
    expect(await seen({ ipv6Subnet: 64 }, true)).toEqual([200, 200, 200, 200, 200])
  })

  test('takes a key, a cost, a skip and a refusal of your own', async () => {
    const user = (request) => header(request, 'user')
    const url = await start(limiterOf({ limit: 2, clock: new ManualClock() }), {
      key: async (request, address) => user(request) ?? address,
      cost: (request) => (user(request) === 'heavy' ? 2 : 1),
      skip: async (request) => user(request) === 'staff',
      onRefused,
    })
    const users = ['heavy', 'heavy', 'light', 'light', 'light', 'staff', 'staff', 'staff']
    expect(await statuses(url, 'user', users)).toEqual([200, 429, 200, 200, 429, 200, 200, 200])
    const { status, headers, body } = await fetch(url, { headers: { user: 'heavy' } })
    expect([status, headers.get('retry-after')]).toEqual([429, '3600'])
    expect(await new Response(body).json()).toEqual({ retryAfterMs: 3_600_000 })
  })

  test('a failure goes to the error handler, unless onStoreError decides', async () => {
    const store = await stores.silent()
    expect(await (await fetch(await start(limiterOf({ store })))).text()).toContain('STORE_FAILED')
    expect(await (await fetch(await start(limiterOf(), { key: () => undefined }))).text()).toContain(
      'INVALID_KEY',
    )
    expect(await statuses(await start(limiterOf({ store, onStoreError: 'local' })), 'n', [1, 2])).toEqual([
      200, 429,
    ])
  })
})

test.each([forExpress, forFastify, forHono])('rateLimit refuses wrong arguments', (rateLimit) => {
  expect(() => rateLimit({ limit: 5 })).toThrow('must be a limiter from createRateLimiter')
  expect(() => rateLimit(limiterOf(), { keys: () => 1 })).toThrow('Did you mean "key"?')
  expect(() => rateLimit(limiterOf(), { cost: 2 })).toThrow('cost must be a function')
  expect(() => rateLimit(limiterOf(), { ipv6Subnet: 129 })).toThrow('from 1 to 128')
})

test('Hono on another server asks for address or key', async () => {
  const app = new Hono().use(forHono(limiterOf())).onError((error, context) => context.text(error.message))
  expect(await (await app.request('/')).text()).toContain('Give address or key')
})

test.each([
  ['::ffff:192.0.2.1', '192.0.2.1'],
  ['::FFFF:c000:201', '192.0.2.1'],
  ['192.0.2.1:4711', '192.0.2.1'],
  ['[2001:DB8:0:1ff::1]:443', '2001:db8:0:100::/56'],
  ['fe80::1%br-lan.2', 'fe80::/56'],
  ['::1', '::/56'],
  ['not an address', 'unknown'],
  [undefined, 'unknown'],
])('the address %s counts as %s', (address, group) => expect(groupAddress(address, 56)).toBe(group))

test('two IPv6 addresses share a count exactly when they share the subnet', () => {
  const spell = (bits: bigint) => bits.toString(16).match(/.{4}/g)!.join(':')
  const global = fc.bigInt(1n << 125n, (1n << 126n) - 1n)
  const property = fc.property(
    global,
    fc.integer({ min: 4, max: 128 }),
    fc.integer({ min: 4, max: 128 }),
    (bits, flipped, subnet) => {
      const [a, b] = [bits, bits ^ (1n << BigInt(128 - flipped))].map((each) =>
        groupAddress(spell(each), subnet),
      )
      expect(a === b).toBe(flipped > subnet)
    },
  )
  fc.assert(property, { seed: 7 })
  fc.assert(
    fc.property(fc.ipV6(), (address) => groupAddress(address, 56) !== 'unknown'),
    { seed: 7 },
  )
})

describe('express-rate-limit', () => {
  async function start(store, options = {}) {
    const complaints = vi.spyOn(console, 'error')
    onTestFinished(() => complaints.mockRestore())
    const limit = expressRateLimit({ windowMs: 3_600_000, limit: 2, store, ...options })
    const wide = expressRateLimit({
      limit: 99,
      legacyHeaders: false,
      store: rateLimitStore({ store: stores.open('redis'), name: uniqueName() }),
    })
    const app = express().use(wide, limit, (request, response) =>
      response.sendStatus(Number(request.get('status') ?? 200)),
    )
    return { limit, complaints, url: await listen(app) }
  }

  test.each(STORE_KINDS)('counts, reads and resets a key on %s', async (kind) => {
    const { url, limit, complaints } = await start(
      rateLimitStore({ store: stores.open(kind), name: uniqueName() }),
    )
    expect(await statuses(url, 'status', [200, 200, 200])).toEqual([200, 200, 429])
    expect(Number((await fetch(url)).headers.get('retry-after'))).toBeGreaterThan(3500)
    expect(await limit.getKey('127.0.0.1')).toMatchObject({ totalHits: 4 })
    await limit.resetKey('127.0.0.1')
    expect(await limit.getKey('127.0.0.1')).toBeUndefined()
    expect((await fetch(url)).headers.get('x-ratelimit-remaining')).toBe('1')
    expect(complaints).not.toHaveBeenCalled()
  })

  test.each(STORE_KINDS)('gives back skipped requests on %s', async (kind) => {
    const store = rateLimitStore({ store: stores.open(kind), name: uniqueName() })
    const { url, limit } = await start(store, { skipSuccessfulRequests: true })
    await statuses(url, 'status', [401, 200])
    await expect.poll(() => limit.getKey('127.0.0.1'), { timeout: 20_000 }).toMatchObject({ totalHits: 1 })
  })

  describe.each(STORE_KINDS)('takes what its other stores take, on %s', (kind) => {
    const open = () => rateLimitStore({ store: stores.open(kind), name: uniqueName() })

    test.each([
      ['undefined', () => undefined],
      ['null', () => null],
      ['NaN', () => Number.NaN],
      ['an ObjectId', () => ({ toString: () => '65f0' })],
      ['an array', () => ['a', 1]],
      ['a very long text', () => 'x'.repeat(20_000)],
    ])('the key %s', async (_, keyGenerator: any) => {
      const store = open()
      const { url, limit } = await start(store, { keyGenerator })
      expect(await statuses(url, 'status', [200, 200, 200])).toEqual([200, 200, 429])
      expect((await store.increment(`${keyGenerator()}2`)).totalHits).toBe(1)
      await store.decrement(keyGenerator())
      expect(await limit.getKey(keyGenerator())).toMatchObject({ totalHits: 2 })
      await limit.resetKey(keyGenerator())
      expect(await limit.getKey(keyGenerator())).toBeUndefined()
    })

    test.each([
      ['900000', 900],
      [900_000.5, 900],
      [Number.MAX_SAFE_INTEGER, 36_500 * 86_400],
    ])('the windowMs %j', async (windowMs, seconds) => {
      const { url } = await start(open(), { windowMs, limit: 1 })
      await fetch(url)
      expect(Number((await fetch(url)).headers.get('retry-after'))).toBeCloseTo(seconds, -2)
    })
  })

  test('a windowMs that is no time fails requests, and is not replaced by a default', async () => {
    const store = rateLimitStore({ store: memoryStore(), name: 'api' })
    expect(() => store.init!({ windowMs: '15m' } as any)).toThrow('windowMs must be')
    await expect(store.increment('k')).rejects.toThrow('windowMs must be')
  })

  test('says why it has no resetAll', async () => {
    const store = rateLimitStore({ store: memoryStore(), name: 'api' })
    await expect(store.resetAll!()).rejects.toThrow('resetAll is not supported')
  })

  test('counts in process while Redis is silent, if asked', async () => {
    const { url } = await start(
      rateLimitStore({ store: await stores.silent(), name: 'api', onStoreError: 'local' }),
    )
    expect(await statuses(url, 'status', [200, 200, 200])).toEqual([200, 200, 429])
  })

  test('refuses wrong options at once', () => {
    expect(() => rateLimitStore({ name: 'api' })).toThrow('store must be')
    expect(() => rateLimitStore({ store: memoryStore(), name: 'api', limit: 5 })).toThrow(
      'unknown option "limit"',
    )
  })
})
