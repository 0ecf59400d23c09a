// One measurement of a feed, in a process of its own.
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis } from 'ioredis'
import pg from 'pg'
import { postgresFeed } from 'stalebound/postgres'
import { CONTENDERS, type Contender } from '../cache/contenders.js'
import { zipfOrder } from '../cache/inputs.js'
import { callsPerSecond, serve } from '../suite.js'
import {
  atRate,
  BOUND_MS,
  counts,
  type Item,
  loaderOn,
  ROW_COUNT,
  readFor,
  type Servers,
  startInstance,
  warm,
  writeFor,
} from './fleet.js'

const TABLE_SIZE = 100_000
const fleetOf = (servers: Servers, size = 3) => Array.from({ length: size }, () => startInstance(servers))
const readersOf = (fleet: ReturnType<typeof fleetOf>) =>
  fleet.map(
    ({ items }) =>
      (id: number) =>
        items.get(id),
  )

async function peerOn({ postgresUrl, url }: Servers, name: string) {
  const setup = { load: loaderOn(postgresUrl), capacity: 2 * ROW_COUNT, ttlMs: BOUND_MS, url }
  const peer = (await CONTENDERS[name]?.(setup)) as Contender
  return (id: number) => peer.get(String(id)) as Promise<Item>
}

const JOBS = {
  async loads(servers: Servers, contender: string) {
    const readers =
      contender === 'stalebound'
        ? readersOf(fleetOf(servers))
        : await Promise.all([1, 2, 3].map(() => peerOn(servers, contender)))
    await warm(readers)
    const replacedAt = new Map<string, number>()
    let oldestMs = 0
    const checked = readers.map((read) => async (id: number) => {
      const askedAt = performance.now()
      const { version } = await read(id)
      oldestMs = Math.max(oldestMs, askedAt - (replacedAt.get(`${id} ${version}`) ?? askedAt))
    })
    const seconds = 15
    counts.loads = 0
    await Promise.all([
      readFor(seconds * 1000, checked),
      writeFor(seconds * 1000, servers.postgresUrl, ({ id, version }) =>
        replacedAt.set(`${id} ${version - 1}`, performance.now()),
      ),
    ])
    return { loadsPerSecond: counts.loads / seconds, oldestMs }
  },

  async delays(servers: Servers) {
    const fleet = fleetOf(servers)
    await warm(readersOf(fleet))
    const delays: Promise<number>[] = []
    async function untilGoneEverywhere({ id, version }: Item) {
      const committedAt = performance.now()
      const isOld = async ({ items }: (typeof fleet)[number]) =>
        ((await items.peek(id))?.value.version ?? version) < version
      for (const instance of fleet) while (await isOld(instance)) await sleep(2)
      const delayMs = performance.now() - committedAt
      // So that the next change of this row has something to drop.
      await Promise.all(fleet.map(({ items }) => items.get(id)))
      return delayMs
    }
    await Promise.all([
      readFor(32_000, readersOf(fleet)),
      writeFor(30_000, servers.postgresUrl, (item) => delays.push(untilGoneEverywhere(item))),
    ])
    return (await Promise.all(delays)).sort((a, b) => a - b)
  },

  /** Rows updated in a second. A feed polls meanwhile, or the change table would fill and the triggers rest. */
  async writes(
    servers: Servers,
    { table, rowsEach, isDurable }: { table: string; rowsEach: number; isDurable: boolean },
  ) {
    const options = `-c synchronous_commit=${isDurable ? 'on' : 'off'}`
    const pool = new pg.Pool({ connectionString: servers.postgresUrl, options })
    const { items } = startInstance(servers)
    const reading = setInterval(() => table === 'items' && items.get(0), 50)
    const text = `update ${table} set version = version + 1 where id between $1 and $2`
    const update = (n: number) => {
      const first = (n * rowsEach) % TABLE_SIZE
      return pool.query({ name: 'update', text, values: [first, first + rowsEach - 1] })
    }
    const rate = await callsPerSecond(rowsEach === 1 ? 8 : 1, update, 2000)
    clearInterval(reading)
    return rate * rowsEach
  },

  async polls(servers: Servers, size: number) {
    const readers = readersOf(fleetOf(servers, size))
    const pollsPerSecond = async (during: Promise<unknown>) => {
      const [before, begin] = [counts.polls, performance.now()]
      await during
      return ((counts.polls - before) / (performance.now() - begin)) * 1000
    }
    await readFor(3000, readers)
    const busy = await pollsPerSecond(readFor(5000, readers))
    await sleep(3000)
    return { busy, idle: await pollsPerSecond(sleep(2000)) }
  },

  async hits(servers: Servers, { follows, near }: { follows: boolean; near: boolean }) {
    const { cache, load, items } = startInstance(servers, near)
    const resource = follows ? items : cache.resource('plain', { maxStaleness: '1h', load })
    await warm([(id) => resource.get(id)])
    const order = zipfOrder(ROW_COUNT)
    // A caller that only ever awaits hits would keep timers, and so polls, from running.
    const read = (n: number) =>
      n % 20_000 === 0 ? sleep(0) : resource.get(order[n % order.length] as number)
    return callsPerSecond(servers.url && !near ? 64 : 1, read, 1500)
  },

  /** A sample each second, under 5,000 changed rows a second. */
  async flood(servers: Servers, seconds: number) {
    const fleet = fleetOf(servers)
    const picked = fleet.map(({ cache, feed, load }) =>
      cache.resource('picked', {
        maxStaleness: `${BOUND_MS}ms`,
        follows: feed.rows('items', 'id', (id) => id),
        load,
      }),
    )
    const readers = [...readersOf(fleet), ...picked.map((resource) => (id: number) => resource.get(id))]
    await warm(readers)
    const pool = new pg.Pool({ connectionString: servers.postgresUrl })
    const redis = new Redis(servers.url as string)
    const samples: { proofAgeMs: number | null; redisBytes: number; rows: number }[] = []
    async function sample() {
      const ages = fleet.map(({ feed }) => feed.status().proofAgeMs ?? Number.NaN)
      const { rows } = await pool.query('select count(*)::int from stalebound.changes')
      const redisBytes = Number(/used_memory:(\d+)/.exec(await redis.info('memory'))?.[1])
      samples.push({ proofAgeMs: Math.max(...ages), redisBytes, rows: rows[0].count })
    }
    const change = (n: number) =>
      pool.query('update items set version = version + 1 where id = any($1)', [
        Array.from({ length: 50 }, (_, i) => (n + (i * TABLE_SIZE) / 50) % TABLE_SIZE),
      ])
    const ms = seconds * 1000
    await Promise.all([readFor(ms, readers), atRate(0.1, ms, change), atRate(0.001, ms, sample)])
    return samples
  },

  async setUp({ postgresUrl }: Servers) {
    const pool = new pg.Pool({ connectionString: postgresUrl })
    for (const table of ['items', 'bare']) {
      await pool.query(`drop table if exists ${table};
        create table ${table} (id int primary key, version int not null, about text not null);
        insert into ${table} select generate_series(0, ${TABLE_SIZE - 1}), 0, repeat('x', 150); analyze ${table}`)
    }
    await postgresFeed(pool).install({ items: ['id'] })
    return null
  },
}

export type Jobs = typeof JOBS

await serve(({ job, servers, input }: { job: keyof Jobs; servers: Servers; input: never }) =>
  JOBS[job](servers, input),
)
