import { memoryStore } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { expect, onTestFinished, test } from 'vitest'
import { primariesOf, startServer } from '../support/servers.js'

test('in process, ping resolves', () => expect(memoryStore().ping()).resolves.toBeUndefined())

test.each(['single', 'cluster'] as const)('on %s, ping fails once any shard is away', async (kind) => {
  const server = await startServer(kind)
  const store = redisStore(server.url, { timeout: '2s' })
  onTestFinished(() => store.close().then(server.stop))
  await expect.poll(() => store.ping(), { timeout: 30_000 }).toBeUndefined()
  await (await primariesOf(server.nodes)).at(-1).kill()
  await expect(store.ping()).rejects.toMatchObject({ code: 'STORE_FAILED', reason: 'outage' })
})
