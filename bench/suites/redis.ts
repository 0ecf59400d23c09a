import { type SingleServer, startCluster, startRedis } from '../../test/support/servers.js'
import { compare, type Match, ON_REDIS } from '../cache/compare.js'
import { coldKey, hotKey, sharedLearning, silence } from '../cache/scenarios.js'
import { type Row, RUNS_ALL } from '../suite.js'

const all = { peers: ON_REDIS, references: ['bare node-redis'], keyCount: 20_000 }
const near = { work: 'hit', near: true } as const

const bothTiers: Omit<Match, 'title'> = {
  work: 'read-heavy',
  near: true,
  capacity: 10_000,
  peers: ['layered-loader'],
  target: 1.2,
}
const writers = { peers: ['layered-loader', 'cache-manager'], keyCount: 20_000 }
const serverTime = { timesServer: true, callers: 96, peers: ['cache-manager'], keyCount: 20_000 }

const MATCHES: Match[] = [
  { title: 'Both tiers, 5% writes, 64 callers', callers: 64, ...bothTiers },
  { title: 'Both tiers, 5% writes, 512 callers', callers: 512, ...bothTiers },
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
  { title: 'Near hits, coherence on', ...near, peers: ['bentocache'], target: 10 },
  {
    title: 'Near hits, against ours in process',
    ...near,
    peers: ['in process'],
    variants: { 'in process': { url: undefined } },
    target: 0.8,
  },
]

async function* scenarios(server: SingleServer): AsyncIterable<Row> {
  await server.flush()
  yield await coldKey(server)
  yield await hotKey(server, true)
  yield await hotKey(server, false)
  yield await silence(server)
  yield await sharedLearning(server)
}

export default async function* (): AsyncIterable<Row> {
  const server = await startRedis()
  try {
    for (const match of MATCHES) yield await compare(match, server)
    if (RUNS_ALL) yield* scenarios(server)
  } finally {
    await server.stop()
  }

  const cluster = await startCluster()
  try {
    const hits = { work: 'hit', callers: 64, target: 1 } as const
    yield await compare({ title: 'Hits on a three-shard Cluster, 64 callers', ...hits, ...all }, cluster)
  } finally {
    await cluster.stop()
  }
}
