import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type RequestListener } from 'node:http'
import type { AddressInfo } from 'node:net'
import { memoryStore } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { afterAll, beforeAll, onTestFinished } from 'vitest'
import { startRelay } from '../support/relay.js'
import { HOST, type SingleServer, startRedis } from '../support/servers.js'

export const STORE_KINDS = ['memory', 'redis'] as const
export const SECRET = 'a secret of at least thirty-two characters'
export const uniqueName = () => `n${randomUUID().slice(0, 8)}`

/** Starts one Redis for the file. Its stores close with the test that asked for them. */
export function useStores() {
  let server: SingleServer
  beforeAll(async () => {
    server = await startRedis()
  })
  afterAll(() => server.stop())
  return {
    server: () => server,
    open(kind: (typeof STORE_KINDS)[number]) {
      const store = kind === 'memory' ? memoryStore() : redisStore(server.url, { timeout: '20s' })
      onTestFinished(() => store.close())
      return store
    },
    /** A store whose server never answers. */
    async silent() {
      const relay = await startRelay(server.port)
      relay.silence()
      const store = redisStore(relay.url, { timeout: '50ms' })
      onTestFinished(() => store.close().then(relay.stop))
      return store
    },
  }
}

/** Serves on loopback until the test ends, and gives the URL. */
export async function listen(listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, HOST)
  await once(server, 'listening')
  onTestFinished(() => void server.close().closeAllConnections())
  return `http://${HOST}:${(server.address() as AddressInfo).port}`
}

export async function listenFastify(app): Promise<string> {
  await app.ready()
  onTestFinished(() => app.close())
  return listen(app.routing)
}

/** A client that keeps the one cookie that it is given. */
export function visitor(url: string, cookie = '') {
  const self = {
    cookie,
    async send(path: string, method = 'GET', json?: unknown) {
      const headers = { cookie: self.cookie, ...(json ? { 'content-type': 'application/json' } : {}) }
      const response = await fetch(url + path, { method, headers, body: JSON.stringify(json) })
      self.cookie = response.headers.getSetCookie().at(-1)?.split(';')[0] ?? self.cookie
      return { status: response.status, headers: response.headers, body: await response.json() }
    },
  }
  return self
}

/** Holds whoever calls `pass` until `open` is called. `reached` resolves when the first is held. */
export function checkpoint() {
  let open!: () => void
  let arrive!: () => void
  const opened = new Promise<void>((resolve) => {
    open = resolve
  })
  const reached = new Promise<void>((resolve) => {
    arrive = resolve
  })
  function pass() {
    arrive()
    return opened
  }
  return { pass, reached, open }
}
