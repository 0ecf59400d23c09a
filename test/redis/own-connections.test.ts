import { mkdtempSync, rmSync } from 'node:fs'
import { connect as connectSocket } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createCache, createExpiringMaps } from 'stalebound'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { luaScript } from '../../src/redis/script.js'
import { times } from '../patterns/contracts/backend.js'
import { exercises, patternsOn } from '../patterns/exercises.js'
import { clientNames, connect, createClient } from '../support/clients.js'
import { startRelay } from '../support/relay.js'
import { HOST, startCluster, startRedis, startSentinel, until } from '../support/servers.js'
import { countedResource, failureOf, open, PATIENT, record, untilWritable, write } from './support.js'

const libraries = clientNames.filter((name) => name !== 'url')
const folder = mkdtempSync(join(tmpdir(), 'stalebound-socket-'))
const path = join(folder, 'redis.sock')

let server, admin, forming
beforeAll(async () => {
  forming = { cluster: startCluster(), sentinel: startSentinel() }
  server = await startRedis({ args: ['--unixsocket', path] })
  admin = server.nodes[0].admin
})
beforeEach(() => server.flush())
afterAll(async () => {
  await Promise.all([server, forming.cluster, forming.sentinel].map(async (each) => (await each).stop()))
  rmSync(folder, { recursive: true })
})

/** A client that never connects, so all that is seen is the store's own doing. */
async function idleClient(target, name, options: object) {
  return (await createClient(target, name, { lazyConnect: true, ...options })).client
}

describe.each(libraries)('%s', (name) => {
  const isNodeRedis = name.startsWith('node-redis')

  test('blocked by BLPOP, or one reply behind, it changes no answer', async () => {
    const { store, client, close } = await connect(server, name, PATIENT)
    onTestFinished(close)
    const { sessions } = patternsOn(store)
    const [alice, bob] = [await sessions.create('Alice'), await sessions.create('Bob')]
    const send = (...words) =>
      (isNodeRedis ? client.sendCommand(words) : client.call(...words)).catch(() => {})
    void send('blpop', 'jobs', '0')
    await until('the client is blocked', async () => (await admin.client('LIST')).includes('cmd=blpop'))
    expect([await sessions.get(alice), await sessions.get(bob)]).toEqual(['Alice', 'Bob'])
    await admin.rpush('jobs', 'job')
    void send('client', 'reply', 'skip')
    expect([await sessions.get(alice), await sessions.get(bob)]).toEqual(['Alice', 'Bob'])
  })

  test('gives its socket path and database', async () => {
    const options = isNodeRedis ? { socket: { path }, database: 2 } : { path, port: undefined, db: 2 }
    const { link } = open(await idleClient(server, name, options))
    expect(await link.command('k', 'client', ['info'])).toMatch(/redis\.sock.* db=2 /)
  })

  test('gives its TLS settings', async () => {
    const secure = await startRedis({ tls: true })
    onTestFinished(secure.stop)
    const { ca, url } = secure
    const options = isNodeRedis ? { url, socket: { ca } } : { tls: { ca } }
    expect(await write(open(await idleClient(secure, name, options)).link)).toBe('OK')
  })

  test('gives its latest password to each new connection', async () => {
    let password = 'first'
    await admin.acl('SETUSER', 'app', 'reset', 'on', '>first', '~*', '+@all')
    const credentials = async () => ({ username: 'app', password })
    const options = isNodeRedis
      ? { credentialsProvider: { type: 'async-credentials-provider', credentials } }
      : await credentials()
    const client = await idleClient(server, name, options)
    const { link } = open(client)
    await write(link)
    password = 'second'
    if (!isNodeRedis) client.options.password = password
    await admin.acl('SETUSER', 'app', '<first', '>second')
    await admin.client('KILL', 'USER', 'app')
    await untilWritable(link)
    expect(await link.command('k', 'acl', ['whoami'])).toBe('app')
  })

  test.runIf(isNodeRedis)('passes on streamed credentials while connected', async () => {
    for (const user of ['early', 'late']) await admin.acl('SETUSER', user, 'on', '>secret', '~*', '+@all')
    const listeners = new Set<any>()
    const subscribe = async (listener) => {
      listeners.add(listener)
      return [{ username: 'early', password: 'secret' }, { dispose: () => listeners.delete(listener) }]
    }
    const store = open(
      await idleClient(server, name, {
        credentialsProvider: { type: 'streaming-credentials-provider', subscribe },
      }),
    )
    const whoami = () => store.link.command('k', 'acl', ['whoami'])
    expect(await whoami()).toBe('early')
    for (const { onNext } of listeners) onNext({ username: 'late', password: 'secret' })
    expect(await whoami()).toBe('late')
    await store.close()
    expect(listeners.size).toBe(0)
  })

  test.skipIf(isNodeRedis)('gives its Connector', async () => {
    class Connector {
      check = () => true
      connect = async () => connectSocket(path)
      disconnect() {}
    }
    const { link } = open(await idleClient({ port: server.port }, name, { Connector }))
    expect(await link.command('k', 'client', ['info'])).toContain('redis.sock')
  })

  test('gives the database of select(), also to a later connection', async () => {
    const { client, close } = await connect(server, name)
    onTestFinished(close)
    await client.select(3)
    const { link } = open(client)
    const info = () => link.command('k', 'client', ['info'])
    expect(await info()).toContain(' db=3 ')
    await admin.client('KILL', 'ID', /^id=(\d+)/.exec(await info())![1])
    await untilWritable(link)
    expect(await info()).toContain(' db=3 ')
  })

  test.runIf(isNodeRedis).each(['denied', 'blocked'])(
    'that is %s gives the database of its options, with a warning if another is in use',
    async (state) => {
      const rule = state === 'denied' ? '-client|info' : '+client|info'
      await admin.acl('SETUSER', 'mute', 'reset', 'on', '>secret', '~*', '+@all', rule)
      const client = await idleClient(server, name, { username: 'mute', password: 'secret' })
      await client.connect()
      const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {})
      onTestFinished(() => {
        warn.mockRestore()
        client.destroy()
      })
      if (state === 'blocked') client.blPop('jobs', 0).catch(() => {})
      await admin.set('k', 'in 0')
      const read = () => open(client).link.command('k', 'get', ['k'])
      expect(await read()).toBe('in 0')
      expect(warn).not.toHaveBeenCalled()
      await admin.eval("redis.call('SELECT', 2) redis.call('SET', 'session', '1')", 0)
      expect(await read()).toBe('in 0')
      expect(warn.mock.calls).toMatchObject([
        [expect.stringContaining('select()'), { code: 'UNKNOWN_DATABASE' }],
      ])
    },
  )

  test.each(['cluster', 'sentinel'])('gives its NAT map for a %s', async (kind) => {
    const target = await forming[kind]
    const primaries = kind === 'cluster' ? target.nodes : target.nodes.slice(0, 1)
    const relays = await Promise.all(primaries.map(({ port }) => startRelay(port)))
    const map = Object.fromEntries(
      primaries.map(({ port }, i) => [`${HOST}:${port}`, { host: HOST, port: relays[i].port }]),
    )
    const { client, destroy } = await createClient(target, name, {
      lazyConnect: true,
      natMap: map,
      nodeAddressMap: map,
    })
    onTestFinished(() => destroy().then(() => Promise.all(relays.map((relay) => relay.stop()))))
    if (isNodeRedis && kind === 'sentinel') await client.connect()
    const before = relays.map((relay) => relay.connections())
    const { link } = open(client)
    for (const tag of await link.ready()) await write(link, tag)
    expect(relays.map((relay, i) => relay.connections() - before[i])).toEqual(relays.map(() => 1))
  })

  test('gives the other seeds of a Cluster whose first is silent', async () => {
    const cluster = await forming.cluster
    const silent = await startRelay(cluster.port)
    onTestFinished(silent.stop)
    silent.silence()
    const library: any = await import({ 'node-redis': 'redis', 'node-redis5': 'redis5' }[name] ?? name)
    const urls = [silent.url, cluster.url]
    const client = isNodeRedis
      ? library.createCluster({ rootNodes: urls.map((url) => ({ url })) })
      : new library.Cluster(urls, { lazyConnect: true })
    expect(await write(open(client).link)).toBe('OK')
  })

  test('gives the passwords of its Sentinels and its primary', async () => {
    const sentinel = await forming.sentinel
    await sentinel.nodes[0].admin.acl('SETUSER', 'app', 'on', '>secret', '~*', '+@all')
    const watcher = sentinel.sentinels[0].admin
    await watcher.acl('SETUSER', 'watcher', 'on', '>other', '&*', '+@all')
    await watcher.acl('SETUSER', 'default', 'off')
    onTestFinished(async () => void (await watcher.acl('SETUSER', 'default', 'on')))
    const app = { username: 'app', password: 'secret' }
    const options = isNodeRedis
      ? { nodeClientOptions: app, sentinelClientOptions: { username: 'watcher', password: 'other' } }
      : { ...app, sentinelUsername: 'watcher', sentinelPassword: 'other', lazyConnect: true }
    const { client, destroy } = await createClient(sentinel, name, options)
    onTestFinished(destroy)
    if (isNodeRedis) await client.connect()
    expect(await open(client).link.command('k', 'acl', ['whoami'])).toBe('app')
  })
})

test.each(['single', 'cluster'])('on a %s server, keyPrefix starts every key and channel', async (kind) => {
  const target = kind === 'single' ? server : await forming.cluster
  await target.flush()
  // Any other key or channel is denied, and so reported.
  for (const { admin } of target.nodes)
    await admin.acl('SETUSER', 'tenant', 'on', '>secret', '~one:*', '&one:*', '+@all')
  const store = open(`redis://tenant:secret@${HOST}:${target.port}`, { keyPrefix: 'one:' })
  const { events } = record(store)
  for (const exercise of Object.values(exercises)) await exercise(patternsOn(store), '1h')
  const map = createExpiringMaps({ store, name: 'maps' })('')
  await map.set('a', 'text', '1m')
  await map.clear()
  expect(await map.get('a')).toBeUndefined()
  const cache = createCache({ store, namespace: 'shop' })
  const items = cache.resource('item', { maxStaleness: '1h', load: async (key: string) => key })
  const isSubscribed = async () =>
    (await Promise.all(target.nodes.map(({ admin }) => admin.pubsub('CHANNELS', 'one:*')))).flat().length
  await until('the cache listens', () => items.get('a').then(isSubscribed))
  await items.invalidate('a')
  await cache.close()
  expect((await target.keys()).length).toBeGreaterThan(5)
  expect(events).toEqual([])
})

describe('large values', () => {
  async function throttled(megabitsPerSecond: number, timeout: string) {
    const relay = await startRelay(server.port)
    onTestFinished(relay.stop)
    const store = open(relay.url, { timeout })
    await untilWritable(store.link)
    relay.throttle(megabitsPerSecond)
    return { store, ...record(store) }
  }

  test('32 of 300 kB at 100 Mbit/s are hits, and fail no session read', async () => {
    const load = (key) => key + 'x'.repeat(300_000)
    const keys = times(32, String)
    await countedResource(open(server.url), load).untilCached(keys)
    const { store, events } = await throttled(100, '500ms')
    const { sessions } = patternsOn(store)
    const id = await sessions.create('Ann')
    const counted = countedResource(store, load)
    const [, session] = await Promise.all([counted.resource.getMany(keys), sessions.get(id)])
    expect([session, counted.loads, events]).toEqual(['Ann', 0, []])
  })

  test('one that takes longer than the timeout to send, or to receive, is no silence', async () => {
    const { store, events } = await throttled(100, '1s')
    const { keys } = patternsOn(store)
    const value = 'x'.repeat(16_000_000)
    await keys.set('large', value, { ttl: '1h' })
    expect([(await keys.get('large')) === value, events]).toEqual([true, []])
  })

  test('no command carries more than one of 4 MB', async () => {
    const store = open(server.url)
    const value = 'x'.repeat(4_000_000)
    const { keys, sessions } = patternsOn(store)
    const map = createExpiringMaps({ store, name: 'maps' })('')
    const { resource } = countedResource(store)
    await admin.config('SET', 'slowlog-log-slower-than', '0')
    onTestFinished(async () => void (await admin.config('SET', 'slowlog-log-slower-than', '-1')))
    for (const put of [
      (key) => keys.set(key, value, { ttl: '1h' }),
      (key) => sessions.createWithId(key, value),
      (key) => map.set(key, value, '1m'),
      (key) => resource.set(key, value),
    ]) {
      await admin.slowlog('RESET')
      await Promise.all(times(4, (i) => put(`k${i}`)))
      // The log cuts each long argument short, and says by how much.
      const commands = (await admin.slowlog('GET', -1)).map(([, , , words]) => words)
      const large = commands.map((words) => words.filter((word) => /\(\d{7} more bytes\)$/.test(word)).length)
      expect(Math.max(...large)).toBe(1)
    }
  })
})

test('an error says by its reason what kind it is', async () => {
  await admin.acl('SETUSER', 'narrow', 'on', '>secret', '~k', '+@all')
  const store = open(`redis://narrow:secret@${HOST}:${server.port}`)
  const { link } = store
  record(store)
  const reasonOf = async (call) => (await failureOf(call)).reason
  await link.command('k', 'set', ['k', 'v', 'EX', '1000'])
  expect(await reasonOf(write(link, 'other'))).toBe('denied')
  expect(await reasonOf(link.command('k', 'hget', ['k', 'f']))).toBe('wrong-type')
  expect(await reasonOf(link.command('k', 'incr', ['k']))).toBe('refused')
  expect(await reasonOf(link.command('k', 'get', () => [JSON.parse('')]))).toBe('refused')
  await admin.config('SET', 'maxmemory', '1')
  onTestFinished(async () => void (await admin.config('SET', 'maxmemory', '0')))
  const grow = "return redis.call('APPEND', KEYS[1], 'v')"
  expect(await reasonOf(link.run(luaScript(grow), ['k'], []))).toBe('full')
  const blocked = reasonOf(link.command('k', 'wait', ['1', '0']))
  await admin.client('KILL', 'USER', 'narrow')
  expect(await blocked).toBe('outage')
  await store.close()
  expect(await reasonOf(write(link))).toBe('closed')
})
