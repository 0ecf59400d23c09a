import { setTimeout as sleep } from 'node:timers/promises'
import { createSessions } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { type SingleServer, startRedis, until } from '../support/servers.js'
import { code, HOUR, times } from './contracts/backend.js'

let server: SingleServer
const admin = () => server.nodes[0]!.admin
beforeAll(async () => {
  server = await startRedis()
})
beforeEach(async () => {
  await admin().config('SET', 'maxmemory', '0', 'maxmemory-policy', 'noeviction')
  await server.flush()
})
afterAll(() => server.stop())

/** Each call stands for another process. */
function open(options = {}) {
  const store = redisStore(server.url, { timeout: '20s' })
  store.on('warning', () => {})
  onTestFinished(() => store.close())
  return createSessions<any>({ store, name: 'web', idle: '1h', absolute: '2h', ...options })
}

async function evict(kind: 's1' | 'o1' | 'u1') {
  expect(await admin().del(await admin().keys(`sb-session:*:${kind}:*`))).toBeGreaterThan(0)
}

const liveAmong = async (sessions, ids) =>
  (await Promise.all(ids.map((id) => sessions.get(id)))).filter((data) => data !== undefined)

describe("without its owner's index", () => {
  test.each([
    ['get', undefined],
    ['touch', false],
    ['update', false],
    ['rotate', undefined],
    ['destroy', false],
  ])('a session has ended for %s, even once a login has made a new index', async (verb, ended) => {
    const sessions = open()
    const [first, second] = await Promise.all(times(2, () => sessions.create('old', { owner: 'ann' })))
    const anonymous = await sessions.create('anonymous')
    await evict('o1')
    await sessions.destroyAll('ann')
    expect(await sessions[verb](first, 'new')).toBe(ended)
    const fresh = await sessions.create('fresh', { owner: 'ann' })
    expect(await sessions[verb](second, 'new')).toBe(ended)
    expect(await liveAmong(sessions, [first, second, fresh, anonymous])).toEqual(['fresh', 'anonymous'])
  })

  test.each([null, 'bob'])('a session cannot be saved by giving it the owner %s', async (owner) => {
    const sessions = open()
    const id = await sessions.create('old', { owner: 'ann' })
    await evict('o1')
    expect([await sessions.update(id, 'new', { owner }), await sessions.get(id)]).toEqual([false, undefined])
  })
})

test('a read counts as a use of the index, so that it is evicted no sooner than its sessions', async () => {
  await admin().config('SET', 'maxmemory-policy', 'volatile-lru')
  const sessions = open()
  const id = await sessions.create(1, { owner: 'ann' })
  const [index] = await admin().keys('*:o1:*')
  const [ttl, dump] = [await admin().pttl(index!), await admin().dumpBuffer(index!)]
  await admin().restore(index!, ttl, dump, 'REPLACE', 'IDLETIME', 1000)
  await sessions.get(id)
  expect(await admin().object('IDLETIME', index!)).toBeLessThan(100)
})

describe('without the mark of a used id', () => {
  test('a live session is not created again, with a later deadline', async () => {
    await open().createWithId('id', 'first')
    await evict('u1')
    const other = open({ absolute: '9h', idle: '9h' })
    expect([await other.createWithId('id', 'second'), await other.get('id')]).toEqual([false, 'first'])
    expect(await admin().pttl((await admin().keys('*:s1:*'))[0]!)).toBeLessThanOrEqual(2 * HOUR)
  })

  const endings = {
    destroy: (sessions) => sessions.destroy('id'),
    destroyAll: (sessions) => sessions.destroyAll('ann'),
    rotate: (sessions) => sessions.rotate('id'),
    eviction: () => evict('s1'),
  }
  test.each(Object.keys(endings))('a request in flight cannot undo %s', async (ending) => {
    const [creator, reader, other] = times(3, () => open())
    await creator!.createWithId('id', 'data', { owner: 'ann' })
    expect(await reader!.get('id')).toBe('data')
    await endings[ending](other)
    await evict('u1')
    for (const slow of [creator!, reader!]) {
      expect([await slow.update('id', 'late'), await slow.createWithId('id', 'late')]).toEqual([false, false])
    }
    expect(await other!.get('id')).toBeUndefined()
  })
})

describe.each(['volatile', 'allkeys'])('on a full server that evicts %s keys', (scope) => {
  const orders = ['lru', 'lfu', 'random', ...(scope === 'volatile' ? ['ttl'] : [])]
  const stat = async (name) => Number(new RegExp(`^${name}:(\\d+)`, 'm').exec(await admin().info())![1])

  test.each(orders)('by %s, logouts and deadlines hold', async (order) => {
    const [sessions, brief] = [open(), open({ idle: '300ms', absolute: '300ms' })]
    const ids = times(400, (i) => `id-${i}`)
    const owners = times(200, (i) => i)
    await Promise.all(ids.map((id, i) => sessions.createWithId(id, 'data', { owner: i })))
    await Promise.all(ids.slice(200).map((id) => sessions.destroy(id)))
    const briefIds = await Promise.all(times(50, () => brief.create('data', { owner: 'brief' })))
    const briefEnd = sleep(305)

    const limit = (await stat('used_memory')) + 300_000
    await admin().config('SET', 'maxmemory-policy', `${scope}-${order}`, 'maxmemory', limit)
    let filled = 0
    await until('many indexes and marks are evicted', async () => {
      const filler = 'x'.repeat(1000)
      await Promise.all(times(20, () => admin().set(`filler:${filled++}`, filler, 'PX', 9 * HOUR)))
      await liveAmong(sessions, briefIds)
      const left = (kind) => admin().keys(`*:${kind}:*`)
      return (await left('o1')).length < 150 && (await left('u1')).length < 300
    })

    await Promise.all(owners.map((owner) => sessions.destroyAll(owner)))
    const saveLate = async (id) => (await sessions.update(id, 'late')) || sessions.createWithId(id, 'late')
    expect(await Promise.all(ids.map(saveLate))).not.toContain(true)
    await briefEnd
    expect(await liveAmong(open(), [...ids, ...briefIds])).toEqual([])
  })
})

describe('on a full server that may not evict', () => {
  const fill = () => admin().config('SET', 'maxmemory', '1')

  test('sessions are read, rotated and ended, and no new one starts', async () => {
    const sessions = open()
    const ids = await Promise.all(times(3, () => sessions.create('data', { owner: 'ann' })))
    await sessions.createWithId('id', 'data')
    await fill()
    await expect(sessions.create(1)).rejects.toMatchObject(code('STORE_FAILED'))
    expect(await sessions.get((await sessions.rotate(ids[0]!))!)).toBe('data')
    expect([await sessions.destroy(ids[1]!), await sessions.destroy('id')]).toEqual([true, true])
    expect(await sessions.destroyAll('ann')).toBe(2)
  })

  test('a save that logs out goes through, beside saves that are refused for adding data', async () => {
    const sessions = open()
    const [before, blanked, after] = await Promise.all(times(3, () => sessions.create({ user: 7 })))
    const disowned = await sessions.create({ user: 7 }, { owner: 7 })
    const farewell = 'x'.repeat(200)
    await fill()
    const outcomes = await Promise.allSettled([
      sessions.update(before!, farewell),
      sessions.update(blanked!, { user: null }),
      sessions.update(disowned, farewell, { owner: null }),
      sessions.update(after!, farewell),
    ])
    const refused = { reason: { code: 'STORE_FAILED', message: expect.stringContaining('maxmemory') } }
    expect(outcomes).toMatchObject([refused, { value: true }, { value: true }, refused])
    expect(await liveAmong(sessions, [before, blanked, disowned, after])).toEqual([
      { user: 7 },
      { user: null },
      farewell,
      { user: 7 },
    ])
  })
})
