import { redisStore } from 'stalebound/redis'
import { afterAll, beforeAll, describe, test } from 'vitest'
import { clientNames } from '../support/clients.js'
import { startRedis } from '../support/servers.js'
import { throughRelay, untilWritable, write } from './support.js'

let server
beforeAll(async () => {
  server = await startRedis()
})
afterAll(() => server.stop())

function block(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)
}

describe('a busy process is no outage', () => {
  test('a blocked event loop, on every client and while connecting', async (context) => {
    const connections = await Promise.all(
      clientNames.map((name) => throughRelay(context, server, name, { timeout: '1s' })),
    )
    const fresh = redisStore(server.url, { timeout: '1s' })
    context.onTestFinished(fresh.close)
    // The relays run in this process, so these requests reach Redis only after the block.
    const calls = [...connections, fresh].map(({ link }) => write(link))
    block(3100)
    context.expect(await Promise.all(calls)).toEqual(calls.map(() => 'OK'))
    context.expect(connections.flatMap(({ events }) => events)).toEqual([])
  })

  test('100,000 commands at once', async ({ expect, onTestFinished }) => {
    const store = redisStore(server.url)
    onTestFinished(store.close)
    await untilWritable(store.link)
    const calls = Array.from({ length: 100_000 }, () => store.link.command('burst', 'incr', ['burst']))
    expect((await Promise.all(calls)).at(-1)).toBe(100_000)
  })

  test('a queue that moves may outlast the timeout, but not twenty of them', async (context) => {
    const { link } = await throughRelay(context, server, 'url', { timeout: '300ms' })
    const { admin } = server.nodes[0]
    // Each call blocks until it is fed, so the test sets the pace without burning the processor.
    const calls = Array.from({ length: 400 }, () =>
      link.command('q', 'blpop', ['q', '0']).catch((error) => error.code),
    )
    const feeder = setInterval(() => admin.rpush('q', 'x').catch(() => {}), 25)
    context.onTestFinished(() => clearInterval(feeder))
    const outcomes = await Promise.all(calls)
    context.expect(outcomes[30]).toEqual(['q', 'x'])
    context.expect(outcomes.at(-1)).toBe('STORE_FAILED')
  })
})
