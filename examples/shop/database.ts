import { PGlite } from '@electric-sql/pglite'
import pg from 'pg'

export type Query = <Row>(sql: string, values?: unknown[]) => Promise<Row[]>

export interface Database {
  query: Query
  /** Commits if `work` resolves, and rolls back if it rejects. */
  transaction<Result>(work: (query: Query) => Promise<Result>): Promise<Result>
  close(): Promise<void>
}

const SCHEMA = [
  'create table if not exists products (id int primary key, name text not null, price_cents int not null)',
  `create table if not exists stock (
     product_id int primary key references products, units int not null check (units >= 0))`,
  `create table if not exists orders (
     id serial primary key, customer text not null, product_id int not null references products,
     units int not null, total_cents bigint not null)`,
  `insert into products values (1, 'Kettle', 3900), (2, 'Teapot', 2400), (3, 'Mug', 900)
   on conflict do nothing`,
  'insert into stock values (1, 5), (2, 20), (3, 100) on conflict do nothing',
]

function queryOn(client: { query(sql: string, values?: unknown[]): Promise<{ rows: unknown[] }> }): Query {
  return async <Row>(sql: string, values?: unknown[]) => (await client.query(sql, values)).rows as Row[]
}

function inProcess(): Database {
  const lite = new PGlite()
  return {
    query: queryOn(lite),
    transaction: (work) => lite.transaction((transaction) => work(queryOn(transaction))),
    close: () => lite.close(),
  }
}

function onServer(connectionString: string): Database {
  const pool = new pg.Pool({ connectionString })
  pool.on('error', (error) => console.error(`An idle PostgreSQL connection failed: ${error.message}`))
  return {
    query: queryOn(pool),
    async transaction(work) {
      const client = await pool.connect()
      try {
        await client.query('begin')
        const result = await work(queryOn(client))
        await client.query('commit')
        client.release()
        return result
      } catch (error) {
        // Dropping the connection rolls back, even when the connection is what failed.
        client.release(true)
        throw error
      }
    },
    close: () => pool.end(),
  }
}

/** A PostgreSQL server if there is a URL, and otherwise PGlite, which is PostgreSQL in this process. */
export async function openDatabase(url: string | undefined): Promise<Database> {
  const database = url ? onServer(url) : inProcess()
  for (const statement of SCHEMA) await database.query(statement)
  return database
}
