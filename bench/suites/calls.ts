// The ways to call the cache besides a resource's `get`, and what following dependencies costs.
import pg from 'pg'
import { startPostgres } from '../../test/support/postgres.js'
import { type SingleServer, startRedis } from '../../test/support/servers.js'
import type { Job as HttpJob } from '../adapters/server.js'
import { compare, IN_PROCESS, type Match, ON_REDIS } from '../cache/compare.js'
import type { Job, Outcome } from '../cache/database.js'
import { asClientOf, inOwnProcess, type Row, race, shared } from '../suite.js'

const BURST = 300
const ROW_COUNT = 100_000
const MAX_QUERIES = 5

const HITS: Match[] = [
  {
    title: '`wrap` hits',
    work: 'hit through wrap',
    peers: ['cache-manager', 'bentocache'],
    // It is faster than those, but needs its loader declared.
    references: ['layered-loader'],
    target: 2,
  },
  {
    title: '`memoize` hits by an object',
    work: 'hit by an object',
    peers: ['async-cache-dedupe'],
    target: 1,
  },
]

async function fillTable(connectionString: string): Promise<string> {
  const client = new pg.Client({ connectionString })
  await client.connect()
  await client.query(`
    create table product (id int primary key, name text, price int, about text, updated_at timestamptz);
    insert into product select n, 'Product ' || n, n % 5000, repeat('x', 120), now()
      from generate_series(0, ${ROW_COUNT - 1}) n;
    analyze product`)
  await client.end()
  return connectionString
}

function* bursts(filledPostgres: () => Promise<string>, server?: SingleServer): Iterable<Row> {
  const where = server ? 'on Redis' : 'in process'
  async function run(contender: string) {
    const postgresUrl = await filledPostgres()
    const job: Job = { contender, postgresUrl, url: server?.url, burst: BURST, rowCount: ROW_COUNT }
    return asClientOf<Outcome>(server, new URL('../cache/database.ts', import.meta.url), job)
  }
  yield race({
    work: `\`loadMany\`: ${BURST} concurrent misses over PostgreSQL, ${where}`,
    contenders: ['stalebound', ...(server ? ON_REDIS : IN_PROCESS)],
    target: 2,
    measure: async (contender) => (await run(contender)).readsPerSecond,
  })
  yield {
    work: `The queries for one such burst, ${where}`,
    unit: 'count',
    target: MAX_QUERIES,
    measure: async () => ({
      result: (await run('stalebound')).mostQueries,
      measured: 'the most in any burst',
    }),
  }
}

function tracking(): Row {
  return race({
    work: 'Express beside running loads, with dependency tracking and without',
    contenders: ['tracked', 'untracked'],
    // Before Node 24, an async context slows every `await` in the process.
    target: Number.parseInt(process.versions.node, 10) >= 24 ? 0.95 : undefined,
    measure(contender) {
      const job: HttpJob = { work: 'besideLoads', contender, redisUrl: '', connections: 64, seconds: 4 }
      return inOwnProcess<number>(new URL('../adapters/server.ts', import.meta.url), job)
    },
  })
}

export default async function* (): AsyncIterable<Row> {
  const [redis, postgres] = [await startRedis(), await startPostgres()]
  try {
    for (const { title, ...hits } of HITS) {
      yield compare({ title: `${title}, in process`, keyCount: 5000, ...hits })
      yield compare({ title: `${title}, on Redis`, keyCount: 20_000, callers: 64, ...hits }, redis)
    }
    const filled = shared(() => fillTable(postgres.url))
    yield* bursts(filled)
    yield* bursts(filled, redis)
    yield tracking()
  } finally {
    await Promise.all([redis.stop(), postgres.stop()])
  }
}
