import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from '../../src/index.js'
import { redisStore } from '../../src/redis.js'
import { seededRandom } from '../../src/simulate/random.js'
import { startRelay } from '../../test/support/relay.js'
import type { SingleServer } from '../../test/support/servers.js'
import { longestFixed, readsOf } from '../learning/judge.js'
import { BUDGET_MS, WORKLOADS } from '../learning/workloads.js'
import { inOwnProcess, median, type Row, shared } from '../suite.js'

async function timed(work: Promise<unknown>): Promise<number> {
  const start = performance.now()
  await work
  return performance.now() - start
}

async function missTogether(url: string) {
  const input = { url, startAt: Date.now() + 6000 }
  const run = () =>
    inOwnProcess<{ delaysMs: number[]; loads: number }>(new URL('waiter.ts', import.meta.url), input)
  const results = await Promise.all(Array.from({ length: 8 }, run))
  const slowest =
    results[0]?.delaysMs.map((_, round) => Math.max(...results.map((r) => r.delaysMs[round] ?? 0))) ?? []
  const loads = results.reduce((sum, result) => sum + result.loads, 0) / slowest.length
  return { slowest, loads }
}

export function* coldKey({ url }: SingleServer): Iterable<Row> {
  const run = shared(() => missTogether(url))
  yield {
    work: 'Loads for 8 processes × 50 callers on a cold key',
    unit: 'count',
    target: 1,
    measure: async () => ({ result: (await run()).loads, measured: 'the mean of five keys' }),
  }
  yield {
    work: 'From that load to the last of those callers',
    unit: 'milliseconds',
    target: 20,
    async measure() {
      const { slowest } = await run()
      return { result: median(slowest), measured: `${slowest.join(', ')} ms` }
    },
  }
}

async function readHotKey(url: string, near: boolean) {
  const store = redisStore(url)
  const rows = createCache({ store, namespace: `hot-${near}`, near }).resource('row', {
    maxStaleness: '1s',
    load: () => sleep(100),
  })
  await rows.get(1)
  let slowestMs = 0
  for (; rows.stats().loads <= 11; await sleep(2)) slowestMs = Math.max(slowestMs, await timed(rows.get(1)))
  await store.close()
  const { hits, misses } = rows.stats()
  return { result: misses - 1, measured: `${hits} hits, the slowest ${slowestMs.toFixed(1)} ms` }
}

export const hotKey = ({ url }: SingleServer, near: boolean): Row => ({
  work: `Reads of a hot key that wait for a load, over ten expiries, near: ${near}`,
  unit: 'count',
  target: 0,
  measure: () => readHotKey(url, near),
})

async function delaysInSilence(port: number): Promise<number[]> {
  const relay = await startRelay(port)
  const store = redisStore(relay.url)
  const rows = createCache({ store, namespace: 'silent' }).resource('row', {
    maxStaleness: '1m',
    load: () => sleep(20),
  })
  await rows.get('warm-up')
  relay.silence()
  const delays: number[] = []
  for (let key = 0; key < 30; key++) delays.push(await timed(rows.get(key)))
  await relay.stop()
  await store.close()
  return delays
}

/** The timeout is 500 ms and a load takes 20. The targets allow 10 more. */
export function* silence({ port }: SingleServer): Iterable<Row> {
  const run = shared(() => delaysInSilence(port))
  for (const [which, from, to, target] of [
    ['first three', 0, 3, 530],
    ['later', 3, Infinity, 30],
  ] as const) {
    yield {
      work: `Redis goes silent: the slowest of the ${which} reads`,
      unit: 'milliseconds',
      target,
      async measure() {
        const delays = (await run()).slice(from, to)
        return { result: Math.max(...delays), measured: `from ${Math.min(...delays).toFixed(0)} ms` }
      },
    }
  }
}

/** Redis keeps real time, so the 1,000-key workload runs 250 times faster, on eight caches with a connection each. */
async function learnTogether(url: string) {
  const SPEED = 250
  const reads = readsOf(WORKLOADS['1,000 keys'](1))
  const versions = new Int32Array(reads.keyCount)
  const stores = Array.from({ length: 8 }, () => redisStore(url))
  const instances = stores.map((store) =>
    createCache({ store, namespace: 'learning' }).resource('row', {
      maxStaleness: { milliseconds: BUDGET_MS / SPEED },
      ttl: { strategy: 'learned' },
      load: (key: number) => versions[key] as number,
    }),
  )
  const [random, start] = [seededRandom(1), performance.now()]
  let staleReads = 0
  for (const [i, time] of reads.times.entries()) {
    if (time / SPEED > performance.now() - start) await sleep(1)
    const [key, version] = [reads.keys[i] as number, reads.versions[i] as number]
    versions[key] = version
    void instances[Math.floor(random() * 8)]?.get(key).then((served) => {
      if (served < version) staleReads++
    })
  }
  await sleep(100)
  await Promise.all(stores.map((store) => store.close()))
  const staleRatio = staleReads / reads.times.length
  const loads = instances.reduce((sum, rows) => sum + rows.stats().loads, 0)
  const fixed = longestFixed(reads, BUDGET_MS, (outcome) => outcome.staleReads <= reads.times.length * 0.01)
  return { staleRatio, loads, fixedLoads: fixed.loads }
}

export function* sharedLearning({ url }: SingleServer): Iterable<Row> {
  const run = shared(() => learnTogether(url))
  yield {
    work: 'Stale reads under `learned`, on 8 instances that share the reads',
    unit: 'percent',
    target: 1.25,
    measure: async () => ({ result: 100 * (await run()).staleRatio, measured: 'it aims at 1%' }),
  }
  yield {
    work: 'Fewer loads there than under the best fixed TTL',
    unit: 'ratio',
    async measure() {
      const { loads, fixedLoads } = await run()
      return { result: fixedLoads / loads, measured: `learned ${loads}, fixed ${fixedLoads}` }
    },
  }
}
