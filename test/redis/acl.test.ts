import { readFileSync } from 'node:fs'
import { createExpiringMaps } from 'stalebound'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { audit } from '../../src/audit/index.js'
import { parseUrl } from '../../src/redis/dialers/url.js'
import { slotOf } from '../../src/redis/slot-map.js'
import { exercises, patternsOn } from '../patterns/exercises.js'
import { createClient } from '../support/clients.js'
import { hasRelease, readFromRelease } from '../support/release.js'
import { HOST, startCluster, startRedis, until } from '../support/servers.js'
import { countedResource, open, record } from './support.js'

const servers: any = {}
beforeAll(async () => {
  ;[servers.single, servers.cluster] = await Promise.all([startRedis(), startCluster()])
})
afterAll(() => Promise.all([servers.single.stop(), servers.cluster.stop()]))

async function useCache(store) {
  const { cache, resource, untilCached } = countedResource(store)
  await untilCached(['a', 'b', 'c'])
  await resource.write('a', () => {})
  await resource.set('b', 'new')
  await resource.invalidate('c')
  await cache.invalidateTag('items')
  await resource.clear()
}

async function useMaps(store) {
  const map = createExpiringMaps({ store, name: 'maps', defaultTtl: 'persist' })('')
  await Promise.all([map.set('a', 'text', '1m'), map.set('b', 'text'), map.delete('c')])
  await map.clear()
  expect(await map.get('a')).toBeUndefined()
}

const patternUses = Object.entries(exercises).map(([page, use]) => [
  page,
  (store) => use(patternsOn(store), '1h'),
])
const uses = { ...Object.fromEntries(patternUses), keyv: useMaps, redis: useCache }
const useAll = (store) => Promise.all(Object.values<any>(uses).map((use) => use(store)))

const manuals = {
  today: (page) => readFileSync(`docs/${page}.md`, 'utf8'),
  ...(hasRelease && { '0.1.0': (page) => readFromRelease(`docs/${page}.md`) }),
}

/** Makes the user `reader` with the page's line, and what the page says to add on a Cluster. */
async function grant(server, text: string) {
  const [, line] = /^(?:ACL SETUSER \w+ on >\w+ |(?=~))(.*)$/m.exec(text)!
  const added = server.kind === 'cluster' ? /`(\+cluster\|slots [^`]*)`/.exec(text)?.[1] : undefined
  const rules = [line, added ?? []].flat().join(' ').split(' ')
  await server.flush()
  for (const { admin } of server.nodes)
    await admin.acl('SETUSER', 'reader', 'reset', 'on', '>secret', ...rules)
  return `redis://reader:secret@${HOST}:${server.port}`
}

describe.each(Object.keys(manuals))('the ACL lines in the manual of %s', (version) => {
  describe.each(['single', 'cluster'])('on a %s server', (kind) => {
    // The cache needs more than it did in 0.1.0, which the test after these covers.
    const pages = Object.keys(uses).filter((page) => version === 'today' || page !== 'redis')
    test.each([...pages, 'redis-connections'])('%s.md, from a URL and from ioredis', async (page) => {
      const url = await grant(servers[kind], manuals[version](page))
      const login = { username: 'reader', password: 'secret' }
      const { client } = await createClient(servers[kind], 'ioredis', {
        lazyConnect: true,
        ...login,
        redisOptions: login,
      })
      for (const store of [open(url), open(client)]) {
        await servers[kind].flush()
        const { events } = record(store)
        await (uses[page] ?? useAll)(store)
        expect(events).toEqual([])
      }
    })

    test('audit.md', async () => {
      const url = await grant(servers[kind], manuals[version]('audit'))
      await patternsOn(open(servers[kind].url)).keys.set('a', 'text', { ttl: '1h' })
      const options = { keysPerSecond: Infinity, timeoutMs: 20_000 }
      expect(await audit(parseUrl(url, undefined), options as never)).toMatchObject({
        scanned: 1,
        skipped: [],
      })
    })
  })
})

test.runIf(hasRelease)("under 0.1.0's ACL for the cache, one error names all that is missing", async () => {
  const { single } = servers
  const store = open(await grant(single, manuals['0.1.0']!('redis')))
  const messages = new Set<string>()
  store.on('store-error', ({ error }) => messages.add(error.message))
  await expect(countedResource(store).resource.invalidate('a')).rejects.toMatchObject({
    code: 'INVALIDATION_FAILED',
  })
  expect(messages.size).toBe(1)
  await single.nodes[0].admin.acl('SETUSER', 'reader', ...[...messages][0]!.match(/\+\w+/g)!)
  await useCache(store)
})

test('without ASKING, a call waits until its slot has moved', async () => {
  const { cluster } = servers
  const { keys } = patternsOn(open(await grant(cluster, '~* +@all -asking')))
  await keys.set('a', 'text', { ttl: '1h' })
  let read
  await cluster.migrateSlot(slotOf('tmp:a'), async () => {
    await Promise.all(cluster.nodes.map(({ admin }) => admin.acl('LOG', 'RESET')))
    read = keys.get('a')
    const denials = async () =>
      (await Promise.all(cluster.nodes.map(({ admin }) => admin.acl('LOG')))).flat(2)
    await until('ASKING was denied often', async () => (await denials())[1] > 10)
  })
  expect(await read).toBe('text')
})
