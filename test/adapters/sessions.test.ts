import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import fastifyCookie from '@fastify/cookie'
import fastifySession from '@fastify/session'
import express from 'express'
import expressSession from 'express-session'
import Fastify from 'fastify'
import { createSessions, memoryStore } from 'stalebound'
import { sessionStore as expressStore } from 'stalebound/express-session'
import { sessionStore as fastifyStore } from 'stalebound/fastify-session'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import {
  checkpoint,
  listen,
  listenFastify,
  SECRET,
  STORE_KINDS,
  uniqueName,
  useStores,
  visitor,
} from './support.js'

const stores = useStores()
const admin = () => stores.server().nodes[0]!.admin
const owner = (session) => session.user
const call = (request, method) => promisify(request.session[method]).call(request.session)

const routes = (slow) => ({
  '/me': async () => {},
  async '/login'(request) {
    await call(request, 'regenerate')
    request.session.user = request.query.user
  },
  async '/add'(request) {
    request.session.items = (request.session.items ?? 0) + 1
  },
  async '/add-twice'(request) {
    request.session.items = 1
    await call(request, 'save')
    request.session.items = 2
  },
  async '/slow'(request) {
    await slow.pass()
    request.session.items = 99
  },
  async '/slow-login'(request) {
    await slow.pass()
    await call(request, 'regenerate').catch(() => {})
  },
  async '/disown'(request) {
    request.session.user = undefined
  },
  async '/slow-save'(request) {
    request.session.items = 1
    await call(request, 'save')
    await slow.pass()
    request.session.items = 2
  },
  async '/crowd'(request) {
    request.session[1] = 'sorts before the cookie'
    request.session.rows = Array.from({ length: 20_000 }, () => ({}))
  },
  async '/max-age'(request) {
    request.session.cookie.maxAge = Number(request.query.ms)
  },
  '/regenerate': (request) => call(request, 'regenerate'),
  '/logout': (request) => call(request, 'destroy'),
})

const answer = (route) => async (request) => {
  await route(request)
  return { user: request.session?.user, items: request.session?.items }
}

const frameworks = {
  'express-session'(sessions, handlers, { newId, errors, ...settings }) {
    const store = expressStore(sessions, { owner })
    const app = express().use(
      expressSession({
        store,
        secret: SECRET,
        resave: false,
        saveUninitialized: false,
        genid: newId,
        ...settings,
      }),
    )
    for (const [path, route] of Object.entries(handlers)) {
      app.get(path, async (request, response) => response.json(await answer(route)(request)))
    }
    return listen(
      app.use((error, _request, response, _next) => {
        errors.push(error)
        if (!response.headersSent) response.status(500).json({ code: error.code })
      }),
    )
  },
  '@fastify/session'(sessions, handlers, { newId, errors, cookie, ...settings }) {
    const store = fastifyStore(sessions, { owner })
    const app = Fastify().register(fastifyCookie)
    app.register(fastifySession, {
      store,
      secret: SECRET,
      cookie: { secure: false, ...cookie },
      saveUninitialized: false,
      idGenerator: newId,
      ...settings,
    })
    app.addHook('onError', async (_request, _reply, error) => void errors.push(error))
    for (const [path, route] of Object.entries(handlers)) app.get(path, answer(route))
    return listenFastify(app)
  },
}

async function start(framework, store, more = {}, settings = {}) {
  const sessions = createSessions({ store, name: uniqueName(), idle: '30m', absolute: '1h', ...more })
  const slow = checkpoint()
  const errors: Error[] = []
  const url = await frameworks[framework](sessions, routes(slow), { errors, ...settings })
  async function logIn(user) {
    const client = visitor(url)
    await client.send(`/login?user=${user}`)
    return client
  }
  const seenWith = async (cookie) => (await visitor(url, cookie).send('/me')).body
  return { sessions, errors, slow, url, logIn, seenWith }
}

describe.each(Object.keys(frameworks))('%s', (framework) => {
  describe.each(STORE_KINDS)('on %s', (kind) => {
    test('keeps each visitor’s data between requests', async () => {
      const { logIn, url, seenWith } = await start(framework, stores.open(kind))
      const [first, second] = [await logIn('u1'), visitor(url)]
      await first.send('/add')
      await second.send('/add-twice')
      expect(await seenWith(first.cookie)).toEqual({ user: 'u1', items: 1 })
      expect(await seenWith(second.cookie)).toEqual({ items: 2 })
    })

    test.each(['/logout', '/login?user=u2', 'destroyAll'])(
      'a slow request cannot undo %s',
      async (ending) => {
        const { logIn, url, slow, sessions, seenWith } = await start(framework, stores.open(kind))
        const client = await logIn('u1')
        const { cookie } = client
        const late = visitor(url, cookie).send('/slow')
        await slow.reached
        if (ending === 'destroyAll') expect(await sessions.destroyAll('u1')).toBe(1)
        else await client.send(ending)
        slow.open()
        expect((await late).status).toBe(200)
        expect(await seenWith(cookie)).toEqual({})
        expect(await seenWith(client.cookie)).toEqual(ending.includes('u2') ? { user: 'u2' } : {})
      },
    )

    test('a slow regeneration does not bring back a session that was logged out', async () => {
      const { logIn, url, slow, seenWith, sessions } = await start(framework, stores.open(kind))
      const client = await logIn('u1')
      const racer = visitor(url, client.cookie)
      const late = racer.send('/slow-login')
      await slow.reached
      await client.send('/logout')
      slow.open()
      await late
      expect(await seenWith(racer.cookie)).toEqual({})
      expect(await sessions.destroyAll('u1')).toBe(0)
    })

    test('destroyAll ends the sessions that the owner has now, and no others', async () => {
      const { logIn, sessions, seenWith } = await start(framework, stores.open(kind))
      const clients = await Promise.all(['u1', 'u1', 'u1', 'u2'].map(logIn))
      await clients[2].send('/add')
      await clients[2].send('/disown')
      expect(await sessions.destroyAll('u1')).toBe(2)
      const seen = await Promise.all(clients.map(({ cookie }) => seenWith(cookie)))
      expect(seen).toEqual([{}, {}, { items: 1 }, { user: 'u2' }])
    })

    test('a session ends with its cookie', async () => {
      const settings = { cookie: { maxAge: 200 } }
      const { logIn, seenWith, sessions } = await start(framework, stores.open(kind), {}, settings)
      const [saved, read] = [await logIn('u1'), await logIn('u2')]
      await read.send('/me')
      await sleep(210)
      expect(await sessions.destroyAll('u1')).toBe(0)
      expect([await seenWith(saved.cookie), await seenWith(read.cookie)]).toEqual([{}, {}])
    })

    test('an id that is given twice is an error that names the cause', async () => {
      const { logIn, errors } = await start(framework, stores.open(kind), {}, { newId: () => 'constant' })
      await (await logIn('u1')).send('/logout')
      await logIn('u1')
      await expect.poll(() => errors.at(-1)?.message).toMatch(/genid or idGenerator must give a new/)
      expect(errors.at(-1)!.message).not.toContain('constant')
    })
  })

  test('a rolling cookie keeps its session, however large, up to the absolute lifetime', async () => {
    const clock = new ManualClock()
    const settings = { rolling: true, cookie: { maxAge: 600_000 } }
    const { logIn, seenWith } = await start(framework, memoryStore(), { clock }, settings)
    const [busy, idle] = [await logIn('u1'), await logIn('u2')]
    await idle.send('/crowd')
    for (let minutes = 9; minutes < 60; minutes += 9) {
      await clock.advance('9m')
      expect(await seenWith(busy.cookie)).toEqual({ user: 'u1' })
      if (minutes === 18) expect(await seenWith(idle.cookie)).toEqual({})
    }
    await clock.advance('6m')
    expect(await seenWith(busy.cookie)).toEqual({})
  })

  test.each([
    [600_000, 600],
    [86_400_000, 1800],
  ])('on Redis, a request renews a cookie of %d ms for %d s', async (maxAge, seconds) => {
    const { logIn, sessions } = await start(framework, stores.open('redis'), {}, { cookie: { maxAge } })
    const client = await logIn('u1')
    const keys = await admin().keys(`sb-session:${sessions.name}:*:s1:*`)
    await Promise.all(keys.map((key) => admin().expire(key, 100)))
    await client.send('/me')
    const ttls = await Promise.all(keys.map((key) => admin().ttl(key)))
    expect(Math.min(...ttls)).toBeCloseTo(seconds, -2)
  })

  test.each(['/logout', '/regenerate', 'destroyAll'])(
    'a slow request cannot undo %s when the keys that record it are evicted',
    async (ending) => {
      const { logIn, url, slow, sessions, seenWith, errors } = await start(framework, stores.open('redis'))
      const client = await logIn('u1')
      const { cookie } = client
      const evict = async (kind) => admin().del(await admin().keys(`sb-session:${sessions.name}:*:${kind}:*`))
      const late = visitor(url, cookie).send('/slow')
      await slow.reached
      if (ending === 'destroyAll') await evict('o1').then(() => sessions.destroyAll('u1'))
      else await client.send(ending)
      await evict('u1')
      slow.open()
      await late
      expect([await seenWith(cookie), errors]).toEqual([{}, []])
    },
  )

  test('a session that is ended after its first save is not created by its second', async () => {
    const settings = { newId: () => 'id' }
    const { url, slow, sessions, errors } = await start(framework, stores.open('redis'), {}, settings)
    const late = visitor(url).send('/slow-save')
    await slow.reached
    const stored = () => admin().keys(`sb-session:${sessions.name}:*:[su]1:*`)
    await admin().del(await stored())
    slow.open()
    await late
    expect([await stored(), errors]).toEqual([[], []])
  })

  test.each(['/logout', '/regenerate', '/disown'])('%s logs out on a full server', async (ending) => {
    const { logIn, seenWith } = await start(framework, stores.open('redis'))
    const client = await logIn('u1')
    const { cookie } = client
    await admin().config('SET', 'maxmemory', '1')
    onTestFinished(async () => void (await admin().config('SET', 'maxmemory', '0')))
    await client.send(ending)
    await admin().config('SET', 'maxmemory', '0')
    expect(await seenWith(cookie)).toEqual({})
  })

  test('reading slides the idle window, up to the absolute lifetime', async () => {
    const clock = new ManualClock()
    const { logIn, seenWith } = await start(framework, memoryStore(), { clock })
    const [busy, idle] = [await logIn('u1'), await logIn('u2')]
    for (const _ of [1, 2]) {
      await clock.advance('29m')
      expect(await seenWith(busy.cookie)).toEqual({ user: 'u1' })
    }
    expect(await seenWith(idle.cookie)).toEqual({})
    await clock.advance('2m')
    expect(await seenWith(busy.cookie)).toEqual({})
  })

  test('the absolute lifetime counts from the last regenerate', async () => {
    const clock = new ManualClock()
    const { url, seenWith } = await start(framework, memoryStore(), { clock, idle: '1h' })
    const client = visitor(url)
    await client.send('/add')
    await clock.advance('59m')
    await client.send('/login?user=u1')
    await clock.advance('59m')
    expect(await seenWith(client.cookie)).toEqual({ user: 'u1' })
    await clock.advance('1m')
    expect(await seenWith(client.cookie)).toEqual({})
  })

  test('on Redis too, a regenerated session has its whole lifetime', async () => {
    const [store, name] = [stores.open('redis'), uniqueName()]
    // A session that began under a shorter lifetime stands for one that is near its end.
    const early = await start(framework, store, { name, idle: '1m', absolute: '1m' })
    const { url, seenWith } = await start(framework, store, { name })
    const client = visitor(url, (await early.logIn('u1')).cookie)
    await client.send('/login?user=u2')
    expect(await seenWith(client.cookie)).toEqual({ user: 'u2' })
    const keys = await admin().keys(`sb-session:${name}:*:s1:*`)
    const ttlsMs = await Promise.all(keys.map((key) => admin().pttl(key)))
    expect(ttlsMs.map((ms) => Math.ceil(ms / 600_000))).toEqual(
      framework === 'express-session' ? [3] : [3, 3],
    )
  })

  test('a silent Redis fails the request, and does not pass for a logout', async () => {
    const { cookie } = await (await start(framework, memoryStore())).logIn('u1')
    const { url } = await start(framework, await stores.silent())
    expect(await visitor(url, cookie).send('/me')).toMatchObject({
      status: 500,
      body: { code: 'STORE_FAILED' },
    })
  })
})

test.each(STORE_KINDS)('of two regenerations at once in @fastify/session, one wins, on %s', async (kind) => {
  const sessions = createSessions({
    store: stores.open(kind),
    name: uniqueName(),
    idle: '1m',
    absolute: '1h',
  })
  const store = fastifyStore(sessions, { owner })
  const of = (generation) => ({ user: 'u1', __fastifySessionMetadata: { generation } })
  await promisify(store.set)('id', of('a'))
  const outcomes = await Promise.allSettled(
    ['b', 'c'].map((next) => promisify(store.compareAndSet)('id', 'a', of(next))),
  )
  expect(outcomes).toMatchObject([{ status: 'fulfilled' }, { reason: { code: 'ENOENT' } }])
  expect(await promisify(store.get)('id')).toEqual(of('b'))
  expect(await sessions.destroyAll('u1')).toBe(1)
})

describe('express-session', () => {
  const settings = { rolling: true, cookie: { maxAge: 600_000 } }

  test('a request that changes nothing takes one round trip', async () => {
    const clock = new ManualClock()
    const { logIn } = await start('express-session', stores.open('redis'), { clock }, settings)
    const client = await logIn('u1')
    await client.send('/me')
    await admin().config('RESETSTAT')
    await client.send('/me')
    expect(await admin().info('commandstats')).toContain('cmdstat_evalsha:calls=1,')
  })

  test.each([
    [0, '0s', {}],
    [60_000, '1m', {}],
    [1_200_000, '19m', { user: 'u1' }],
  ])('a request may change only the maxAge, to %d', async (ms, pause, seen) => {
    const clock = new ManualClock()
    const { logIn, seenWith } = await start('express-session', memoryStore(), { clock }, settings)
    const client = await logIn('u1')
    await client.send(`/max-age?ms=${ms}`)
    await clock.advance(pause)
    expect(await seenWith(client.cookie)).toEqual(seen)
  })
})

describe.each(STORE_KINDS)('used directly on %s', (kind) => {
  const open = (more = {}) =>
    createSessions({ store: stores.open(kind), name: uniqueName(), idle: '30m', absolute: '1h', ...more })
  const until = (ms) => ({ cookie: { expires: new Date(Date.now() + ms) }, user: 'u1' })

  test.each([expressStore, fastifyStore])('a store gives no session past a fixed expiry', async (storeOf) => {
    const store: any = storeOf(open())
    await promisify(store.set).call(store, 'id', until(60_000))
    expect(await promisify(store.get).call(store, 'id')).toMatchObject({ user: 'u1' })
    const now = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 60_000)
    onTestFinished(() => now.mockRestore())
    expect(await promisify(store.get).call(store, 'id')).toBeUndefined()
  })

  test('the store for express-session takes what connect-redis takes', async () => {
    const store: any = expressStore(open())
    await store.set(7, until(60_000))
    const session = await store.get('7')
    await store.set('copy', await store.get('7'))
    await store.touch('copy', until(-1))
    await store.destroy(undefined)
    await store.set(7, until(-1))
    await store.set('7', session)
    expect([await store.get(7), await store.get('copy'), await store.get(null)]).toEqual(
      Array(3).fill(undefined),
    )

    await store.set('other copy', session)
    await store.touch('other copy', { cookie: { expires: new Date('2200-01-01') } })
    expect(await store.get('other copy')).toEqual({
      cookie: { expires: '2200-01-01T00:00:00.000Z' },
      user: 'u1',
    })
    for (const method of ['all', 'ids', 'length', 'clear']) {
      await expect(promisify(store[method]).call(store)).rejects.toThrow(`${method} is not supported`)
    }
  })

  test('an owner may be an ObjectId', async () => {
    const sessions = open()
    const store: any = expressStore(sessions, { owner })
    await store.set('id', { user: { toString: () => '65f0', toJSON: () => '65f0' } })
    await expect(promisify(store.set).call(store, 'other', { user: { id: 1 } })).rejects.toThrow(
      'The owner must be',
    )
    expect(await sessions.destroyAll('65f0')).toBe(1)
  })
})

test('touch keeps alive a session that was read long ago, as a WebSocket does', async () => {
  const clock = new ManualClock()
  const sessions = createSessions({ store: memoryStore(), clock, name: 'web', idle: '30m', absolute: '9h' })
  const store: any = expressStore(sessions)
  await store.set('id', { cookie: {}, user: 'u1' })
  const session = await store.get('id')
  for (const _ of [1, 2, 3]) {
    await clock.advance('20m')
    await store.touch('id', session)
  }
  expect(await store.get('id')).toEqual(session)
})

test('a Fastify logout holds when the record that names the generation is evicted', async () => {
  const sessions = createSessions({
    store: stores.open('redis'),
    name: uniqueName(),
    idle: '1m',
    absolute: '1h',
  })
  const store = fastifyStore(sessions, { owner })
  const of = (generation): any => ({ user: 'u1', __fastifySessionMetadata: { generation } })
  await promisify(store.set)('id', of('id'))
  const [first, second] = await admin().keys(`sb-session:${sessions.name}:*:s1:*`)
  const head = (await admin().get(first!))!.endsWith(' "id"') ? first! : second!
  await promisify(store.compareAndSet)('id', 'id', of('a'))
  await admin().del(head)
  await promisify(store.destroy)('id')
  await admin().del(await admin().keys(`sb-session:${sessions.name}:*:u1:*`))

  await Promise.allSettled([
    promisify(store.compareAndSet)('id', 'a', of('a')),
    promisify(store.set)('id', of('a')),
  ])
  await expect(promisify(store.compareAndSet)('id', 'a', of('b'))).rejects.toMatchObject({ code: 'ENOENT' })
  expect(await promisify(store.get)('id')).toBeUndefined()
})

test("an expiry that is set past a Fastify cookie's maxAge holds", async () => {
  const clock = new ManualClock()
  const store = fastifyStore(
    createSessions({ store: memoryStore(), clock, name: 'web', idle: '1h', absolute: '1h' }),
  )
  const cookie = { expires: new Date(Date.now() + 600_000).toJSON(), originalMaxAge: 60_000 }
  await promisify(store.set)('id', { cookie } as any)
  await clock.advance('5m')
  expect(await promisify(store.get)('id')).toEqual({ cookie })
})

test('a generation that is given twice in @fastify/session is an error', async () => {
  const store = fastifyStore(
    createSessions({ store: memoryStore(), name: 'web', idle: '1m', absolute: '1h' }),
  )
  const of = (generation): any => ({ __fastifySessionMetadata: { generation } })
  await promisify(store.set)('id', of('a'))
  await promisify(store.compareAndSet)('id', 'a', of('b'))
  await expect(promisify(store.compareAndSet)('id', 'b', of('a'))).rejects.toThrow('idGenerator')
})

test.each([expressStore, fastifyStore])('sessionStore refuses wrong arguments', (sessionStore) => {
  const sessions = createSessions({ store: memoryStore(), name: 'web', idle: '1m', absolute: '1h' })
  expect(() => sessionStore(memoryStore())).toThrow('must come from createSessions')
  expect(() => sessionStore(sessions, { onwer: owner })).toThrow('Did you mean "owner"?')
  expect(() => sessionStore(sessions, { owner: 'user' })).toThrow('owner must be a function')
})
