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
import { describe, expect, test } from 'vitest'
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
  '/logout': (request) => call(request, 'destroy'),
})

const answer = (route) => async (request) => {
  await route(request)
  return { user: request.session?.user, items: request.session?.items }
}

const frameworks = {
  'express-session'(sessions, handlers) {
    const store = expressStore(sessions, { owner })
    const app = express().use(
      expressSession({ store, secret: SECRET, resave: false, saveUninitialized: false }),
    )
    for (const [path, route] of Object.entries(handlers)) {
      app.get(path, async (request, response) => response.json(await answer(route)(request)))
    }
    return listen(
      app.use((error, _request, response, _next) => response.status(500).json({ code: error.code })),
    )
  },
  '@fastify/session'(sessions, handlers) {
    const store = fastifyStore(sessions, { owner })
    const app = Fastify().register(fastifyCookie)
    app.register(fastifySession, {
      store,
      secret: SECRET,
      cookie: { secure: false },
      saveUninitialized: false,
    })
    for (const [path, route] of Object.entries(handlers)) app.get(path, answer(route))
    return listenFastify(app)
  },
}

async function start(framework, store, more = {}) {
  const sessions = createSessions({ store, name: uniqueName(), idle: '30m', absolute: '1h', ...more })
  const slow = checkpoint()
  const url = await frameworks[framework](sessions, routes(slow))
  async function logIn(user) {
    const client = visitor(url)
    await client.send(`/login?user=${user}`)
    return client
  }
  const seenWith = async (cookie) => (await visitor(url, cookie).send('/me')).body
  return { sessions, slow, url, logIn, seenWith }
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

test.each([expressStore, fastifyStore])('sessionStore refuses wrong arguments', (sessionStore) => {
  const sessions = createSessions({ store: memoryStore(), name: 'web', idle: '1m', absolute: '1h' })
  expect(() => sessionStore(memoryStore())).toThrow('must come from createSessions')
  expect(() => sessionStore(sessions, { onwer: owner })).toThrow('Did you mean "owner"?')
  expect(() => sessionStore(sessions, { owner: 'user' })).toThrow('owner must be a function')
})
