import { redisStore } from 'stalebound/redis'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { partitionTags } from '../../src/redis/keys.js'
import { combinations, connect, createClient } from '../support/clients.js'
import { availableFlavors, startCluster, startRedis, startSentinel, until } from '../support/servers.js'
import { failureOf, listen, PATIENT, printed, record, write } from './support.js'

const servers: any = {}
const otherFlavors = (await availableFlavors()).filter((flavor) => flavor !== 'redis8')
beforeAll(async () => {
  const starts = {
    single: startRedis(),
    cluster: startCluster({ replicas: 1 }),
    sentinel: startSentinel(),
    ...Object.fromEntries(otherFlavors.map((flavor) => [`${flavor} single`, startRedis({ flavor })])),
    ...Object.fromEntries(otherFlavors.map((flavor) => [`${flavor} cluster`, startCluster({ flavor })])),
  }
  await Promise.all(
    Object.entries(starts).map(async ([name, start]) => Object.assign(servers, { [name]: await start })),
  )
})
afterAll(() => Promise.all(Object.values<any>(servers).map((server) => server.stop())))

async function expectPlainReplies(link) {
  const send = (name, ...args) => link.command('{s}', name, args)
  await send('del', '{s}text', '{s}count', '{s}hash')
  expect(await send('set', '{s}text', 'é😀\r\n')).toBe('OK')
  expect(await send('incrby', '{s}count', '7')).toBe(7)
  expect(await send('mget', '{s}text', '{s}count', '{s}none')).toEqual(['é😀\r\n', '7', null])
  expect(await send('get', '{s}none')).toBe(null)
  expect(await send('hgetall', '{s}hash')).toEqual([])
  expect(await send('hset', '{s}hash', 'field', '1')).toBe(1)
  expect(await send('hgetall', '{s}hash')).toEqual(['field', '1'])
  expect(await send('info', 'replication')).toContain('role:master')
  const script = { source: "return {-1, '2', false, {KEYS[1], ARGV[1]}, {}}" }
  for (const arg of ['first', '']) {
    expect(await link.run(script, ['{s}'], [arg])).toEqual([-1, '2', null, ['{s}', arg], []])
  }
}

const cases = [
  ...combinations,
  ...otherFlavors.flatMap((flavor) =>
    ['single', 'cluster'].map((kind) => ({ kind: `${flavor} ${kind}`, client: 'url' as const })),
  ),
]

describe.each(cases)('$client on $kind', ({ kind, client }) => {
  let server, connection, link
  beforeAll(async () => {
    server = servers[kind]
    await server.flush()
    connection = await connect(server, client, PATIENT)
    link = connection.store.link
  })
  afterAll(() => connection.close())

  test('finds the layout, and tells each command which server it goes to', async () => {
    expect(link.partitions).toBeUndefined()
    const partitions = await link.ready()
    expect(partitions).toHaveLength(server.kind === 'cluster' ? 16 : 1)
    expect(link.partitions).toBe(partitions)
    for (const tag of partitions) {
      const told = await link.command(tag, 'echo', ({ version, id }) => [`${version} ${id}`])
      const [, version, id] = /redis_version:(\S+).*run_id:(\S+)/s.exec(await link.command(tag, 'info', []))!
      expect(told).toBe(`${version} ${id}`)
    }
  })

  test('replies are strings, integers, arrays and null', () => expectPlainReplies(link))

  test('a command without a key still goes to the primary of its route key', async () => {
    const ports = new Set()
    for (const tag of partitionTags('cluster')) {
      const port = /tcp_port:(\d+)/.exec(await link.command(tag, 'info', ['server']))![1]
      await write(link, tag)
      expect(await server.nodes.find((node) => node.port === Number(port)).admin.get(tag)).toBe('v')
      ports.add(port)
    }
    expect(ports.size).toBe((await server.primaries()).length)
  })

  test('a script runs once for each call, in order, and after scripts were flushed', async () => {
    const script = { source: `return redis.call('INCR', KEYS[1]) -- ${client}` }
    const count = () => link.run(script, ['n'], [])
    expect(await Promise.all([count(), count(), link.command('n', 'get', ['n'])])).toEqual([1, 2, '2'])
    for (const admin of await server.primaries()) await admin.script('FLUSH')
    expect(await Promise.all([count(), count()])).toEqual([3, 4])
  })

  test('error replies are retold without arguments, and never open the breaker', async () => {
    const { events, ofType } = record(connection.store)
    await link.command('hunter2', 'set', ['hunter2', 'hunter2'])
    const errors = [
      await failureOf(link.command('hunter2', 'hget', ['hunter2', 'hunter2'])),
      await failureOf(link.command('hunter2', 'incr', ['hunter2'])),
      await failureOf(link.command('hunter2', 'expire', ['hunter2', '1', 'hunter2'])),
      await failureOf(link.run({ source: 'error(ARGV[1])' }, ['hunter2'], ['hunter2'])),
    ]
    expect(errors[0].message).toContain('WRONGTYPE')
    expect(errors[1].message).toContain('not an integer')
    expect(errors[3].message).toContain('user_script:1')
    expect(ofType('store-error').map((event) => event.error)).toEqual(errors)
    expect(ofType('store-down')).toEqual([])
    expect(printed([errors, events])).not.toContain('hunter2')
  })

  test('subscriptions share one connection, and end one by one', async () => {
    const subscribers = async () =>
      (await Promise.all(server.nodes.map(({ admin }) => admin.client('LIST', 'TYPE', 'pubsub'))))
        .join('')
        .split('\n')
        .filter((line) => / sub=2 /.test(line))
    const [first, second, other] = [listen(link, 'news'), listen(link, 'news'), listen(link, 'other')]
    await Promise.all([first.untilLive(), other.untilLive()])
    await until('there is one subscriber', async () => (await subscribers()).length === 1)
    first.stop()
    const heardBefore = first.heard.length
    await second.untilLive()
    expect(first.heard).toHaveLength(heardBefore)
    expect(other.heard.filter((message) => second.heard.includes(message))).toEqual([])
  })

  test('close runs the hooks, lets calls finish, and leaves a given client open', async () => {
    const { store } = connection
    const replies: unknown[] = []
    link.beforeClose(async () => void replies.push(await write(link)))
    link.beforeClose(async () => void replies.push('undone'))()
    link.beforeClose(() => Promise.reject(new Error('A failing hook stops nothing.')))
    const underWay = write(link)
    await Promise.all([store.close(), store.close()])
    expect([await underWay, ...replies]).toEqual(['OK', 'OK'])
    expect((await failureOf(write(link))).message).toBe('The store is closed.')
    if (client !== 'url') expect(await connection.client.get('k')).toBe('v')
    for (const { admin } of server.nodes) {
      await until('nobody is subscribed', async () => (await admin.pubsub('NUMSUB', 'news'))[1] === 0)
    }
  })
})

describe('a client with settings of its own', () => {
  const typeMapping = { 36: Buffer, 43: Buffer, 58: String, 37: Map }
  const ioredisSettings = [
    ['single', { stringNumbers: true }],
    ['single', { enableAutoPipelining: true }],
    ['single', { lazyConnect: true }],
    ['single', { lazyConnect: true, enableOfflineQueue: false }],
    ['single', { enableOfflineQueue: false }],
    ['cluster', { scaleReads: 'slave' }],
    ['cluster', { lazyConnect: true, enableAutoPipelining: true, redisOptions: { stringNumbers: true } }],
    ['cluster', { enableOfflineQueue: false }],
    ['sentinel', { role: 'slave' }],
  ]
  const nodeRedisSettings = [
    ['single', { RESP: 2, disableOfflineQueue: true }],
    ['single', { RESP: 3, commandOptions: { typeMapping } }],
    ['cluster', { RESP: 3, commandOptions: { typeMapping }, useReplicas: true, minimizeConnections: true }],
    ['sentinel', { RESP: 3, commandOptions: { typeMapping }, replicaPoolSize: 1 }],
  ]
  const all: any[] = [
    ['ioredis', 'single', { replyMapping: 'resp3' }],
    ...['ioredis', 'ioredis5', 'iovalkey'].flatMap((name) => ioredisSettings.map((rest) => [name, ...rest])),
    ...['node-redis', 'node-redis5'].flatMap((name) => nodeRedisSettings.map((rest) => [name, ...rest])),
  ]

  test.each(all)('%s on %s with %j works while it is still connecting', async (name, kind, options) => {
    const server = servers[kind]
    const replicas = server.nodes.slice(kind === 'cluster' ? 3 : 1)
    await Promise.all(replicas.map(({ admin }) => admin.config('RESETSTAT')))
    const { client, destroy } = await createClient(server, name, options)
    const store = redisStore(client, PATIENT)
    const connected = name.startsWith('node-redis') && client.connect()
    await expectPlainReplies(store.link)
    const tags = partitionTags('cluster')
    const echoes = tags.map((tag) => store.link.run({ source: 'return KEYS[1]' }, [tag], []))
    expect(await Promise.all(echoes)).toEqual(tags)
    await listen(store.link, 'settings').untilLive()
    for (const { admin } of replicas) expect(await admin.info('commandstats')).not.toMatch(/cmdstat_m?get:/)
    await Promise.all([connected, store.close()]).then(destroy)
  })

  // node-redis 5 has no such option.
  test.each(combinations.filter(({ client }) => client !== 'url' && client !== 'node-redis5'))(
    '$client on $kind hands over its keyPrefix, and is given no listener',
    async ({ kind, client: name }: any) => {
      const { client, destroy } = await createClient(servers[kind], name, {
        keyPrefix: 'app:',
        lazyConnect: true,
      })
      const listeners = client.eventNames()
      expect(redisStore(client).link.keyPrefix).toBe('app:')
      expect(redisStore(client, { keyPrefix: 'own:' }).link.keyPrefix).toBe('own:')
      expect(client.eventNames()).toEqual(listeners)
      await destroy()
    },
  )

  test.each(['node-redis', 'node-redis5'] as const)('%s: a Sentinel client must be open', async (name) => {
    const store = redisStore((await createClient(servers.sentinel, name)).client, PATIENT)
    record(store)
    expect((await failureOf(write(store.link))).message).toMatch(/not open. Call its connect/)
    await store.close()
  })
})
