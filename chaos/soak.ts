// Runs every feature on ever new keys, in process and on Redis, and checks that nothing grows.
import { readdirSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { program } from 'commander'
import { createCache, createKeyspace, memoryStore, type Store } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { type ServerNode, startRedis } from '../test/support/servers.js'
import { positive } from './arguments.js'
import { isAllowed, operationsIn } from './checker/checker.js'
import { Dice } from './dice.js'
import { judgeGrowth } from './growth.js'
import { type HistoryEvent, historyClock, MS } from './history.js'
import { describeImmortalKeys, describeOvergrowth, infoField } from './inspect.js'
import { tableRow } from './table.js'
import type { Action } from './workload/stage.js'
import { Workload } from './workload/workload.js'

const SAMPLES = 120
const READS_PER_SECOND = 2000
const NEW_KEY_EVERY = 25 * MS

const { minutes } = program
  .name('npm run soak --')
  .description('Churns keys with every feature on, and checks that memory and handles stay flat.')
  .option('--minutes <n>', 'how long to run; under 5, it may still be warming up', positive, 10)
  .parse()
  .opts<{ minutes: number }>()
const { gc } = globalThis
if (gc === undefined) program.error('The heap can only be measured with --expose-gc. Use npm run soak.')

const now = historyClock(process.hrtime()[0])
const firstKey = () => Math.floor(now() / NEW_KEY_EVERY)
const problems = new Set<string>()
let operations = 0

function record(event: HistoryEvent): void {
  operations += operationsIn(event)
  if (event.kind === 'mishap') problems.add(event.detail)
  if (event.kind === 'attestation' && event.problem) problems.add(event.problem)
  if (event.kind === 'failure' && !isAllowed(event))
    problems.add(`A ${event.operation} failed: ${event.message}`)
}

function keyspaceAction(store: Store): Action {
  const keys = createKeyspace({ store, prefix: 'soak:' })
  async function run(): Promise<void> {
    const key = firstKey()
    const calls = [
      keys.set(`text:${key}`, 'x', { ttl: '1s' }),
      keys.get(`text:${key - 5}`, { slide: '1s' }),
      keys.increment(`count:${key}`, { ttl: '1s' }),
      keys.hash('fields').set(String(key), 'x', { ttl: '1s' }),
    ]
    operations += calls.length
    await Promise.all(calls)
  }
  return { operation: 'keyspace', weight: 40, run }
}

/** As in a serverless host or a test suite. Each leaves a report in Redis, and joins the process's share of the heap. */
function briefCacheAction(store: Store): Action {
  async function run(): Promise<void> {
    const cache = createCache({ store, namespace: 'brief' })
    await cache.wrap(['page', firstKey()], () => 'x', { maxStaleness: '1s', tags: ['pages'] })
    await cache.close()
    operations++
  }
  return { operation: 'read', weight: 1, run }
}

const server = await startRedis()
const node = server.nodes[0] as ServerNode
const redis = redisStore(server.url)
const workloads = [memoryStore(), redis].map((store, seed) => {
  const stage = { by: store.kind, store, hasNearCopies: true, dice: new Dice(seed), now, record, firstKey }
  const workload = new Workload(stage, READS_PER_SECOND, [keyspaceAction(store), briefCacheAction(store)])
  for (const type of ['hit', 'miss', 'load', 'evict'] as const) workload.cached.cache.on(type, () => {})
  return workload
})

function heapKilobytes(): number {
  gc?.()
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return (heapUsed + arrayBuffers) / 1000
}

const redisNumber = async (section: string, name: string) => Number(await infoField(node, section, name))
const gauges = [
  { name: 'Heap and buffers, kB', noise: 0, read: heapKilobytes },
  { name: 'Open files and sockets', noise: 0, read: () => readdirSync('/dev/fd').length },
  { name: 'Active handles and timers', noise: 50, read: () => process.getActiveResourcesInfo().length },
  {
    name: 'Redis memory, kB',
    noise: 0,
    read: async () => (await redisNumber('memory', 'used_memory')) / 1000,
  },
  { name: 'Redis keys', noise: 100, read: () => node.admin.dbsize() },
].map((gauge) => ({ ...gauge, samples: [] as number[] }))

const dice = new Dice(1)
const startedAt = performance.now()
for (let sample = 1; sample <= SAMPLES; sample++) {
  const pauseMs = Math.max(0, startedAt + (sample * minutes * 60_000) / SAMPLES - performance.now())
  // Loads that fail or never settle must not leave anything behind either.
  const health = dice.pick(['slow', 'failing', 'hanging'] as const)
  for (const { source } of workloads) source.health = health
  await sleep(0.2 * pauseMs)
  for (const { source } of workloads) source.health = 'well'
  await sleep(0.8 * pauseMs)

  for (const { read, samples } of gauges) samples.push(Math.round(await read()))
  const immortal = await describeImmortalKeys(node)
  for (const problem of [immortal, await describeOvergrowth(node)]) if (problem) problems.add(problem)
  if (sample % 12 === 0) {
    const readings = gauges.map(({ name, samples }) => `${name}: ${samples.at(-1)}`)
    console.log(`${(100 * sample) / SAMPLES}%  ${readings.join('; ')}`)
  }
}

await Promise.all(workloads.map((workload) => workload.drain().then(() => workload.close())))
await redis.close()
await server.stop()

const [heap, , , redisMemory] = gauges.map(({ name, samples, noise }) => {
  const { early, late, isFlat } = judgeGrowth(samples, noise)
  console.log(`${name}: ${early} in the second quarter, ${late} in the last`)
  if (!isFlat) problems.add(`${name} grew.`)
  return [early, late].map((kilobytes) => (kilobytes / 1000).toFixed(1)).join(' to ')
})
for (const problem of problems) console.log(`PROBLEM ${problem}`)
const title = `Soak, ${minutes} minutes: heap ${heap} MB, Redis ${redisMemory} MB`
console.log(`\n${tableRow(title, operations, '', problems.size)}`)
process.exitCode = problems.size === 0 ? 0 : 1
