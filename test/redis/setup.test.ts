import fc from 'fast-check'
import { createClientPool } from 'redis'
import { redisStore } from 'stalebound/redis'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { OptionError } from '../../src/errors.js'
import { parseUrl, urlDialer } from '../../src/redis/dialers/url.js'
import { clientNames, createClient } from '../support/clients.js'
import { startCluster, startRedis, startSentinel, until } from '../support/servers.js'
import {
  failureOf,
  listen,
  open,
  PATIENT,
  printed,
  record,
  spyOnWarnings,
  untilWritable,
  write,
} from './support.js'

const PASSWORD = 'p@ss/w#rd%hunter2'

let server, admin, cluster
beforeAll(async () => {
  cluster = startCluster()
  server = await startRedis({ args: ['--requirepass', PASSWORD] })
  admin = server.nodes[0].admin
})
afterAll(async () => Promise.all([server.stop(), (await cluster).stop()]))

const urlFor = (user = '', password = PASSWORD, port = server.port) =>
  `redis://${user}:${encodeURIComponent(password)}@127.0.0.1:${port}`

async function openAs(name, username, password, options: object = PATIENT) {
  if (name === 'url') return open(urlFor(username, password), options)
  const { client, destroy } = await createClient(server, name, { username, password })
  client.on('error', () => {})
  onTestFinished(destroy)
  if (name.startsWith('node-redis')) client.connect().catch(() => {})
  return open(client, options)
}

describe('a URL', () => {
  test('names a database, as a string or a URL, and by IPv6', async () => {
    await write(open(new URL(`${urlFor()}/3`)).link, 'three')
    await write(open(` ${urlFor().replace('127.0.0.1', '[::ffff:127.0.0.1]')}/4\n`).link, 'four')
    expect(await admin.info('keyspace')).toMatch(/db3:keys=1.*db4:keys=1/s)
  })

  test.each(['?family=0', '?family=4&protocol=3', '?ssl_cert_reqs=required', '?db=0'])(
    'may end in %s',
    async (query) => {
      for (const scheme of ['redis:', 'valkey:']) {
        expect(await write(open(urlFor().replace('redis:', scheme) + query).link)).toBe('OK')
      }
    },
  )

  test('never falls back on database 0', async () => {
    const error = await failureOf(write(open(`${urlFor()}/99`).link, 'strayed'))
    expect(error.message).toContain('DB index is out of range')
    expect(await admin.exists('strayed')).toBe(0)
    expect((await failureOf(open(`${(await cluster).url}/1`).link.ready())).message).toContain('cluster mode')
  })

  test('with rediss: checks the certificate', async () => {
    const secure = await startRedis({ tls: true })
    onTestFinished(secure.stop)
    const { link } = open(secure.url, { ...PATIENT, tls: { ca: secure.ca } })
    expect(await write(link)).toBe('OK')
    await listen(link, 'news').untilLive()
    spyOnWarnings()
    expect((await failureOf(write(open(secure.url).link))).message).toMatch(
      /certificate was refused.*tls\.ca.*self-signed.*rejectUnauthorized/,
    )
    expect(await write(open(secure.url, { ...PATIENT, tls: { rejectUnauthorized: false } }).link)).toBe('OK')
    expect(await write(open(`${secure.url.replace('rediss', 'valkeys')}?ssl_cert_reqs=CERT_NONE`).link)).toBe(
      'OK',
    )
    await failureOf(write(open(`${secure.url}?ssl_cert_reqs=optional`).link))
  })

  test('gives TLS a name to check, where there is one', () => {
    const nameFor = (url, host) => urlDialer(parseUrl(url, undefined)).node({ host, port: 1 }).tls?.servername
    expect(nameFor('rediss://cache.test', '127.0.0.1')).toBe('cache.test')
    expect(nameFor('rediss://cache.test', 'node1.cache.test')).toBe('node1.cache.test')
    expect(nameFor('rediss://127.0.0.1', '127.0.0.1')).toBeUndefined()
  })

  test('that names a Sentinel says so', async () => {
    const sentinel = await startSentinel()
    onTestFinished(sentinel.stop)
    spyOnWarnings()
    expect((await failureOf(open(`redis://127.0.0.1:${sentinel.port}`).link.ready())).message).toContain(
      'names a Sentinel',
    )
  })

  test('finds the new primary behind the same name', async () => {
    const { link } = open(urlFor())
    const connectionId = () => link.command('k', 'client', ['id'])
    const before = await connectionId()
    const other = await startRedis()
    onTestFinished(() => admin.replicaof('NO', 'ONE').then(other.stop))
    await admin.replicaof('127.0.0.1', other.port)
    spyOnWarnings()
    expect((await failureOf(write(link))).message).toContain('READONLY')
    await until('it has reconnected', async () =>
      /is a replica \(/.test((await failureOf(write(link))).message),
    )
    await admin.replicaof('NO', 'ONE')
    await untilWritable(link)
    expect(await connectionId()).not.toBe(before)
  })

  test('carries any user name and password', () => {
    const text = fc.string({ unit: 'grapheme' })
    const roundTrip = (username, password) => {
      const url = `redis://${encodeURIComponent(username)}:${encodeURIComponent(password)}@127.0.0.1`
      expect(parseUrl(url, undefined)).toMatchObject({
        username,
        password,
        host: '127.0.0.1',
        port: 6379,
        db: 0,
      })
    }
    fc.assert(fc.property(text, text, roundTrip), { seed: 1 })
  })
})

test.each<any>([
  [undefined, {}, /expected a URL.*got undefined/],
  [{ host: '127.0.0.1', password: 'hunter2' }, {}, /expected a URL/],
  [Promise.resolve(), {}, /Await it/],
  ['hunter2@127.0.0.1:1', {}, /must start with redis:/],
  ['redis://:hunter2/x@127.0.0.1:1', {}, /encodeURIComponent/],
  ['redis://:hunter2%@127.0.0.1:1', {}, /stray %/],
  ['redis://127.0.0.1:1/hunter2', {}, /database number/],
  ['redis://127.0.0.1:1?password=hunter2', {}, /only \?settings/],
  ['redis://127.0.0.1:1?family=hunter2', {}, /family \(0, 4 or 6\)/],
  ['redis://', {}, /no host/],
  ['redis://127.0.0.1:1', { keyPrefix: 'a{}:' }, /keyPrefix must be text/],
  ['redis://127.0.0.1:1', { keyPrefix: 7 }, /keyPrefix must be text/],
  ['redis://127.0.0.1:1', { sharded: 'yes' }, /sharded must be true or false/],
  ['redis://127.0.0.1:1', { tls: {} }, /needs a rediss:/],
  ['rediss://127.0.0.1:1', { tls: 'hunter2' }, /tls must be an object/],
  ['redis://127.0.0.1:1', { timeout: 500 }, /no unit/],
  ['redis://127.0.0.1:1', { timeot: '1s' }, /Did you mean "timeout"/],
])('%j with %j is refused', (target, options, message) => {
  expect(() => redisStore(target, options)).toThrow(OptionError)
  expect(() => redisStore(target, options)).toThrow(message)
  expect(() => redisStore(target, options)).not.toThrow(/hunter2/)
})

test('a pool is refused, and so is tls beside a client', () => {
  expect(() => redisStore(createClientPool({ url: server.url }) as any)).toThrow(/not a pool/)
  expect(() => redisStore(admin, { tls: {} })).toThrow(/on the client itself/)
})

test('an unknown event is refused, and a listener that throws harms no call', async () => {
  const store = open(urlFor())
  expect(() => store.on('error' as any, () => {})).toThrow(/"store-error"/)
  const warnings = spyOnWarnings()
  const bug = new Error('A bug.')
  store.on('store-error', () => {
    throw bug
  })
  store.on('store-error', () => Promise.reject(bug))
  await failureOf(store.link.command('k', 'nonsense', ['hunter2']))
  await until('both have warned', () => warnings.mock.calls.length === 2)
  expect(warnings.mock.calls).toEqual([[bug], [bug]])
  expect(printed(store)).not.toContain('hunter2')
})

describe('access', () => {
  test.each(clientNames)('%s: a wrong password is named, and not shown', async (name) => {
    const store = await openAs(name, 'default', 'wrong-hunter2', { timeout: '100ms' })
    const { events, ofType } = record(store)
    await until('the cause is named', async () =>
      /WRONGPASS/.test((await failureOf(write(store.link))).message),
    )
    expect(ofType('store-error').length).toBeGreaterThan(0)
    expect(printed(events)).not.toContain('hunter2')
  })

  test('with no listener, a missing password is one process warning', async () => {
    const warnings = spyOnWarnings()
    const { link } = open(server.url)
    for (const _ of [1, 2]) await failureOf(write(link))
    expect(warnings.mock.calls).toEqual([[expect.stringContaining('needs a password'), expect.anything()]])
  })

  test('a password that becomes right needs no restart', async () => {
    const store = open(urlFor('late', 'secret'))
    const { ofType } = record(store)
    await failureOf(write(store.link))
    await until('the breaker is open', () => ofType('store-down').length)
    await admin.acl('SETUSER', 'late', 'on', '>secret', '~*', '+set')
    expect(await untilWritable(store.link)).toBe('OK')
  })

  test.each(clientNames)('%s: a user who may only SET works, and hears what was denied', async (name) => {
    vi.spyOn(console, 'warn').mockImplementation(() => {})
    await admin.acl('SETUSER', 'narrow', 'reset', 'on', '>secret', '~k', '+set')
    const store = await openAs(name, 'narrow', 'secret')
    const { events, ofType } = record(store)
    store.link.subscribe('news', () => {})
    store.link.warnUnlessNoEviction('locks')
    await until('the subscription was denied', () => events.length)
    expect(await write(store.link)).toBe('OK')
    await failureOf(store.link.command('k', 'get', ['k']))
    await failureOf(write(store.link, 'hunter2'))
    expect(ofType('store-error').map(({ error }) => error.message)).toEqual([
      expect.stringMatching(/^Could not subscribe.*NOPERM/),
      expect.stringContaining('denies the command get'),
      expect.stringContaining('denies a key'),
    ])
    expect(events).toHaveLength(3)
  })

  test('a Cluster that denies CLUSTER SLOTS is not taken for one server', async () => {
    const { nodes, port } = await cluster
    await nodes[0].admin.acl('SETUSER', 'blind', 'on', '>secret', '~*', '+set')
    spyOnWarnings()
    expect((await failureOf(open(urlFor('blind', 'secret', port)).link.ready())).message).toContain(
      '+cluster|slots',
    )
  })
})

describe('the eviction policy', () => {
  test('of any shard is reported once, to a listener or else as a process warning', async () => {
    const { nodes, url } = await cluster
    await nodes[2].admin.config('SET', 'maxmemory-policy', 'volatile-lru')
    const warnings = spyOnWarnings()
    const [heard, unheard] = [open(url), open(url)]
    const { events } = record(heard)
    for (const feature of ['locks', 'sessions']) {
      for (const { link } of [heard, unheard]) link.warnUnlessNoEviction(feature)
    }
    await until('both have warned', () => events.length && warnings.mock.calls.length)
    const message = expect.stringMatching(/volatile-lru.*locks/)
    expect(events).toEqual([{ type: 'warning', code: 'EVICTION_POLICY', message }])
    expect(warnings.mock.calls).toEqual([[message, { type: 'StaleboundWarning', code: 'EVICTION_POLICY' }]])
  })

  test('is not mentioned if it is noeviction', async () => {
    const store = open(urlFor())
    const { events } = record(store)
    store.link.warnUnlessNoEviction('locks')
    for (const _ of [1, 2]) await write(store.link)
    expect(events).toEqual([])
  })

  test('is asked for again if Redis was away', async () => {
    const away = await startRedis({ args: ['--maxmemory-policy', 'allkeys-lru'] })
    onTestFinished(away.stop)
    await away.nodes[0].kill()
    const store = open(away.url)
    const { ofType } = record(store)
    store.link.warnUnlessNoEviction('locks')
    await until('the breaker is open', () => ofType('store-down').length)
    await away.nodes[0].restart()
    await until('it has warned', () => ofType('warning').length)
    expect(ofType('store-error')).toEqual([])
  })
})
