import { PGlite } from '@electric-sql/pglite'
import { drizzle as drizzleOnServer } from 'drizzle-orm/node-postgres'
import type { PgDatabase, PgQueryResultHKT } from 'drizzle-orm/pg-core'
import { drizzle as drizzleInProcess } from 'drizzle-orm/pglite'
import pg from 'pg'
import { type PostgresFeed, postgresFeed } from 'stalebound/postgres'

export interface Database {
  db: PgDatabase<PgQueryResultHKT>
  feed: PostgresFeed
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

function inProcess() {
  const db = drizzleInProcess(new PGlite())
  return { db, end: () => db.$client.close() }
}

function onServer(connectionString: string) {
  const pool = new pg.Pool({ connectionString })
  pool.on('error', (error) => console.error(`An idle PostgreSQL connection failed: ${error.message}`))
  return { db: drizzleOnServer(pool), end: () => pool.end() }
}

/** A PostgreSQL server if there is a URL, and otherwise PGlite, which is PostgreSQL in this process. */
export async function openDatabase(url: string | undefined): Promise<Database> {
  const { db, end } = url ? onServer(url) : inProcess()
  for (const statement of SCHEMA) await db.execute(statement)
  const feed = postgresFeed(db.$client)
  await feed.install({ products: ['id'], stock: ['product_id'] })
  return { db, feed, close: () => feed.close().then(end) }
}
