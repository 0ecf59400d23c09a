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
    for (const near of [true, false]) {
      const title = `\`@Cached\` hits on Redis, ${near ? 'on default settings' : 'without near copies'}`
      yield await compare({ ...HITS, title, near }, server)
    }
  } finally {
    await server.stop()
  }
}
