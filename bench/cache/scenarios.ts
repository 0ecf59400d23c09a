import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from '../../src/index.js'
import { redisStore } from '../../src/redis.js'
import { seededRandom } from '../../src/simulate/random.js'
import { startRelay } from '../../test/support/relay.js'
import type { SingleServer } from '../../test/support/servers.js'
import { longestFixed, readsOf } from '../learning/judge.js'
import { BUDGET_MS, WORKLOADS } from '../learning/workloads.js'
import { inOwnProcess, median, type Row } from '../suite.js'

async function timed(work: Promise<unknown>): Promise<number> {
  const start = performance.now()
  await work
  return performance.now() - start
}

export async function coldKey({ url }: SingleServer): Promise<Row> {
  const input = { url, startAt: Date.now() + 6000 }
  const run = () =>
    inOwnProcess<{ delaysMs: number[]; loads: number }>(new URL('waiter.ts', import.meta.url), input)
  const results = await Promise.all(Array.from({ length: 8 }, run))
  const slowest =
    results[0]?.delaysMs.map((_, round) => Math.max(...results.map((r) => r.delaysMs[round] ?? 0))) ?? []
  const loads = results.reduce((sum, result) => sum + result.loads, 0) / slowest.length
  return {
    work: '8 processes × 50 callers on a cold key',
    measured: `last waiter after ${slowest.join(', ')} ms`,
    result: `${loads} load, ${median(slowest)} ms`,
    target: '1 load, 20 ms',
    met: loads === 1 && median(slowest) <= 20,
  }
}

export async function hotKey({ url }: SingleServer, near: boolean): Promise<Row> {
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
  return {
    work: `A hot key with a 100 ms loader over ten expiries, near: ${near}`,
    measured: `${hits} hits, the slowest ${slowestMs.toFixed(1)} ms`,
    result: `${misses - 1} waited`,
    target: '0',
    met: misses === 1,
  }
}

export async function silence({ port }: SingleServer): Promise<Row> {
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
  const [first, later] = [Math.max(...delays.slice(0, 3)), Math.max(...delays.slice(3))]
  return {
    work: 'Redis goes silent; 500 ms timeout, 20 ms load',
    measured: `reads took ${delays.slice(0, 4).map(Math.round).join(', ')}, … ms`,
    result: `${first.toFixed(0)} ms, then at most ${later.toFixed(0)} ms`,
    target: '520 ms, then 20 ms, give or take 10',
    met: first <= 530 && later <= 30,
  }
}

/** Redis keeps real time, so the 1,000-key workload runs 250 times faster, on eight caches with a connection each. */
export async function sharedLearning({ url }: SingleServer): Promise<Row> {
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
  return {
    work: '`learned` on 8 instances that share the reads, 1% target',
    measured: `${(staleRatio * 100).toFixed(2)}% stale`,
    result: `${(fixed.loads / loads).toFixed(2)}× fewer loads than the best fixed TTL`,
    target: '1.25%',
    met: staleRatio <= 0.0125,
  }
}
