// Instances of one application, each with its own connections, and a writer that none of them hears from.
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { createCache } from 'stalebound'
import { postgresFeed } from 'stalebound/postgres'
import { redisStore } from 'stalebound/redis'
import { exponential, seededRandom } from '../../src/simulate/random.js'
import type { Key } from '../cache/contenders.js'
import { zipfOrder } from '../cache/inputs.js'

export const BOUND_MS = 1000
export const ROW_COUNT = 1000
const READS_PER_MS = 4
const MS_PER_WRITE = 100

export interface Item {
  id: number
  version: number
}

export interface Servers {
  postgresUrl: string
  url: string | undefined
}

export const counts = { loads: 0, polls: 0 }

export function loaderOn(postgresUrl: string) {
  const pool = new pg.Pool({ connectionString: postgresUrl })
  return async (id: Key): Promise<Item> => {
    counts.loads++
    return (await pool.query({ name: 'one', text: 'select * from items where id = $1', values: [id] }))
      .rows[0]
  }
}

export function startInstance({ postgresUrl, url }: Servers, near = true) {
  // A pool of the feed's own, so that its queries can be counted.
  const feed = postgresFeed(
    new pg.Pool({ connectionString: postgresUrl }).on('acquire', () => counts.polls++),
  )
  const cache = createCache(url ? { store: redisStore(url), namespace: 'bench', near } : {})
  const load = loaderOn(postgresUrl)
  const items = cache.resource('item', {
    maxStaleness: `${BOUND_MS}ms`,
    follows: feed.rows('items', 'id'),
    load,
  })
  return { feed, cache, load, items }
}

/** Calls `act` at a steady rate, whether or not earlier calls have ended. */
export async function atRate(
  perMs: number,
  forMs: number,
  act: (n: number) => Promise<unknown>,
): Promise<void> {
  const running = new Set<Promise<unknown>>()
  const begin = performance.now()
  for (let n = 0; performance.now() - begin < forMs; await sleep(2)) {
    for (; n < (performance.now() - begin) * perMs; n++) {
      const call: Promise<unknown> = act(n).then(() => running.delete(call))
      running.add(call)
    }
  }
  await Promise.all(running)
}

const popular = zipfOrder(ROW_COUNT)

/** 4,000 Zipf reads a second, shared among the readers. */
export const readFor = (ms: number, readers: ((id: number) => Promise<unknown>)[]) =>
  atRate(READS_PER_MS, ms, async (n) => readers[n % readers.length]?.(popular[n % popular.length] as number))

/** Ten commits a second, at random times and to random rows. `onCommit` gets each row as it then is. */
export async function writeFor(
  ms: number,
  postgresUrl: string,
  onCommit: (item: Item) => void,
): Promise<void> {
  const pool = new pg.Pool({ connectionString: postgresUrl })
  const random = seededRandom(2)
  const end = performance.now() + ms
  for (let at = performance.now(); at < end; at += exponential(MS_PER_WRITE, random)) {
    await sleep(Math.max(0, at - performance.now()))
    const sql = 'update items set version = version + 1 where id = $1 returning *'
    onCommit((await pool.query(sql, [Math.floor(random() * ROW_COUNT)])).rows[0])
  }
}

/** Each instance reads each row. */
export async function warm(readers: ((id: number) => Promise<unknown>)[]): Promise<void> {
  for (const read of readers) for (let id = 0; id < ROW_COUNT; id++) await read(id)
}
