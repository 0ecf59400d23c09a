import { createExpiringMaps, createKeyspace, createLocks, createSessions } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { ManualClock } from 'stalebound/testing'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { connect } from '../support/clients.js'
import { startRelay } from '../support/relay.js'
import { HOST, type SingleServer, startRedis, until } from '../support/servers.js'
import { about, code, HOUR, times } from './contracts/backend.js'
import { exercises, patternsOn } from './exercises.js'

let server: SingleServer
const admin = () => server.nodes[0]!.admin
beforeAll(async () => {
  server = await startRedis()
})
beforeEach(() => server.flush())
afterAll(() => server.stop())

async function open(target: any = server, client: any = 'url', timeout = '20s') {
  const { store, close } = await connect(target, client, { timeout })
  onTestFinished(close)
  return store
}

async function throughRelay(client: string, timeout?: string) {
  const relay = await startRelay(server.port)
  onTestFinished(relay.stop)
  return { relay, store: await open(relay, client, timeout) }
}

describe('what is in Redis', () => {
  test('every key has an expiry and a known prefix, and only the last fencing token stays on', async () => {
    const store = await open(server, 'ioredis')
    for (const exercise of Object.values(exercises)) await exercise(patternsOn(store), '1h')
    for (const key of await server.keys()) {
      expect(key).toMatch(/^(tmp|sb-limit:api|sb-lock:jobs|sb-session:web):/)
      const ttl = key === 'tmp:h' ? admin().call('hpttl', key, 'FIELDS', 1, 'n') : admin().pttl(key)
      expect(Number(await ttl), key).toBeGreaterThan(0)
    }

    await server.flush()
    const brief = patternsOn(await open(), '200ms')
    for (const exercise of Object.values(exercises)) await exercise(brief, '200ms')
    await until('one key is left', async () => (await server.keys()).length <= 1)
    expect(await server.keys()).toEqual(['sb-lock:jobs:{0}:t1'])
  })

  test('other clients read plain keys and fields, with whole milliseconds as TTLs', async () => {
    const { keys } = patternsOn(await open())
    await keys.set('a', 'é', { ttl: { seconds: 3599.9995555 } })
    await keys.hash('h').set('f', 'x', { ttl: '1h' })
    expect([await admin().get('tmp:a'), await admin().pttl('tmp:a')]).toEqual(['é', about(HOUR - 1)])
    expect(await admin().hget('tmp:h', 'f')).toBe('x')
  })

  test('the largest value and session fit', async () => {
    const { keys, sessions } = patternsOn(await open())
    await keys.set('a', 'x'.repeat(2 ** 24), { ttl: '1h' })
    const id = await sessions.create('x'.repeat(2 ** 24 - 2))
    expect([(await keys.get('a'))!.length, ((await sessions.get(id)) as string).length]).toEqual([
      2 ** 24,
      2 ** 24 - 2,
    ])
  })

  test("a session's id and owner are not stored, and one command reads and slides it", async () => {
    const store = await open()
    const sessions = createSessions({
      store,
      name: 'web',
      idle: '1h',
      absolute: '9h',
      clock: new ManualClock(0),
    })
    const id = await sessions.create('data', { owner: 'ann@example.com' })
    const [key] = await admin().keys('*:s1:*')
    expect(`${await server.keys()} ${await admin().get(key!)}`).not.toMatch(
      new RegExp(`${id.slice(4)}|example`),
    )

    for (const use of [() => sessions.get(id), () => sessions.touch(id), () => sessions.update(id, 'data')]) {
      await use()
      await admin().pexpire(key!, 100_000)
      await admin().config('RESETSTAT')
      await Promise.all(times(32, use))
      expect(await admin().info('commandstats')).toContain('cmdstat_evalsha:calls=1,')
      expect(await admin().pttl(key!)).toEqual(about(HOUR))
    }
  })

  test('counts do not grow with the traffic', async () => {
    const limiter = patternsOn(await open(server, 'ioredis')).limiter({ limit: 1e6, per: '100ms' })
    const busyUntil = performance.now() + 250
    while (performance.now() < busyUntil) {
      await limiter.consume('k')
      expect(await admin().strlen('sb-limit:api:{0}:s1:100:k')).toBeLessThanOrEqual(3 + 21 * 18)
    }
  })
})

describe('the commands that Redis runs', () => {
  /** Counts them for `work`, once its scripts are loaded. */
  async function commandsOf(work) {
    await work()
    await admin().config('RESETSTAT')
    await work()
    const rows = (await admin().info('commandstats')).matchAll(/^cmdstat_(?!config|info)(\w+):calls=(\d+)/gm)
    return Object.fromEntries([...rows].map(([, name, calls]) => [name, Number(calls)]))
  }

  test('reads and touches of different sessions share scripts, and leave the indexes as they were', async () => {
    const { sessions } = patternsOn(await open())
    const ids = await Promise.all(times(20, (i) => sessions.create(i, { owner: i < 10 ? 'ann' : null })))
    const [index] = await admin().keys('*:o1:*')
    const before = await admin().dumpBuffer(index!)
    const mixed = () => Promise.all(ids.map((id, i) => (i % 2 ? sessions.get(id) : sessions.touch(id))))
    expect(await commandsOf(mixed)).toEqual({ evalsha: 2, time: 2, mget: 2, pexpireat: 20, zadd: 10 })
    expect(await admin().dumpBuffer(index!)).toEqual(before)

    await admin().del(index!)
    await mixed()
    expect(await server.keys()).toHaveLength(10)
  })

  test('a write of a field is one, or three where the ACL lacks HSETEX', async () => {
    const write = (store) => () => patternsOn(store).keys.hash('h').set('f', 'x', { ttl: '1h' })
    expect(await commandsOf(write(await open()))).toEqual({ evalsha: 1, hsetex: 1 })
    await admin().call('acl', 'setuser', 'older', 'on', '>secret', '~*', '+@all', '-hsetex')
    const store = redisStore(`redis://older:secret@${HOST}:${server.port}`, { timeout: '20s' })
    onTestFinished(() => store.close())
    expect(await commandsOf(write(store))).toEqual({ evalsha: 1, hpttl: 1, hset: 1, hpexpire: 1 })
  })
})

test.each(['url', 'ioredis', 'node-redis'])(
  '%s: a call whose reply is lost fails, and counts once',
  async (client) => {
    const { relay, store } = await throughRelay(client)
    const { keys, limiter } = patternsOn(store)
    for (const call of [() => limiter().consume('k'), () => keys.increment('n', { ttl: '1h' })]) {
      await call()
      void relay.loseNextReply('evalsha')
      await expect(call()).rejects.toMatchObject(code('STORE_FAILED'))
    }
    expect([(await limiter().peek('k')).remaining, await keys.get('n')]).toEqual([3, '2'])
  },
)

describe('when Redis fails', () => {
  test('calls reject, or a limiter answers as onStoreError says', async () => {
    const { relay, store } = await throughRelay('url', '50ms')
    const { keys, limiter, locks, sessions } = patternsOn(store)
    relay.silence()
    const allowing = limiter({ onStoreError: 'allow' })
    const calls = [
      keys.get('a'),
      limiter().consume('k'),
      allowing.reset('k'),
      locks.acquire('k'),
      sessions.get('id'),
    ]
    await Promise.all(calls.map((call) => expect(call).rejects.toMatchObject(code('STORE_FAILED'))))

    expect((await allowing.consume('k')).allowed).toBe(true)
    await expect(allowing.consume('k', -1)).rejects.toMatchObject(code('INVALID_OPTION'))
    expect(await limiter({ onStoreError: 'deny' }).consume('k')).toMatchObject({
      allowed: false,
      retryAfterMs: 1000,
    })
    const local = limiter({ onStoreError: 'local' })
    const results = await Promise.all(times(9, () => local.consume('k')))
    expect(results.filter(({ allowed }) => allowed)).toHaveLength(5)
  })

  test('withLock aborts its signal when it cannot renew in time', async () => {
    const { relay, store } = await throughRelay('url')
    const clock = new ManualClock()
    const locks = createLocks({ store, clock, name: 'jobs', ttl: '1h' })
    const run = locks.withLock('k', async ({ signal }) => {
      relay.silence()
      await clock.advance('59m')
      const before = signal.aborted
      await clock.advance('1m')
      relay.resume()
      return [before, signal.aborted]
    })
    await expect(run).rejects.toMatchObject({ code: 'LOCK_LOST', result: [false, true] })
  })

  test('work that ends within the TTL stands, even if the renewal and the release fail', async () => {
    const clock = new ManualClock()
    const store = await open()
    const failures: unknown[] = []
    store.on('store-error', (event) => failures.push(event))
    const locks = createLocks({ store, clock, name: 'jobs', ttl: '1h' })
    onTestFinished(async () => void (await admin().call('acl', 'setuser', 'default', '+@scripting')))
    const run = locks.withLock('k', async () => {
      await admin().call('acl', 'setuser', 'default', '-@scripting')
      await clock.advance('30m')
      return 'done'
    })
    expect([await run, await admin().exists('sb-lock:jobs:{0}:l1:k')]).toEqual(['done', 1])
    expect(failures).not.toEqual([])
  })

  test('a renewal finds out that the lock was taken', async () => {
    const clock = new ManualClock()
    const locks = createLocks({ store: await open(), clock, name: 'jobs', ttl: '1h' })
    const run = locks.withLock('k', async ({ signal }) => {
      await admin().set('sb-lock:jobs:{0}:l1:k', 'another')
      await clock.advance('20m')
      await until('the signal aborts', () => signal.aborted)
    })
    await expect(run).rejects.toMatchObject(code('LOCK_LOST'))
    expect(await admin().get('sb-lock:jobs:{0}:l1:k')).toBe('another')
  })

  test('a full server still ends sessions and releases locks', async () => {
    const { locks, sessions } = patternsOn(await open())
    await sessions.createWithId('id', 1)
    await sessions.create(1, { owner: 'ann' })
    const lock = await locks.acquire('k')
    await admin().config('SET', 'maxmemory', '1')
    onTestFinished(async () => void (await admin().config('SET', 'maxmemory', '0')))
    await expect(sessions.create(1)).rejects.toMatchObject(code('STORE_FAILED'))
    expect([await sessions.destroy('id'), await sessions.destroyAll('ann'), await lock.release()]).toEqual([
      true,
      1,
      true,
    ])
  })

  test('on a full server, a release that keeps its lock fails none beside it', async () => {
    const { locks } = patternsOn(await open())
    const other = await locks.acquire('other')
    onTestFinished(async () => void (await admin().config('SET', 'maxmemory', '0')))
    const releaseBoth = async (lock) => {
      await admin().config('SET', 'maxmemory', '1')
      return await Promise.all([lock.release(), other.release()])
    }
    expect((await locks.tryWithLock('k', releaseBoth, { holdAtLeast: '1m' })).result).toEqual([true, true])
    expect(await admin().pttl('sb-lock:jobs:{0}:l1:k')).toEqual(about(60_000))
  })

  test("on a full server, a map's refused write fails no read or delete beside it", async () => {
    const store = await open()
    const reported: string[] = []
    store.on('store-error', ({ error }) => reported.push(error.reason))
    const map = createExpiringMaps({ store, name: 'maps' })('')
    await map.set('a', 'old')
    await admin().config('SET', 'maxmemory', '1')
    onTestFinished(async () => void (await admin().config('SET', 'maxmemory', '0')))
    const calls = [map.get('a'), map.set('a', 'new'), map.get('a'), map.delete('a'), map.get('a')]
    const answers = await Promise.all(calls.map((call) => call.catch(({ reason }) => reason)))
    expect(answers).toEqual(['old', 'full', 'old', true, undefined])
    expect(reported).toEqual(['full'])
  })

  test('after a script flush a call counts once, and after the loss of all data tokens still rise', async () => {
    const { limiter, locks } = patternsOn(await open())
    await limiter().consume('k')
    const before = await locks.acquire('k')
    await admin().script('FLUSH')
    expect((await limiter().consume('k')).remaining).toBe(3)
    await server.flush()
    expect((await locks.acquire('k')).fencingToken).toBeGreaterThan(before.fencingToken)
  })

  test('a promoted replica carries on the counts, locks and sessions', async () => {
    const replica = await startRedis({ args: ['--replicaof', HOST, String(server.port)] })
    onTestFinished(replica.stop)
    const heir = replica.nodes[0]!.admin
    const { limiter, locks, sessions } = patternsOn(await open())
    await limiter().consume('k')
    const lock = await locks.acquire('k')
    const id = await sessions.create('data')
    await until('the replica has it all', async () => (await heir.keys('sb-session:*:s1:*')).length)
    await heir.call('replicaof', 'no', 'one')
    const promoted = patternsOn(await open(replica))
    expect((await promoted.limiter().consume('k')).remaining).toBe(3)
    expect([await promoted.locks.tryAcquire('k'), await promoted.sessions.get(id)]).toEqual([
      undefined,
      'data',
    ])
    expect((await promoted.locks.acquire('other')).fencingToken).toBeGreaterThan(lock.fencingToken)
  })
})

test.each(['connected', 'not yet connected'])(
  'closing a store that is %s finishes the calls under way',
  async (state) => {
    const store = redisStore(server.url, { timeout: '20s' })
    const { keys, limiter, sessions } = patternsOn(store)
    if (state === 'connected') await keys.get('a')
    const calls = [keys.set('a', '1', { ttl: '1h' }), limiter().consume('k'), sessions.create(1)]
    await Promise.all([...calls, store.close()])
    expect(await admin().get('tmp:a')).toBe('1')
  },
)

describe.each(['url', 'ioredis', 'node-redis'])("a tick's keyspace calls on %s", (client) => {
  test('go in few commands, in order for each key, and fail one by one', async () => {
    const { keys } = patternsOn(await open(server, client))
    await keys.hash('hash').set('a', '1', { ttl: '1h' })
    // Keys in a second slot make the store find out that this is one server.
    await keys.get('a')
    await keys.get('b')
    await admin().config('RESETSTAT')
    const long = 'x'.repeat(10_000)
    const onKey = (key) => [
      keys.get(key),
      keys.increment(key, { ttl: '1h' }),
      keys.get(key),
      keys.set(key, 'no', { ttl: '1h', if: 'absent' }),
      keys.delete(key),
      keys.set(key, key === 'a' ? long : key, { ttl: '1h', if: 'absent' }),
      keys.get(key),
    ]
    const calls = [...onKey('a'), ...onKey('b'), ...onKey('c'), keys.get('hash'), keys.hash('c').getAll()]
    const answers = await Promise.all(calls.map((call) => call.catch((error) => error.code)))
    const expected = [long, 'b', 'c'].flatMap((last) => [undefined, 1, '1', false, true, true, last])
    expect(answers).toEqual([...expected, 'WRONG_TYPE', 'WRONG_TYPE'])
    const scripts = [...(await admin().info('commandstats')).matchAll(/cmdstat_eval(?:sha)?:calls=(\d+)/g)]
    expect(scripts.reduce((sum, [, count]) => sum + Number(count), 0)).toBeLessThan(calls.length / 2)
  })

  test('are refused by a full server only where they need memory', async () => {
    const { keys } = patternsOn(await open(server, client))
    const names = ['a', 'b']
    for (const key of names) await keys.set(key, '1', { ttl: '1h' })
    await admin().config('SET', 'maxmemory', '1')
    onTestFinished(async () => void (await admin().config('SET', 'maxmemory', '0')))
    const calls = names.flatMap((key) => [keys.set(key, '2', { ttl: '1h' }), keys.get(key), keys.delete(key)])
    const answers = await Promise.all(
      calls.map((call) => call.catch((error) => /OOM/.exec(error.message)?.[0])),
    )
    expect(answers).toEqual(['OOM', '1', true, 'OOM', '1', true])
  })
})

test.each([
  ['a key', ['~tmp:a*', '+@all'], ['1', 'STORE_FAILED']],
  ['scripts', ['~*', '+@all', '-@scripting'], ['1', undefined]],
])('an ACL that denies %s fails no other keyspace call', async (_, rules, expected) => {
  await admin().call('acl', 'setuser', 'narrow', 'reset', 'on', '>secret', ...rules)
  await admin().set('tmp:a', '1', 'EX', 3600)
  const store = redisStore(`redis://narrow:secret@${HOST}:${server.port}`, { timeout: '20s' })
  onTestFinished(() => store.close())
  store.on('store-error', () => {})
  const keys = createKeyspace({ store, prefix: 'tmp:' })
  for (const key of ['a', 'a2', 'a']) await keys.get(key)
  expect(await Promise.all(['a', 'b'].map((key) => keys.get(key).catch(({ code }) => code)))).toEqual(
    expected,
  )
})
