// Following a real PostgreSQL: three instances on Redis, 4,000 Zipf reads and 10 outside writes a second, a 1 s bound.
import pg from 'pg'
import { postgresFeed } from '../../src/postgres/index.js'
import { startPostgres } from '../../test/support/postgres.js'
import { startRedis } from '../../test/support/servers.js'
import { measureCommand } from '../audit/command.js'
import type { Jobs } from '../postgres/worker.js'
import { inOwnProcess, median, ROUNDS, type Row, race, repeated, shared } from '../suite.js'

const BOUND_MS = 1000
const PERIOD_MS = 100
const PEERS = ['layered-loader', 'cache-manager', 'bentocache', 'async-cache-dedupe']
const WORKER = new URL('../postgres/worker.ts', import.meta.url)

type Run = <Job extends keyof Jobs>(
  job: Job,
  input?: Parameters<Jobs[Job]>[1],
  usesRedis?: boolean,
) => Promise<Awaited<ReturnType<Jobs[Job]>>>

function* loads(run: Run): Iterable<Row> {
  const ours = shared(() => run('loads', 'stalebound'))
  yield {
    work: 'Fewer loads than any peer with a 1 s TTL, `verify` included',
    unit: 'rough ratio',
    target: 10,
    async measure() {
      const rates = [(await ours()).loadsPerSecond]
      for (const name of PEERS) rates.push((await run('loads', name)).loadsPerSecond)
      const measured = ['stalebound', ...PEERS]
        .map((name, i) => `${name} ${rates[i]?.toFixed(0)}/s`)
        .join(', ')
      return { result: Math.min(...rates.slice(1)) / (rates[0] as number), measured }
    },
  }
  yield {
    work: 'The longest that a read was out of date meanwhile',
    unit: 'milliseconds',
    target: BOUND_MS,
    measure: async () => ({ result: (await ours()).oldestMs, measured: "by the writer's record" }),
  }
}

const delays = (run: Run): Row => ({
  work: 'Commit to invalidation on all instances, p99',
  unit: 'milliseconds',
  target: PERIOD_MS + 50,
  async measure() {
    const sorted = await run('delays')
    const measured = `${sorted.length} commits, median ${median(sorted).toFixed(0)} ms`
    return { result: sorted[Math.ceil(0.99 * sorted.length) - 1] as number, measured }
  },
})

const writes = (run: Run, work: string, rowsEach: number, isDurable: boolean, target?: number) =>
  race({
    work,
    contenders: ['with triggers', 'without'],
    target,
    measure: (name) =>
      run('writes', { table: name === 'without' ? 'bare' : 'items', rowsEach, isDurable }, false),
  })

function* polls(run: Run): Iterable<Row> {
  const fleets = shared(async () => {
    const results = []
    for (const size of [1, 3, 12]) results.push({ size, ...(await run('polls', size)) })
    return results
  })
  for (const [state, target] of [
    ['busy', 1.05 * (1000 / PERIOD_MS)],
    ['idle', 0],
  ] as const) {
    yield {
      work: `Polls a second, for a fleet that is ${state}`,
      unit: 'count',
      target,
      async measure() {
        const results = await fleets()
        const measured = results.map((fleet) => `${fleet[state].toFixed(1)} for ${fleet.size}`).join(', ')
        return { result: Math.max(...results.map((fleet) => fleet[state])), measured }
      },
    }
  }
}

const hits = (run: Run, where: string, usesRedis: boolean, near: boolean) =>
  race({
    work: `Hits, ${where}`,
    contenders: ['following', 'following nothing'],
    target: 0.9,
    measure: (name) => run('hits', { follows: name === 'following', near }, usesRedis),
  })

function* flood(run: Run): Iterable<Row> {
  const sampled = shared(() => run('flood', 60))
  yield {
    work: '5,000 changes a second for a minute: time without a proof',
    unit: 'percent',
    target: 0,
    async measure() {
      const samples = await sampled()
      const ages = samples.flatMap(({ proofAgeMs }) => proofAgeMs ?? [])
      return {
        result: 100 * (1 - ages.length / samples.length),
        measured: `at most ${Math.max(0, ...ages)} ms old`,
      }
    },
  }
  for (const [field, what] of [
    ['redisBytes', "Redis's bytes"],
    ['rows', "the change table's rows"],
  ] as const) {
    yield {
      work: `5,000 changes a second for a minute: growth of ${what}`,
      unit: 'cost',
      target: 1.1,
      async measure() {
        const sizes = (await sampled()).map((sample) => sample[field])
        const quarter = sizes.length >> 2
        const [early, late] = [
          Math.max(...sizes.slice(quarter, 2 * quarter)),
          Math.max(...sizes.slice(-quarter)),
        ]
        return {
          result: late / early,
          measured: `at most ${early} in the second quarter, ${late} in the last`,
        }
      },
    }
  }
}

function* commands(postgresUrl: () => Promise<string>): Iterable<Row> {
  const timed = async (args: string[]) => {
    const runs = await repeated(3 * ROUNDS, () => measureCommand(['postgres', ...args]))
    return { result: median(runs.map((run) => run.ms)), measured: 'from start to exit' }
  }
  for (const count of [1, 10, 100]) {
    const tables = Array.from({ length: count }, (_, i) => `table_${count}_${i}`)
    const targets = tables.map((table) => `${table}:id`)
    const size = count === 1 ? 'one table' : `${count} tables`
    yield {
      work: `\`postgres sql\`, ${size}`,
      unit: 'milliseconds',
      measure: () => timed(['sql', ...targets]),
    }
    yield {
      work: `\`postgres check\`, ${size}`,
      unit: 'milliseconds',
      async measure() {
        const url = await postgresUrl()
        const pool = new pg.Pool({ connectionString: url })
        for (const table of tables) await pool.query(`create table ${table} (id int primary key)`)
        const feed = postgresFeed(pool)
        await feed.install(Object.fromEntries(tables.map((table) => [table, ['id']])))
        await feed.close()
        await pool.end()
        return timed(['check', url, ...targets])
      },
    }
  }
}

export default async function* (): AsyncIterable<Row> {
  const stops: (() => Promise<void>)[] = []
  const started = shared(async () => {
    const postgres = await startPostgres({ settings: ['fsync=on', 'max_connections=300'] })
    stops.push(postgres.stop)
    const redis = await startRedis()
    stops.push(redis.stop)
    await inOwnProcess(WORKER, { job: 'setUp', servers: { postgresUrl: postgres.url } })
    return { postgresUrl: postgres.url, redis }
  })
  const run: Run = async (job, input, usesRedis = true) => {
    const { postgresUrl, redis } = await started()
    await redis.flush()
    return inOwnProcess<never>(WORKER, {
      job,
      input,
      servers: { postgresUrl, url: usesRedis ? redis.url : undefined },
    })
  }
  try {
    yield* loads(run)
    yield delays(run)
    yield writes(run, 'Writes of one row', 1, true, 0.8)
    yield writes(run, 'Writes of one row, with no wait for the disk', 1, false)
    yield writes(run, 'Writes of 100 rows', 100, true)
    yield writes(run, 'Writes of 20,000 rows', 20_000, true)
    yield* polls(run)
    yield hits(run, 'in process', false, false)
    yield hits(run, 'near copies', true, true)
    yield hits(run, 'on Redis', true, false)
    yield* flood(run)
    yield* commands(async () => (await started()).postgresUrl)
  } finally {
    await Promise.all(stops.map((stop) => stop()))
  }
}
