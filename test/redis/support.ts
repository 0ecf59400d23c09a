import { inspect } from 'node:util'
import { createCache } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { expect, onTestFinished, vi } from 'vitest'
import { StoreError } from '../../src/errors.js'
import { connect } from '../support/clients.js'
import { startRelay } from '../support/relay.js'
import { until } from '../support/servers.js'

/** For tests that are not about deadlines, so that a busy machine fails none of them. */
export const PATIENT = { timeout: '20s' }

export const QUICK = { timeout: '200ms' }

export const SKIPPED = /being skipped/

/** Collects all of a store's events, as a user's listeners would. */
export function record(store) {
  const events: any[] = []
  for (const type of ['store-error', 'store-down', 'store-up', 'warning'])
    store.on(type, (event) => events.push(event))
  return { events, ofType: (type) => events.filter((event) => event.type === type) }
}

/** The StoreError that a call rejects with. */
export async function failureOf(call: Promise<unknown>): Promise<StoreError> {
  const outcome = await call.catch((error) => error)
  expect(outcome).toBeInstanceOf(StoreError)
  return outcome
}

/** Everything that a logger could print of a value. */
export const printed = (value) => inspect(value, { depth: null, showHidden: true })

export const write = (link, key = 'k') => link.command(key, 'set', [key, 'v'])

export const untilWritable = (link, key = 'k') => until('a write succeeds', () => write(link, key))

export const untilSkipped = (link, key = 'k') =>
  until('the breaker is open', () =>
    write(link, key).then(
      () => false,
      (error) => SKIPPED.test(error.message),
    ),
  )

/** A store that is up and running, with a relay between it and the server. */
export async function throughRelay({ onTestFinished }, server, client, options = QUICK) {
  const relay = await startRelay(server.port)
  const connection = await connect(relay, client, options)
  onTestFinished(() => connection.close().then(relay.stop))
  const { link } = connection.store
  // A slow start sets off a probe. The second write is behind it, so none is left for a test's fault to catch.
  await until('two writes succeed', () => write(link).then(() => write(link)))
  return { relay, ...connection, link, ...record(connection.store) }
}

let published = 0

/** Publishes until `heard`, which a subscription fills, has the message. */
function untilHeard(publish: (message: string) => Promise<unknown>, heard: string[]) {
  const message = `message ${++published}`
  return until('a message is heard', async () => {
    await publish(message)
    return heard.includes(message)
  })
}

export function listen(link, channel: string) {
  const heard: string[] = []
  const stop = link.subscribe(channel, (message) => heard.push(message))
  const untilLive = () => untilHeard((message) => link.command(channel, 'publish', [channel, message]), heard)
  return { heard, stop, untilLive }
}

export function spyOnWarnings() {
  const spy = vi.spyOn(process, 'emitWarning').mockImplementation(() => {})
  onTestFinished(() => spy.mockRestore())
  return spy
}

/** A store that is closed when the test ends. */
export function open(target, options: object = {}) {
  const store = redisStore(target, { ...PATIENT, ...options })
  onTestFinished(store.close)
  return store
}

/** A resource whose loads are counted, in a cache that asks Redis at each read. */
export function countedResource(store, load: (key: any) => unknown = (key) => `value of ${key}`) {
  const cache = createCache({ store, namespace: 'shop', near: false })
  onTestFinished(() => cache.close())
  const counted = { loads: 0, cache }
  const resource = cache.resource('item', {
    maxStaleness: '1h',
    tags: () => ['items'],
    load: async (key: any) => ++counted.loads && load(key),
  })
  /** Reads until a read needs no load, so the value has reached Redis. */
  const untilCached = (keys: unknown[]) =>
    until('the values are cached', async () => {
      const before = counted.loads
      await resource.getMany(keys)
      return counted.loads === before
    })
  return Object.assign(counted, { resource, untilCached })
}
