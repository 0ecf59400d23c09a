// stalebound as a new user gets it, against the fastest peer at that peer's best settings.
import { startRedis } from '../../test/support/servers.js'
import { compare, IN_PROCESS, type Match, ON_REDIS } from '../cache/compare.js'
import type { Row } from '../suite.js'

const IN_MEMORY: Match[] = [
  { title: 'In process: hits, 100,000 keys', work: 'hit', peers: IN_PROCESS, target: 1.1 },
  { title: 'In process: misses, with eviction', work: 'miss', peers: IN_PROCESS, target: 0.85 },
]

/** The peers that can keep copies in process too, and have them dropped when another process writes. */
const bothTiers = { near: true, callers: 64, keyCount: 20_000, peers: ['layered-loader', 'bentocache'] }
/** Where nothing is read twice, the peers are fastest without copies in process. */
const nearForUs = { variants: { stalebound: { near: true } }, callers: 64, keyCount: 20_000 }

const ON_SERVER: Match[] = [
  { title: 'Redis: hits of keys that fit in process', work: 'hit', ...bothTiers, target: 1 },
  {
    title: 'Redis: 5% writes, a tenth of the keys fit in process',
    work: 'read-heavy',
    ...bothTiers,
    keyCount: 100_000,
    capacity: 10_000,
    // bentocache throws on a copy from Redis unless it serializes in process, and is far slower even without that.
    peers: ['layered-loader'],
    target: 1.2,
  },
  { title: 'Redis: misses', work: 'miss', ...nearForUs, peers: ON_REDIS, target: 1.3 },
  {
    title: 'Redis: `set`',
    work: 'set',
    ...nearForUs,
    peers: ['layered-loader', 'cache-manager'],
    target: 1.5,
  },
]

export default async function* (): AsyncIterable<Row> {
  for (const match of IN_MEMORY) yield compare(match)
  const server = await startRedis()
  try {
    for (const match of ON_SERVER) yield compare(match, server)
  } finally {
    await server.stop()
  }
}
