import fc from 'fast-check'
import { createCache, memoryStore } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { expect, test } from 'vitest'
import { checkLayers, layeredScenario, WINDOW_MS } from './layered-model.js'

const BUDGET_MS = 100
const key = fc.constantFrom('a', 'b', 'c')
const ms = fc.constantFrom(0, 1, 10, 40, 99, 100, 101, 250)
const step = fc.oneof(
  {
    weight: 6,
    arbitrary: fc.record({ op: fc.constant('get'), key, budgetMs: fc.constantFrom(100, 100, 100, 30) }),
  },
  { weight: 4, arbitrary: fc.record({ op: fc.constantFrom('advance', 'advance', 'jump'), ms }) },
  fc.record({ op: fc.constantFrom('getMany', 'invalidate', 'invalidateTag', 'clear', 'set'), key }),
  fc.record({ op: fc.constantFrom('write', 'writeThrough'), key, ms }),
)
const scenario = fc.record({
  steps: fc.array(step, { minLength: 30, maxLength: 70 }),
  loads: fc.array(fc.record({ ms, fails: fc.constantFrom(false, false, false, true) }), { minLength: 5 }),
  options: fc.constantFrom(
    {},
    { refreshAhead: false },
    { jitter: '50%', maxEntries: 2 },
    { staleIfError: '200ms' },
    { consistency: 'strong', commitWindow: '0s' },
    { ttl: { strategy: 'heat', base: '20ms', perHit: '50ms' } },
    { ttl: { strategy: 'learned' } },
  ),
})

/** Runs the steps, and holds each read to the promises by a record that the cache cannot see. */
async function check({ steps, loads, options }) {
  const clock = new ManualClock(0)
  const cache = createCache({ clock, random: () => 0.5 })
  const isStrong = options.consistency === 'strong'
  let order = 0
  /** By key: no later read may get a value whose load started before this order. */
  const floor = { a: 0, b: 0, c: 0 }
  const writers = { a: 0, b: 0, c: 0 }
  const lastDisturbed = { a: 0, b: 0, c: 0 }
  const running = new Set<any>()
  const faults: string[] = []
  const pending: Promise<unknown>[] = []
  let lastTightRead = -Infinity
  let loadCount = 0

  const stamp = (key) => ({ key, order: ++order, at: clock.now() })
  async function load(key: string) {
    const value = stamp(key)
    for (const other of running) {
      const wasUsable = other.key === key && other.order > lastDisturbed[key] && writers[key] === 0
      const budgetMs = lastTightRead >= other.at ? 30 : BUDGET_MS
      if (wasUsable && value.at - other.at < budgetMs) faults.push(`promise 3: a second load of ${key}`)
    }
    const plan = loads[loadCount++ % loads.length]
    running.add(value)
    await clock.sleep({ milliseconds: plan.ms })
    running.delete(value)
    if (plan.fails) throw new Error('planned')
    return value
  }
  const rows = cache.resource('row', { maxStaleness: '100ms', load, tags: (key) => [key], ...options })

  function watch(keys: string[], budgetMs: number, reading: Promise<any[]>, mayBeStale = false) {
    const [startedAt, floors] = [clock.now(), { ...floor }]
    const judge = ({ value, stale }, i) => {
      const allowedMs =
        budgetMs + ((stale || mayBeStale) && options.staleIfError && budgetMs === BUDGET_MS ? 200 : 0)
      if (value.key !== keys[i]) faults.push('the value of another key')
      if (startedAt - value.at > allowedMs) faults.push(`promise 1: ${startedAt - value.at} ms old`)
      if (value.order < floors[keys[i]]) faults.push(`promise 2: ${keys[i]} from before an invalidation`)
    }
    pending.push(
      reading.then(
        (entries) => entries.forEach(judge),
        (error) => expect(error.message).toBe('planned'),
      ),
    )
  }

  async function drop(keys: string[], call: () => Promise<unknown>) {
    const before = ++order
    for (const key of keys) lastDisturbed[key] = before
    await call()
    for (const key of keys) floor[key] = Math.max(floor[key], before)
  }

  async function write(op: string, key: string, milliseconds: number) {
    let settled = 0
    writers[key]++
    const { at } = stamp(key)
    await rows[op](key, async () => {
      await clock.sleep({ milliseconds })
      settled = ++order
      if (isStrong) floor[key] = settled
      return { ...stamp(key), at }
    })
    writers[key]--
    lastDisturbed[key] = ++order
    floor[key] = Math.max(floor[key], settled)
  }

  for (const { op, key, ms, budgetMs } of steps) {
    if (op === 'get') {
      if (budgetMs < BUDGET_MS) lastTightRead = clock.now()
      const reading = rows.getEntry(key, budgetMs < BUDGET_MS ? { maxStaleness: '30ms' } : undefined)
      watch([key], budgetMs, Promise.all([reading]))
    } else if (op === 'getMany') {
      const keys = [key, 'a', 'b']
      watch(
        keys,
        BUDGET_MS,
        rows.getMany(keys).then((values) => values.map((value) => ({ value }))),
        true,
      )
    } else if (op === 'advance' || op === 'jump') await clock[op]({ milliseconds: ms })
    else if (op === 'invalidate') await drop([key], () => rows.invalidate(key))
    else if (op === 'invalidateTag') await drop([key], () => cache.invalidateTag(key))
    else if (op === 'clear') await drop(['a', 'b', 'c'], () => rows.clear())
    else if (op === 'set') await (isStrong || drop([key], () => rows.set(key, stamp(key))))
    else pending.push(write(op, key, ms))
  }
  await clock.advance('10s')
  await Promise.all(pending)
  expect(faults).toEqual([])
}

test('random reads, writes, invalidations, loads and clock steps keep promises 1 to 3', async () => {
  await fc.assert(fc.asyncProperty(scenario, check), {
    seed: 2027,
    numRuns: Number(process.env.MODEL_RUNS ?? 300),
  })
})

test('values built from values follow late commits, rollbacks and transactions', async () => {
  let hits = 0
  const property = fc.asyncProperty(layeredScenario, async (scenario) => {
    const clock = new ManualClock(0)
    const options = {
      clock,
      store: memoryStore(),
      namespace: 'app',
      commitWindow: { milliseconds: WINDOW_MS },
    }
    const caches = [createCache(options), createCache(options)]
    const { faults, finished } = await checkLayers(scenario, {
      caches,
      now: () => clock.now(),
      sleep: (milliseconds) => clock.sleep({ milliseconds }),
      wait: (milliseconds) => clock.advance({ milliseconds }),
    })
    for (let isDone = false; !isDone; )
      isDone = await Promise.race([finished.then(() => true), clock.advance('1s').then(() => false)])
    hits += await finished
    await Promise.all(caches.map((cache) => cache.close()))
    expect(faults).toEqual([])
  })
  await fc.assert(property, {
    seed: 2027,
    numRuns: Number(process.env.MODEL_RUNS ?? 150),
    endOnFailure: true,
  })
  expect(hits).toBeGreaterThan(300)
})
