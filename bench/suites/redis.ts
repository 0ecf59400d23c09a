import { startCluster, startRedis } from '../../test/support/servers.js'
import { compare, type Match, ON_REDIS } from '../cache/compare.js'
import { coldKey, hotKey, sharedLearning, silence } from '../cache/scenarios.js'
import type { Row } from '../suite.js'

const all = { peers: ON_REDIS, references: ['bare node-redis'], keyCount: 20_000 }
const near = { work: 'hit', near: true } as const

const MATCHES: Match[] = [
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
  { title: 'Near hits, coherence on', ...near, peers: ['bentocache'], target: 10 },
  {
    title: 'Near hits, against ours in process',
    ...near,
    peers: ['in process'],
    variants: { 'in process': { url: undefined } },
    target: 0.8,
  },
]

export default async function* (): AsyncIterable<Row> {
  const server = await startRedis()
  try {
    for (const match of MATCHES) yield await compare(match, server)
    await server.flush()
    yield await coldKey(server)
    yield await hotKey(server, true)
    yield await hotKey(server, false)
    yield await silence(server)
    yield await sharedLearning(server)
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
