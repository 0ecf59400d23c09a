// The engine under many instances, slow sources and tight memory. Loads and commands are counted, never timed.
import { execFile } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { memoryStore } from 'stalebound'
import { describe, expect, test } from 'vitest'
import { startRelay } from '../support/relay.js'
import { startRedis } from '../support/servers.js'
import { commandCounts, fleetOf, range } from './fleet.js'
import { deferred, eventually } from './source.js'

async function setUp(context) {
  const fleet = fleetOf(context)
  const server = await fleet.started(startRedis())
  return { ...fleet, server, admin: server.nodes[0].admin }
}

/** Collects the commands that the server runs from now on, those within scripts included. */
async function watch({ onTestFinished }, admin) {
  const [monitor, commands] = [await admin.monitor(), [] as string[][]]
  onTestFinished(() => monitor.disconnect())
  monitor.on('monitor', (_, words) => commands.push(words))
  return commands
}

test.for(['memory', 'Redis'])('a loader that blocks for 2 s is cached (%s)', async (kind, context) => {
  const { join, server } = await setUp(context)
  const load = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2000)
  const { rows, idle } = join(kind === 'memory' ? memoryStore() : server, { load })
  await rows.get('a').then(idle)
  expect((await rows.getEntry('a')).source).not.toBe('load')
})

test('50 instances that want the same 2,000 keys load each about once', async (context) => {
  const { join, server, admin } = await setUp(context)
  let loads = 0
  const loadMany = (keys) => {
    loads += keys.length
    return sleep(50, new Map(keys.map((key) => [key, key])))
  }
  const instances = range(50).map(() => join(server, { loadMany, tags: undefined }, { timeout: '60s' }))
  const keys = range(2000)
  for (const values of await Promise.all(instances.map(({ rows }) => rows.getMany(keys))))
    expect(values.join()).toBe(keys.join())
  const { evalsha, mget } = await commandCounts(admin)
  // All 50 share one event loop here, so a holder can be late with its renewal, and have its keys taken over.
  expect(loads).toBeLessThanOrEqual(3 * 2000)
  expect(evalsha + mget).toBeLessThan((50 * 2000) / 4)
})

test('50 instances that wait on one 1 MB key after invalidateTag do not fetch it meanwhile', async (context) => {
  const { join, server, admin, source } = await setUp(context)
  const load = async (key) => String(await source.load(key)).repeat(2 ** 20)
  const instances = range(50).map(() => join(server, { load }))
  await instances[0].fill()
  source.change('a')
  await instances[0].cache.invalidateTag('t')
  const held = source.hold()
  const readings = [instances[0].rows.get('a')]
  await held.started
  readings.push(...instances.slice(1).map(({ rows }) => rows.get('a')))
  await eventually(() => expect(instances.filter(({ rows }) => rows.stats().misses === 0)).toEqual([]))
  await sleep(500)
  const watched = await watch(context, admin)
  await sleep(1000)
  const commands = [...watched]
  held.release()
  expect((await Promise.all(readings)).map((value) => value[0]).join('')).toBe('2'.repeat(50))
  const named = (pattern) => commands.filter(([name]) => pattern.test(name))
  expect(named(/^m?get$/i).filter((words) => words.some((word) => word.endsWith(':row:a'))).length).toBe(0)
  expect(named(/^eval/i).length).toBeLessThan(50 * 10)
  expect(source.loads).toBe(2)
})

test('long tags do not keep whole replies on the heap', async (context) => {
  const { server } = await setUp(context)
  const program = new URL('long-tags.ts', import.meta.url).pathname
  const args = ['--expose-gc', '--import', 'tsx', program, server.url]
  const { entries, grownBytes } = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout)
  expect(entries).toBe(600)
  // The replies held 60 MB.
  expect(grownBytes).toBeLessThan(15e6)
})

describe.concurrent('under pressure', () => {
  test('when the source fails, six instances hear of it after two failures at most', async (context) => {
    const { join, server } = await setUp(context)
    const [first, others] = [deferred(), deferred()]
    let loads = 0
    const load = () => (++loads === 1 ? first : others).promise
    const instances = range(6).map(() => join(server, { load }))
    const errors = instances.map(({ rows }) => rows.get('a').catch(({ message }) => message))
    await eventually(() => expect(instances.map(({ rows }) => rows.stats().misses).join('')).toBe('111111'))
    expect(loads).toBe(1)
    first.reject(new Error('down'))
    // No waiter is queued behind another's second attempt.
    await eventually(() => expect(loads).toBe(6))
    others.reject(new Error('down'))
    expect(await Promise.all(errors)).toEqual(range(6).map(() => 'down'))
  })

  test('a full server still serves what it holds, with one warning', async (context) => {
    const { join, server, admin, source } = await setUp(context)
    const [early, late] = [join(server), join(server)]
    const keys = range(600)
    await early.rows.getMany(keys).then(early.idle)
    await admin.config('SET', 'maxmemory', '1')
    for (const { rows, warnings, idle } of [early, late]) {
      const before = source.loads
      for (const round of range(20))
        await rows.getMany([...keys.slice(round * 30, round * 30 + 30), `new ${round}`]).then(idle)
      expect([source.loads - before, warnings]).toEqual([20, ['STORE_FULL']])
    }
  })

  test.for([undefined, ['kept']])(
    'marks are capped beside a 7-day entry with the tags %j',
    async (tags, context) => {
      const { join, server, admin, source, head } = await setUp(context)
      const { cache, rows, fill, declare } = join(server, { maxStaleness: '7d', tags: () => tags ?? [] })
      const tagged = declare('tagged')
      await Promise.all([fill(), fill('b', tagged)])
      source.change('b')
      await cache.invalidateTag('t')
      for (const round of range(14))
        await Promise.all(range(4000).map((i) => cache.invalidateTag(`${round} ${i} ${'x'.repeat(i % 200)}`)))
      expect(await admin.zcard(`${head}:marks`)).toBeLessThanOrEqual(50_001)
      expect(await admin.memory('USAGE', `${head}:marks`, 'SAMPLES', 0)).toBeLessThan(10e6)
      // Its own mark is gone, and the one that stands for all covers it.
      expect(await tagged.get('b')).toBe(2)
      if (!tags) expect((await rows.getEntry('a')).source).toBe('redis')
    },
  )

  test('the leases of a dead holder are swept from the state hash', async (context) => {
    const { join, started, server, admin, head } = await setUp(context)
    const relay = await started(startRelay(server.port))
    // It is cut off as its loads begin, since a busy machine could miss the second in which it holds the leases.
    const hasBegun = deferred()
    const load = () => {
      relay.silence()
      hasBegun.resolve()
      return deferred().promise
    }
    const dead = join(relay, { loadTimeout: '1s', load })
    await dead.rows.invalidate('connects')
    const reading = dead.rows.getMany(range(1000)).catch(() => {})
    await hasBegun.promise
    await relay.stop()
    await reading
    expect(await admin.hlen(`${head}:state`)).toBeGreaterThan(500)
    const { rows } = join(server)
    await eventually(async () => {
      await rows.invalidate('other')
      expect(await admin.hlen(`${head}:state`)).toBeLessThan(5)
    })
  })

  test('a set that arrives after its caller gave up does not replace a newer value', async (context) => {
    const { join, started, server, admin, source } = await setUp(context)
    const relay = await started(startRelay(server.port))
    const [late, other] = [join(relay, {}, { timeout: '1s' }), join(server)]
    await other.fill()
    await late.fill()
    const commands = await watch(context, admin)
    const seen = () =>
      commands.filter((words) => words.join().includes('too late')).map(([name]) => name.toLowerCase())
    relay.silence()
    await expect(late.rows.set('a', 'too late')).rejects.toMatchObject({ code: 'INVALIDATION_FAILED' })
    // Its retry would hide a stored value.
    await late.cache.close()
    await other.rows.write('a', () => source.change('a'))
    relay.resume()
    await eventually(() => expect(seen()).toContain('evalsha'))
    expect(await other.rows.get('a')).toBe(2)
    expect(seen()).not.toContain('set')
  })
})
