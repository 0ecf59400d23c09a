import { startRedis } from '../../test/support/servers.js'
import { compare, type Match } from '../cache/compare.js'
import type { Row } from '../suite.js'

const HITS: Omit<Match, 'title'> = {
  work: 'hit',
  keyCount: 20_000,
  callers: 64,
  peers: ['@nestjs/cache-manager'],
  variants: { stalebound: { contender: '@Cached' } },
  target: 2,
}

export default async function* (): AsyncIterable<Row> {
  const server = await startRedis()
  try {
    yield compare(
      { ...HITS, title: '`@Cached` hits on Redis, each with copies in process', near: true },
      server,
    )
    yield compare({ ...HITS, title: '`@Cached` hits on Redis, neither with copies in process' }, server)
  } finally {
    await server.stop()
  }
}
