// Bursts of concurrent reads that all miss, with PostgreSQL as the source.
import pg from 'pg'
import { callsPerSecond, serve } from '../suite.js'
import { CONTENDERS, type Contender, type Key } from './contenders.js'

export interface Job {
  contender: string
  postgresUrl: string
  url: string | undefined
  burst: number
  rowCount: number
}

export interface Outcome {
  readsPerSecond: number
  mostQueries: number
}

await serve(async ({ contender, postgresUrl, url, burst, rowCount }: Job): Promise<Outcome> => {
  const pool = new pg.Pool({ connectionString: postgresUrl })
  let queries = 0
  const select = async (name: string, where: string, value: unknown) => {
    queries++
    return (await pool.query({ name, text: `select * from product where ${where}`, values: [value] })).rows
  }
  // Keys go on past the table's end, so that none is read twice.
  const idOf = (key: Key) => Number(key) % rowCount
  const cache = (await CONTENDERS[contender]?.({
    load: async (key) => (await select('one', 'id = $1', idOf(key)))[0],
    async loadMany(keys) {
      const rows = new Map((await select('many', 'id = any($1)', keys.map(idOf))).map((row) => [row.id, row]))
      return new Map(keys.map((key) => [key, rows.get(idOf(key))]))
    },
    capacity: 10_000,
    ttlMs: 3_600_000,
    url,
    near: contender === 'stalebound',
  })) as Contender

  let mostQueries = 0
  const readBurst = async (n: number) => {
    const keys = Array.from({ length: burst }, (_, i) => String(n * burst + i))
    queries = 0
    const rows = (await Promise.all(keys.map((key) => cache.get(key)))) as { id: number }[]
    if (keys.some((key, i) => rows[i]?.id !== idOf(key))) throw new Error(`${contender} gave a wrong row`)
    mostQueries = Math.max(mostQueries, queries)
  }
  return { readsPerSecond: burst * (await callsPerSecond(1, readBurst)), mostQueries }
})
