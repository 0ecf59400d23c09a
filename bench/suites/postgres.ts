// Following a real PostgreSQL: three instances on Redis, 4,000 Zipf reads and 10 outside writes a second, a 1 s bound.
import { startPostgres } from '../../test/support/postgres.js'
import { startRedis } from '../../test/support/servers.js'
import type { Jobs } from '../postgres/worker.js'
import { inOwnProcess, isChosen, median, type Row, race } from '../suite.js'

const BOUND_MS = 1000
const PERIOD_MS = 100
const PEERS = ['layered-loader', 'cache-manager', 'bentocache', 'async-cache-dedupe']
const WORKER = new URL('../postgres/worker.ts', import.meta.url)

type Run = <Job extends keyof Jobs>(
  job: Job,
  input?: Parameters<Jobs[Job]>[1],
  usesRedis?: boolean,
) => Promise<Awaited<ReturnType<Jobs[Job]>>>

async function loads(run: Run): Promise<Omit<Row, 'work'>> {
  const ours = await run('loads', 'stalebound')
  const peers = []
  for (const name of PEERS) peers.push({ name, ...(await run('loads', name)) })
  const ratio = Math.min(...peers.map(({ loadsPerSecond }) => loadsPerSecond)) / ours.loadsPerSecond
  return {
    measured: [{ name: 'stalebound', ...ours }, ...peers]
      .map(
        ({ name, loadsPerSecond, oldestMs }) =>
          `${name} ${loadsPerSecond.toFixed(0)}/s (out of date for ${oldestMs.toFixed(0)} ms at most)`,
      )
      .join(', '),
    result: `${ratio.toFixed(0)}× fewer`,
    target: '10× fewer (goal 50×), and no read past the bound',
    met: ratio >= 10 && ours.oldestMs <= BOUND_MS,
  }
}

async function delays(run: Run): Promise<Omit<Row, 'work'>> {
  const sorted = await run('delays')
  const p99 = sorted[Math.ceil(0.99 * sorted.length) - 1] as number
  return {
    measured: `${sorted.length} commits, median ${median(sorted).toFixed(0)} ms`,
    result: `${p99.toFixed(0)} ms`,
    target: `at most ${PERIOD_MS + 50} ms`,
    met: p99 <= PERIOD_MS + 50,
  }
}

async function polls(run: Run): Promise<Omit<Row, 'work'>> {
  const fleets = []
  for (const size of [1, 3, 12]) fleets.push({ size, ...(await run('polls', size)) })
  const streams = (Math.max(...fleets.map(({ busy }) => busy)) * PERIOD_MS) / 1000
  const idle = Math.max(...fleets.map(({ idle }) => idle))
  return {
    measured: fleets.map(({ size, busy }) => `fleet of ${size}: ${busy.toFixed(1)}/s`).join(', '),
    result: `${streams.toFixed(2)} streams, ${idle}/s when idle`,
    target: 'one stream, and none when idle',
    met: streams > 0.5 && streams <= 1.1 && idle === 0,
  }
}

async function flood(run: Run): Promise<Omit<Row, 'work'>> {
  const samples = await run('flood', 60)
  const quarter = samples.length >> 2
  const [early, late] = [samples.slice(quarter, 2 * quarter), samples.slice(-quarter)].map((part) => ({
    kB: median(part.map(({ redisBytes }) => redisBytes)) / 1000,
    rows: Math.max(...part.map(({ rows }) => rows)),
  })) as [{ kB: number; rows: number }, { kB: number; rows: number }]
  const oldestMs = Math.max(...samples.map(({ proofAgeMs }) => proofAgeMs ?? Infinity))
  return {
    measured: `second and last quarter: Redis ${early.kB.toFixed(0)} and ${late.kB.toFixed(0)} kB, change table at most ${early.rows} and ${late.rows} rows`,
    result: `proof at most ${oldestMs} ms old`,
    target: 'a proof within the bound, and neither grows by over 10%',
    met: oldestMs < BOUND_MS && late.kB <= 1.1 * early.kB && late.rows <= 1.1 * early.rows,
  }
}

const writes = (run: Run, work: string, rowsEach: number, isDurable: boolean, target?: number) =>
  race({
    work,
    contenders: ['with triggers', 'without'],
    target,
    measure: (name) =>
      run('writes', { table: name === 'without' ? 'bare' : 'items', rowsEach, isDurable }, false),
  })

const hits = (run: Run, where: string, usesRedis: boolean, near: boolean) =>
  race({
    work: `Hits, ${where}`,
    contenders: ['following', 'following nothing'],
    target: 0.9,
    measure: (name) => run('hits', { follows: name === 'following', near }, usesRedis),
  })

export default async function* (): AsyncIterable<Row> {
  const [postgres, redis] = await Promise.all([
    startPostgres({ settings: ['fsync=on', 'max_connections=300'] }),
    startRedis(),
  ])
  const run: Run = async (job, input, usesRedis = true) => {
    await redis.flush()
    return inOwnProcess<never>(WORKER, {
      job,
      input,
      servers: { postgresUrl: postgres.url, url: usesRedis ? redis.url : undefined },
    })
  }
  async function* row(work: string, measure: (run: Run) => Promise<Omit<Row, 'work'>>) {
    if (isChosen(work)) yield { work, ...(await measure(run)) }
  }
  try {
    await run('setUp')
    yield* row('Loads, against peers with a 1 s TTL', loads)
    yield* row('Commit to invalidation on all instances, p99', delays)
    yield await writes(run, 'Writes of one row', 1, true, 0.8)
    yield await writes(run, 'Writes of one row, with no wait for the disk', 1, false)
    yield await writes(run, 'Writes of 100 rows', 100, true)
    yield await writes(run, 'Writes of 20,000 rows', 20_000, true)
    yield* row('Polls', polls)
    yield await hits(run, 'in process', false, false)
    yield await hits(run, 'near copies', true, true)
    yield await hits(run, 'Redis', true, false)
    yield* row('5,000 changes a second for a minute', flood)
  } finally {
    await Promise.all([postgres.stop(), redis.stop()])
  }
}
