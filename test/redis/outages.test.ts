import { redisStore } from 'stalebound/redis'
import { afterAll, beforeAll, describe, test, vi } from 'vitest'
import { clientNames, createClient } from '../support/clients.js'
import { startRelay } from '../support/relay.js'
import { startRedis, until } from '../support/servers.js'
import {
  failureOf,
  listen,
  PATIENT,
  QUICK,
  record,
  SKIPPED,
  throughRelay,
  untilSkipped,
  untilWritable,
  write,
} from './support.js'

vi.setConfig({ maxConcurrency: 8, testTimeout: 90_000 })

let server
beforeAll(async () => {
  server = await startRedis()
})
afterAll(() => server.stop())

describe.concurrent.for(clientNames)('%s', (client) => {
  test('a silent link fails calls, opens the breaker, queues nothing more, and recovers', async (context) => {
    const { expect } = context
    const { relay, link, events, ofType } = await throughRelay(context, server, client)
    relay.silence()
    const sentAt = performance.now()
    const errors = await Promise.all([1, 2, 3].map(() => failureOf(write(link))))
    expect(performance.now() - sentAt).toBeGreaterThan(195)
    expect(errors[0].message).toBe('Redis did not answer within 200ms.')
    expect(events.map((event) => event.type)).toEqual([
      'store-error',
      'store-error',
      'store-error',
      'store-down',
    ])

    const key = `refused:${client}`
    const refused = Array.from({ length: 1000 }, () =>
      link.command(key, 'incr', [key]).catch((error) => error.message),
    )
    for (const message of await Promise.race([Promise.all(refused), new Promise<any>(setImmediate)])) {
      expect(message).toMatch(SKIPPED)
    }
    relay.resume()
    await until('a probe has succeeded, with no call to help it', () => ofType('store-up').length)
    expect(ofType('store-up')[0]).toEqual({ type: 'store-up', shard: 'primary' })
    await untilWritable(link)
    expect(await server.nodes[0].admin.get(key)).toBe(null)
  })

  test('a command whose reply is lost is not sent again', async (context) => {
    const { relay, link } = await throughRelay(context, server, client, PATIENT)
    const key = `lost:${client}`
    void relay.loseNextReply(key)
    const outcome = await link.command(key, 'incr', [key]).catch((error) => error.code)
    await untilWritable(link)
    const count = await server.nodes[0].admin.get(key)
    context.expect([outcome, count]).toEqual(['STORE_FAILED', '1'])
  })

  test('a restart needs no help', async ({ expect, onTestFinished }) => {
    const own = await startRedis()
    const made = client === 'url' ? undefined : await createClient(own, client)
    made?.client.on('error', () => {})
    const store = redisStore(made?.client ?? own.url, QUICK)
    onTestFinished(() => store.close().then(made?.destroy).then(own.stop))
    const script = { source: "return redis.call('INCR', KEYS[1])" }
    await until('the script has run', () => store.link.run(script, ['n'], []))
    await own.nodes[0].kill()
    await untilSkipped(store.link)
    await until('the cause is named', async () =>
      /ECONNREFUSED/.test((await failureOf(write(store.link))).message),
    )
    await own.nodes[0].restart()
    expect(await until('the script runs', () => store.link.run(script, ['after'], []))).toBeGreaterThan(0)
  })
})

test.concurrent.for(clientNames)(
  '%s: a subscription outlives a cut and a black hole',
  async (client, context) => {
    const { relay, link } = await throughRelay(context, server, client)
    const channel = `news:${client}`
    const { heard } = listen(link, channel)
    for (const [stage, fault] of Object.entries({ start() {}, cut: relay.cut, hole: relay.blackHole })) {
      fault()
      await until(`a message is heard after the ${stage}`, async () => {
        await server.nodes[0].admin.publish(channel, stage)
        return heard.includes(stage)
      })
    }
    context.expect([...new Set(heard)]).toEqual(['start', 'cut', 'hole'])
  },
)

describe.concurrent('our own connection', () => {
  test('is replaced when it is black-holed, even after a single failed call', async (context) => {
    const { relay, link } = await throughRelay(context, server, 'url')
    relay.blackHole()
    await failureOf(write(link))
    await until('there is a second connection', () => relay.connections() === 2)
    context.expect(await untilWritable(link)).toBe('OK')
  })

  test('fails the first call to a server that never replies, and is ready later', async ({
    expect,
    onTestFinished,
  }) => {
    const relay = await startRelay(server.port)
    const { link, close } = redisStore(relay.url, QUICK)
    onTestFinished(() => close().then(relay.stop))
    relay.silence()
    for (const error of await Promise.all([failureOf(link.ready()), failureOf(write(link, 'never'))])) {
      expect(error.message).toBe('Redis did not answer within 200ms.')
    }
    relay.resume()
    expect(await until('it is ready', () => link.ready())).toEqual(['{0}'])
    await untilWritable(link)
    expect(await server.nodes[0].admin.get('never')).toBe(null)
  })

  test('may take longer than the timeout to start, if each step is answered', async ({
    expect,
    onTestFinished,
  }) => {
    const relay = await startRelay(server.port)
    relay.delay(900)
    const store = redisStore(`${relay.url}/1`, { timeout: '2s' })
    onTestFinished(() => store.close().then(relay.stop))
    const { events } = record(store)
    expect(await write(store.link)).toBe('OK')
    expect(events).toEqual([])
  })

  test('closes although the server is silent and a hook never ends', async (context) => {
    const { relay, link, store } = await throughRelay(context, server, 'url')
    relay.silence()
    link.beforeClose(() => new Promise(() => {}))
    const call = failureOf(write(link))
    await store.close()
    await call
    relay.resume()
    await until('no connection is left', () => relay.connections() === 0)
  })
})

test.concurrent('replies that come late do not close the breaker', async (context) => {
  const { link, ofType } = await throughRelay(context, server, 'url')
  const { admin } = server.nodes[0]
  // Each call blocks until it is fed. The probes wait behind the last, so only the late replies arrive.
  await Promise.all([1, 2, 3, 4].map(() => failureOf(link.command('late', 'blpop', ['late', '0']))))
  await admin.rpush('late', 1, 2, 3)
  await until(
    'three replies have been sent',
    async () => (await admin.llen('late')) === 0 || ofType('store-up').length,
  )
  const stillWaits = (await admin.client('LIST')).includes('cmd=blpop')
  context.expect(ofType('store-down')).toHaveLength(1)
  // On a slow machine the connection has been replaced by now, which does close the breaker.
  if (stillWaits) context.expect(ofType('store-up')).toEqual([])
  await untilWritable(link)
})
