import { setTimeout as sleep } from 'node:timers/promises'
import fc from 'fast-check'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startServer } from '../support/servers.js'
import { fleetOf } from './fleet.js'
import { checkLayers, layeredScenario, WINDOW_MS } from './layered-model.js'

const BUDGET_MS = 150
const LAG_MS = 30
/** Clients and servers count in whole milliseconds. */
const ROUNDING_MS = 5
const KEYS = ['a', 'b', 'c']
const OPERATIONS = ['invalidate', 'invalidateTag', 'clear', 'set', 'write', 'writeThrough']

const ms = fc.constantFrom(0, 0, 0, 1, 3, 10, 40)
const step = fc.record({
  op: fc.oneof(
    { weight: 3, arbitrary: fc.constantFrom('get', 'get', 'getMany') },
    fc.constantFrom(...OPERATIONS),
  ),
  by: fc.constantFrom(0, 1),
  key: fc.constantFrom(...KEYS),
  pauseMs: ms,
  ms,
})
const scenario = fc.record({
  steps: fc.array(step, { minLength: 80, maxLength: 100 }),
  loads: fc.array(fc.record({ ms, fails: fc.constantFrom(false, false, false, true) }), { minLength: 5 }),
  near: fc.boolean(),
  versions: fc.constantFrom([], [], [undefined, 2], [1, 2]),
  options: fc.constantFrom(
    {},
    { maxStaleness: '1m' },
    { maxStaleness: '1m', consistency: 'strong' },
    { staleIfError: '200ms' },
    { ttl: { strategy: 'learned' } },
  ),
})

/** Runs the steps without waiting for them, and holds each read to a record that the caches cannot see. */
async function check(context, server, { steps, loads, near, versions, options }) {
  const isStrong = options.consistency === 'strong'
  const budgetMs = options.maxStaleness ? 60_000 : BUDGET_MS
  let [order, loadCount, hits] = [0, 0, 0]
  /** From `at` on, no read of `key` may get a value from before `order`. */
  const floors: any[] = []
  const faults: string[] = []
  const stamp = (key) => ({ key, order: ++order, at: performance.now() })
  /** By its value's order: a set may take effect at any time until it resolves. */
  const setEnds = new Map<number, number>()

  async function load(key) {
    const [value, plan] = [stamp(key), loads[loadCount++ % loads.length]]
    await sleep(plan.ms)
    if (plan.fails) throw new Error('planned')
    return value
  }
  const { join } = fleetOf(context)
  const instances = [0, 1].map((i) =>
    join(
      server,
      { maxStaleness: `${BUDGET_MS}ms`, load, tags: (key) => [key], version: versions[i], ...options },
      near ? { near, maxInvalidationLag: `${LAG_MS}ms` } : {},
    ),
  )
  await Promise.all(instances.map(({ rows }) => rows.invalidate('connect')))

  async function read(by, keys, isMany) {
    const [startedAt, known] = [performance.now(), [...floors]]
    const { rows } = instances[by]
    const entries = isMany
      ? (await rows.getMany(keys)).map((value) => ({ value }))
      : [await rows.getEntry(keys[0])]
    for (const [i, { value, stale = true, source }] of entries.entries()) {
      if (source && source !== 'load') hits++
      if (value.key !== keys[i]) faults.push('the value of another key')
      const allowedMs = budgetMs + (stale && options.staleIfError ? 200 : 0) + ROUNDING_MS
      if (startedAt - value.at > allowedMs) faults.push(`promise 1: ${startedAt - value.at} ms old`)
      for (const floor of known) {
        const mayBeNear = near && !isStrong && floor.by !== by && startedAt - floor.at < LAG_MS + ROUNDING_MS
        if (floor.key === value.key && (setEnds.get(value.order) ?? value.order) < floor.order && !mayBeNear)
          faults.push(`promise 2: ${value.key} from before ${floor.op}`)
      }
    }
  }

  async function run({ op, by, key, ms }) {
    if (op === 'get' || op === 'getMany') {
      const reading = read(by, op === 'get' ? [key] : KEYS, op === 'getMany')
      return reading.catch(({ message }) => expect(message).toBe('planned'))
    }
    const { rows, cache } = instances[by]
    const start = stamp(key)
    let cutoff = start.order
    const raiseFloor = () => {
      for (const each of op === 'clear' ? KEYS : [key])
        floors.push({ op, by, key: each, order: cutoff, at: performance.now() })
    }
    if (op === 'invalidateTag') await cache.invalidateTag(key)
    else if (op === 'invalidate' || op === 'clear') await rows[op](key)
    else if (op === 'set') {
      if (isStrong) return
      setEnds.set(start.order, Infinity)
      await rows.set(key, start)
      setEnds.set(start.order, ++order)
    } else {
      await rows[op](key, async () => {
        await sleep(ms)
        cutoff = ++order
        if (isStrong) raiseFloor()
        return { ...stamp(key), at: start.at }
      })
    }
    raiseFloor()
  }

  const pending: Promise<unknown>[] = []
  for (const each of steps) {
    pending.push(run(each))
    if (each.pauseMs > 0) await sleep(each.pauseMs)
  }
  await Promise.all(pending)
  return { faults, hits }
}

describe.each(['single', 'cluster'] as const)('two instances on Redis (%s)', (kind) => {
  let server
  beforeAll(async () => {
    server = await startServer(kind)
  })
  afterAll(() => server?.stop())

  test('keep promises 1 and 2 through random overlapping calls', async (context) => {
    // The machine decides the interleaving, so a failure is reported as it is, and not shrunk.
    const scenarios = fc.sample(scenario, { seed: 2027, numRuns: Number(process.env.MODEL_RUNS ?? 40) })
    const results = await Promise.all(
      scenarios.map((each, i) => sleep(i * 60).then(() => check(context, server, each))),
    )
    expect(results.flatMap(({ faults }, i) => faults.map((fault) => `scenario ${i}: ${fault}`))).toEqual([])
    expect(results.reduce((sum, { hits }) => sum + hits, 0)).toBeGreaterThan(scenarios.length)
  })

  test('keep values built from values right through late commits and transactions', async (context) => {
    const scenarios = fc.sample(layeredScenario, {
      seed: 2027,
      numRuns: Number(process.env.MODEL_RUNS ?? 20),
    })
    const run = async (scenario, i) => {
      await sleep(i * 100)
      const { join } = fleetOf(context)
      const near = i % 2 === 0
      const options = {
        commitWindow: `${WINDOW_MS}ms`,
        ...(near && { near, maxInvalidationLag: `${LAG_MS}ms` }),
      }
      const instances = [0, 1].map(() => join(server, {}, options))
      await Promise.all(instances.map(({ rows }) => rows.invalidate('connect')))
      const { faults, finished } = await checkLayers(scenario, {
        caches: instances.map(({ cache }) => cache),
        now: () => performance.now(),
        sleep,
        lagMs: ROUNDING_MS + (near ? LAG_MS : 0),
      })
      return { hits: await finished, faults: faults.map((fault) => `scenario ${i}: ${fault}`) }
    }
    const results = await Promise.all(scenarios.map(run))
    expect(results.flatMap(({ faults }) => faults)).toEqual([])
    expect(results.reduce((sum, { hits }) => sum + hits, 0)).toBeGreaterThan(scenarios.length)
  })
})
