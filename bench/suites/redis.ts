// Without near copies, unless a row says otherwise. `defaults` has the main rows with them.
import { startCluster, startRedis } from '../../test/support/servers.js'
import { compare, type Match, ON_REDIS } from '../cache/compare.js'
import { coldKey, hotKey, sharedLearning, silence } from '../cache/scenarios.js'
import type { Row } from '../suite.js'

const all = { peers: ON_REDIS, references: ['bare node-redis'], keyCount: 20_000 }
const writers = { peers: ['layered-loader', 'cache-manager'], keyCount: 20_000 }
const serverTime = { timesServer: true, callers: 96, peers: ['cache-manager'], keyCount: 20_000 }

const MATCHES: Match[] = [
  {
    title: 'Both tiers, 5% writes, 512 callers',
    work: 'read-heavy',
    callers: 512,
    near: true,
    capacity: 10_000,
    peers: ['layered-loader'],
    target: 1.2,
  },
  { title: 'Hits, 64 callers', work: 'hit', callers: 64, target: 2, ...all },
  {
    title: 'Hits, 64 callers, from your own client',
    work: 'hit',
    callers: 64,
    usesClient: true,
    target: 2,
    ...all,
  },
  { title: 'Hits, 512 callers', work: 'hit', callers: 512, target: 2, ...all },
  { title: 'Hits, one caller', work: 'hit', target: 0.9, ...all },
  { title: 'Misses, 64 callers', work: 'miss', callers: 64, target: 1.3, ...all },
  { title: 'Misses, 512 callers', work: 'miss', callers: 512, target: 1.3, ...all },
  { title: 'Misses, one caller', work: 'miss', target: 0.9, ...all },
  { title: '`set`, 64 callers', work: 'set', callers: 64, target: 1.5, ...writers },
  { title: '`set`, 512 callers', work: 'set', callers: 512, target: 1.5, ...writers },
  {
    title: 'One `write` in four calls, 64 callers',
    work: 'write-heavy',
    callers: 64,
    target: 1.2,
    ...writers,
  },
  {
    title: 'One `write` in four calls, 512 callers',
    work: 'write-heavy',
    callers: 512,
    target: 1.2,
    ...writers,
  },
  { title: "Redis's processor time for a miss", work: 'miss', maxCost: 2.5, ...serverTime },
  { title: "Redis's processor time for a `set`", work: 'set', maxCost: 3, ...serverTime },
  {
    title: "Redis's processor time for a call, one `write` in four",
    work: 'write-heavy',
    maxCost: 3.5,
    ...serverTime,
  },
  {
    title: 'Near hits, against ours in process',
    work: 'hit',
    near: true,
    peers: ['in process'],
    variants: { 'in process': { url: undefined } },
    target: 0.8,
  },
]

export default async function* (): AsyncIterable<Row> {
  const server = await startRedis()
  try {
    for (const match of MATCHES) yield compare(match, server)
    await server.flush()
    yield* coldKey(server)
    yield hotKey(server, true)
    yield hotKey(server, false)
    yield* silence(server)
    yield* sharedLearning(server)
  } finally {
    await server.stop()
  }

  const cluster = await startCluster()
  try {
    const hits = { work: 'hit', callers: 64, target: 1 } as const
    yield compare({ title: 'Hits on a three-shard Cluster, 64 callers', ...hits, ...all }, cluster)
  } finally {
    await cluster.stop()
  }
}
