import { PGlite } from '@electric-sql/pglite'
import pg from 'pg'
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest'
import { openDatabase } from '../../../src/postgres/clients.js'
import { postgresFeed } from '../../../src/postgres/index.js'
import { postgresSource } from '../../../src/postgres/source.js'
import { hasPostgres, type PostgresServer, startPostgres } from '../../support/postgres.js'

export const PRODUCTS = `create table products (id int primary key, name text, price int default 0);
  insert into products (id, name) values (1, 'Kettle'), (2, 'Teapot'), (3, 'Mug')`
export const BY_ID = { table: 'products', column: 'id' }

export const sourceOf = (client) => postgresSource(openDatabase(client))

/** Polls as the cache does. `next` gives a report as sorted lines, such as `products.id=1` or `products reset`. */
export async function follow(client, targets = [BY_ID] as any[]) {
  const source = sourceOf(client)
  const reader = {
    source,
    /** It counts the polls. */
    askedAt: 1,
    report: await source.changesSince(undefined, targets, 1),
    async next(nextTargets = targets) {
      reader.report = await source.changesSince(reader.report.cursor, nextTargets, ++reader.askedAt)
      return linesOf(reader.report)
    },
    /** Polls, and gives how many polls back a change was made that has now been rolled back. */
    async nextRollback() {
      await reader.next()
      const { rolledBackSince } = reader.report
      return rolledBackSince === undefined ? undefined : reader.askedAt - rolledBackSince
    },
    /** The report has a gap for each target, and then the feed works again. */
    async expectReset() {
      expect(await reader.next()).toEqual(targets.map((target) => `${nameOf(target)} reset`).sort())
      expect(await reader.next()).toEqual([])
    },
  }
  return reader
}

const nameOf = ({ table, column }) => (column === undefined ? table : `${table}.${column}`)

export const linesOf = ({ changes, gaps = [] }: any) =>
  [
    ...changes.map((change) => nameOf(change) + (change.value === undefined ? '' : `=${change.value}`)),
    ...gaps.map((gap) => `${nameOf(gap)} ${gap.reason}`),
  ].sort()

export function openPool(url, options = {}) {
  const pool = new pg.Pool({ connectionString: url, ...options }).on('error', () => {})
  onTestFinished(() => pool.end())
  return pool
}

export async function openClient(url) {
  const client = new pg.Client(url).on('error', () => {})
  await client.connect()
  onTestFinished(() => client.end())
  return client
}

/** One server for the file. `create` gives a test a database of its own, whose owner is no superuser. */
export function useServer() {
  let count = 0
  const shared = {
    server: undefined as unknown as PostgresServer,
    async create(schema = PRODUCTS, tables: any = { products: ['id'] }) {
      const name = `test_${++count}`
      const urlFor = (role, port = shared.server.port) => `postgres://${role}@127.0.0.1:${port}/${name}`
      await asAdmin(`create database ${name} owner owner`)
      const pool = openPool(urlFor('owner'))
      await pool.query(schema)
      if (tables) await postgresFeed(pool).install(tables)
      const value = async (sql) => (await pool.query({ text: sql, rowMode: 'array' })).rows[0]?.[0]
      return { name, pool, urlFor, url: urlFor('owner'), value, run: (sql) => pool.query(sql) }
    },
  }
  async function asAdmin(sql) {
    const client = new pg.Client(shared.server.url)
    await client.connect()
    await client.query(sql).finally(() => client.end())
  }
  beforeAll(async () => {
    shared.server = await startPostgres({ settings: ['max_prepared_transactions=2', 'deadlock_timeout=400'] })
    await asAdmin('create role owner login; create role other login')
  })
  afterAll(() => shared.server?.stop())
  return shared
}

/** The same on one PGlite, which is emptied for each test. */
function usePGlite() {
  let lite
  beforeAll(async () => {
    lite = await PGlite.create()
  })
  afterAll(() => lite.close())
  return {
    async create(schema = PRODUCTS, tables: any = { products: ['id'] }) {
      for (const name of ['public', 'stalebound', 'shop', '"a.b"'])
        await lite.exec(`drop schema if exists ${name} cascade`)
      await lite.exec(`create schema public; ${schema}`)
      if (tables) await postgresFeed(lite).install(tables)
      const value = async (sql) => (await lite.query(sql, [], { rowMode: 'array' })).rows[0]?.[0]
      return { pool: lite, run: (sql) => lite.exec(sql), value }
    },
  }
}

export const DATABASES: any[] = [['PGlite', usePGlite]]
if (await hasPostgres('The tests of the feed on a server')) DATABASES.push(['a server', useServer])
