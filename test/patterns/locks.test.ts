import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import fc from 'fast-check'
import { createLocks, memoryStore } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { ManualClock } from 'stalebound/testing'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { hasRelease, importRelease } from '../support/release.js'
import { HOST, type SingleServer, startRedis, until } from '../support/servers.js'
import { about, code, HOUR, times, unique } from './contracts/backend.js'

const LOCK = 'sb-lock:jobs:{0}:l1:k'
const LINE = 'sb-lock:jobs:{0}:q1:k'

let server: SingleServer
const admin = () => server.nodes[0]!.admin
beforeAll(async () => {
  server = await startRedis()
})
beforeEach(() => server.flush())
afterAll(() => server.stop())

/** Locks on a connection of their own, as another process would have them. */
function instance(options = {}, library = { createLocks, redisStore }, url = server.url) {
  const store = library.redisStore(url, { timeout: '20s' })
  onTestFinished(() => store.close())
  return library.createLocks({ store, name: 'jobs', ttl: '1h', ...options })
}

const placesInLine = async () => (await admin().get(LINE))?.trim().split('\n').length ?? 0
const untilInLine = (count: number) => until(`${count} wait`, async () => (await placesInLine()) === count)

/** A process that takes the lock again and again, until `turns` have been had by all together. */
function startTurnTaker(turns: number) {
  const file = fileURLToPath(new URL('turn-taker.ts', import.meta.url))
  const child = spawn(process.execPath, ['--import', 'tsx', file, server.url, String(turns)], {
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  onTestFinished(() => void child.kill())
  const report = once(createInterface(child.stdout), 'line').then(([line]) => Number(line))
  return { child, report }
}

describe('turns across processes', () => {
  test('three processes that take one lock again and again get a third each', async () => {
    const gate = await instance().acquire('k')
    const takers = times(3, () => startTurnTaker(30))
    await until('all have started', async () => (await admin().get('started')) === '3', 60_000)
    await gate.release()
    for (const { report } of takers) expect(Math.abs((await report) - 10)).toBeLessThanOrEqual(2)
  }, 90_000)

  test('callers are served in order of arrival, however they are spread over processes', async () => {
    const [a, b, c] = times(3, () => instance())
    await Promise.all([a, b, c].map((locks) => locks.withLock('connects', () => {})))
    const gate = await a.acquire('k')
    const served: number[] = []
    const runs: Promise<unknown>[] = []
    for (const [turn, locks] of [a, a, b, a, c, b, b, c, a].entries()) {
      runs.push(locks.withLock('k', () => sleep(10).then(() => served.push(turn))))
      await sleep(40)
    }
    await untilInLine(3)
    await gate.release()
    await Promise.all(runs)
    expect(served).toEqual(times(9, (turn) => turn))
    expect(await admin().exists(LINE)).toBe(0)
  })

  test('a waiter that is killed holds nobody up, and leaves nothing behind', async () => {
    const gate = await instance().acquire('k')
    const { child } = startTurnTaker(1)
    await until('it waits', () => admin().exists(LINE), 60_000)
    const next = instance().acquire('k', { wait: '10s' })
    await untilInLine(2)
    child.kill('SIGKILL')
    await gate.release()
    expect(await (await next).release()).toBe(true)
    expect(await admin().exists(LINE)).toBe(0)
  }, 90_000)

  test('a waiter that stalls is passed over, and then has its old place again', async () => {
    const clock = new ManualClock()
    const gate = await instance().acquire('k')
    const served: string[] = []
    const stalled = instance({ clock }).withLock('k', () => served.push('stalled'), { wait: '1h' })
    await untilInLine(1)
    await untilInLine(0)
    const later = instance().withLock('k', () => served.push('later'))
    await untilInLine(1)
    clock.jump('1m')
    await clock.advance('0s')
    await untilInLine(2)
    await gate.release()
    await until('one is served', () => clock.advance('64ms').then(() => served.length > 0))
    await Promise.all([stalled, later])
    expect(served).toEqual(['stalled', 'later'])
  })

  test('nobody passes a waiter while the lock is free, and one who gives up leaves at once', async () => {
    const other = instance()
    const gate = await other.acquire('k')
    const controller = new AbortController()
    // Its clock stands still, so it does not come for its turn.
    const waiting = instance({ clock: new ManualClock() }).acquire('k', { signal: controller.signal })
    await untilInLine(1)
    await admin().pexpire(LINE, HOUR)
    await gate.release()
    expect(await other.tryAcquire('k')).toBeUndefined()
    controller.abort('gave up')
    await expect(waiting).rejects.toBe('gave up')
    expect(await other.tryAcquire('k')).toBeDefined()
  })

  test('the line is bounded and expires, and those beyond it are served too', async () => {
    const store = redisStore(server.url, { timeout: '20s' })
    onTestFinished(() => store.close())
    const open = () => createLocks({ store, name: 'jobs', ttl: '1h' })
    const gate = await open().acquire('k')
    const runs = Promise.all(times(50, (i) => open().withLock('k', () => i)))
    await untilInLine(32)
    await sleep(100)
    expect(await placesInLine()).toBeLessThanOrEqual(32)
    expect(await admin().pttl(LINE)).toSatisfy((ms) => ms !== -1 && ms <= 300)
    await gate.release()
    expect(await runs).toEqual(times(50, (i) => i))
  })
})

test.each([1, 32])('%i free locks take two scripts, with five calls besides one for each', async (count) => {
  const locks = instance()
  const cycle = async () => {
    const held = await Promise.all(times(count, (key) => locks.acquire(key)))
    await Promise.all(held.map((lock) => lock.release()))
  }
  await cycle()
  await admin().config('RESETSTAT')
  await cycle()
  const stats = (await admin().info('commandstats')).matchAll(/_(evalsha|time|m?get|set|del):calls=(\d+)/g)
  const calls = Object.fromEntries([...stats].map(([, name, calls]) => [name, Number(calls)]))
  expect(calls).toEqual({ evalsha: 2, time: 1, mget: 2, set: count + 1, del: 1 })
})

test("0.1.0's ACL is enough to wait in line, give up, and hold at least", async () => {
  const rules = '~sb-lock:* +ping +info +eval +evalsha +time +get +mget +set +del +pexpire'.split(' ')
  await admin().call('acl', 'setuser', 'old', 'on', '>secret', ...rules)
  const [a, b] = times(2, () => instance({}, undefined, `redis://old:secret@${HOST}:${server.port}`))
  const gate = await a.acquire('k')
  await admin().call('acl', 'log', 'reset')
  await expect(a.acquire('k', { wait: '20ms' })).rejects.toMatchObject(code('LOCK_TIMEOUT'))
  const waiting = b.withLock('k', ({ extend }) => extend())
  await untilInLine(1)
  await gate.release()
  expect(await waiting).toBe(true)
  expect(await a.tryWithLock('k', () => 1, { holdAtLeast: '10m' })).toEqual({ ran: true, result: 1 })
  expect(await admin().pttl(LOCK)).toEqual(about(600_000))
  expect(JSON.stringify(await admin().call('acl', 'log'))).not.toContain('"lua"')
})

describe.runIf(hasRelease)('beside release 0.1.0', () => {
  test('each excludes the other, and tokens rise even when the clock is behind them', async () => {
    const [old, today] = [instance({}, await importRelease()), instance()]
    const ahead = (Date.now() + HOUR) * 1000
    await admin().set('sb-lock:jobs:{0}:t1', String(ahead), 'PX', HOUR)
    const tokens: number[] = []
    for (const [holder, other] of times(4, (i) => (i % 2 ? [old, today] : [today, old]))) {
      const lock = await holder.acquire('k')
      expect([await other.tryAcquire('k'), await lock.extend()]).toEqual([undefined, true])
      tokens.push(lock.fencingToken - ahead)
      expect(await lock.release()).toBe(true)
    }
    expect(tokens).toEqual([1, 2, 3, 4])
    await today.tryWithLock('k', () => {}, { holdAtLeast: '1m' })
    expect(await old.tryAcquire('k')).toBeUndefined()
  })

  test('waiters of both take turns one at a time', async () => {
    const fleet = [instance({}, await importRelease()), instance(), instance()]
    const log: number[] = []
    const work = async ({ fencingToken }) => {
      log.push(fencingToken)
      await sleep(2)
      log.push(fencingToken)
    }
    await Promise.all(times(30, (i) => fleet[i % 3]!.withLock('k', work)))
    expect([new Set(log).size, log]).toEqual([30, log.toSorted((a, b) => a - b)])
  })
})

describe.each(['memory', 'redis'])('a signal that was destructured, on %s', (kind) => {
  const open = (options) =>
    kind === 'redis' ? instance(options) : createLocks({ store: memoryStore(), name: 'jobs', ...options })

  async function afterStall() {
    const clock = new ManualClock()
    const { signal } = await open({ clock, ttl: '1h' }).acquire(unique())
    clock.jump('59m')
    expect([signal.aborted, signal.reason, signal.throwIfAborted()]).toEqual([false, undefined, undefined])
    clock.jump('1m')
    return signal
  }

  test('knows in each of its members that the TTL has passed, though no timer has run', async () => {
    expect((await afterStall()).aborted).toBe(true)
    expect((await afterStall()).reason).toMatchObject(code('LOCK_LOST'))
    const signal = await afterStall()
    expect(() => signal.throwIfAborted()).toThrow('The lock expired')
  })

  test('knows after the real event loop was blocked, and tells its listeners once', async () => {
    const { signal } = await open({ ttl: '300ms' }).acquire('k')
    const heard: boolean[] = []
    if (signal.aborted) heard.push(true)
    signal.addEventListener('abort', () => heard.push(signal.aborted))
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 310)
    expect([signal.aborted, signal.aborted, heard]).toEqual([true, true, [true]])
  })

  test("is a real one, which stops fetch and Node's own functions", async () => {
    let requests = 0
    const web = createServer((_, response) => response.end(String(++requests))).listen(0, HOST)
    await once(web, 'listening')
    onTestFinished(() => void web.close().closeAllConnections())
    const url = `http://${HOST}:${(web.address() as any).port}`
    const { signal } = await open({ ttl: '1h' }).acquire('live')
    expect(signal).toBeInstanceOf(AbortSignal)
    expect(await (await fetch(url, { signal })).text()).toBe('1')

    await expect(fetch(url, { signal: await afterStall() })).rejects.toMatchObject(code('LOCK_LOST'))
    await expect(sleep(1, 0, { signal: await afterStall() })).rejects.toMatchObject(code('ABORT_ERR'))
    expect(AbortSignal.any([await afterStall()]).reason).toMatchObject(code('LOCK_LOST'))
    expect(requests).toBe(1)
  })
})

describe('in process', () => {
  function setUp(options = {}) {
    const clock = new ManualClock()
    return {
      clock,
      locks: createLocks({ store: memoryStore(), clock, name: 'jobs', ttl: '10s', ...options }),
    }
  }

  test('a lock is kept until the job has ended and holdAtLeast has passed, and no longer', async () => {
    const seconds = fc.integer({ min: 1, max: 40 })
    const property = fc.asyncProperty(seconds, seconds, async (job, hold) => {
      const { clock, locks } = setUp()
      const run = locks.tryWithLock('k', () => clock.sleep(`${job}s`), { holdAtLeast: `${hold}s` })
      await clock.advance(`${Math.max(job, hold) * 1000 - 1}ms`)
      expect(await locks.tryAcquire('k')).toBeUndefined()
      await clock.advance('1ms')
      expect([(await run).ran, Boolean(await locks.tryAcquire('k'))]).toEqual([true, true])
    })
    await fc.assert(property, { seed: 11, numRuns: 40 })
  })

  test('a waiter is served when the hold ends, not when the TTL would have', async () => {
    const { clock, locks } = setUp()
    const start = clock.now()
    const run = locks.tryWithLock('k', () => clock.sleep('1s'), { holdAtLeast: '3s' })
    const servedAt = locks.withLock('k', () => clock.now() - start)
    await clock.advance('10s')
    expect([(await run).ran, await servedAt]).toEqual([true, 3000])
  })

  test('nobody passes a waiter while the lock is free', async () => {
    const { clock, locks } = setUp()
    await locks.acquire('k')
    const waiting = locks.acquire('k')
    await clock.advance('1s')
    clock.jump('9s')
    expect(await locks.tryAcquire('k')).toBeUndefined()
    await clock.advance('0s')
    expect(await (await waiting).release()).toBe(true)
  })

  test('more waiters than maxEntries are refused', async () => {
    const { locks } = setUp({ maxEntries: 2 })
    for (const _ of times(2, Number)) {
      const gate = await locks.acquire('k')
      const runs = times(3, (i) => locks.withLock('k', () => i))
      await expect(runs.pop()).rejects.toMatchObject(code('STORE_FULL'))
      await gate.release()
      expect(await Promise.all(runs)).toEqual([0, 1])
    }
  })

  test.each([
    [/must be a function/, [undefined]],
    [/holdAtLeast: 30 has no unit/, [() => {}, { holdAtLeast: 30 }]],
    [/unknown option "wait"/, [() => {}, { wait: '1s' }]],
  ])('tryWithLock refuses before it takes the lock: %s', async (message, rest) => {
    const { locks } = setUp()
    await expect((locks as any).tryWithLock('k', ...rest)).rejects.toThrow(message)
    expect(await locks.tryAcquire('k')).toBeDefined()
  })
})
