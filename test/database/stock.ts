// A small application on PostgreSQL, which the tests run both in their own process and in one that they kill.
import { AsyncLocalStorage } from 'node:async_hooks'
import { eq, sql } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/node-postgres'
import { integer, pgTable } from 'drizzle-orm/pg-core'
import type pg from 'pg'

/** A negative count is refused only at the commit, since no row of `counts` matches it. */
export const SCHEMA = `
  create table counts as select generate_series(0, 9) as count;
  alter table counts add primary key (count);
  create table stock (id serial primary key, count integer not null references counts deferrable initially deferred)`

const stock = pgTable('stock', { id: integer().primaryKey(), count: integer().notNull() })

/** Drizzle hands each transaction's connection to its callback, and loaders use the pool. */
function explicit(pool: pg.Pool) {
  const db = drizzle(pool)
  const within = (tx) => ({
    update: (id, count) => tx.update(stock).set({ count }).where(eq(stock.id, id)),
    nested: (work) => tx.transaction((inner) => work(within(inner))),
  })
  return {
    count: async (id) => (await db.select().from(stock).where(sql`id = ${id}`))[0]!.count,
    transaction: (work) => db.transaction((tx) => work(within(tx))),
  }
}

/** Every query, a loader's too, uses the connection of the transaction that it is called in. */
function ambient(pool: pg.Pool) {
  const current = new AsyncLocalStorage<pg.PoolClient>()
  const query = (text, values?) => (current.getStore() ?? pool).query(text, values)
  async function between(begin, commit, rollback, work) {
    await query(begin)
    const result = await work(tx).catch(async (error) => {
      await query(rollback)
      throw error
    })
    await query(commit)
    return result
  }
  const tx = {
    update: (id, count) => query('update stock set count = $2 where id = $1', [id, count]),
    nested: (work) => between('savepoint s', 'release s', 'rollback to s', work),
  }
  return {
    count: async (id) => (await query('select count from stock where id = $1', [id])).rows[0].count,
    async transaction(work) {
      const client = await pool.connect()
      return current.run(client, between, 'begin', 'commit', 'rollback', work).finally(() => client.release())
    },
  }
}

export const styles = { explicit, ambient }

/** The three ways to tell the cache of a change. */
export type Target = 'bounded key' | 'strong key' | 'tag'

export function declareStock(cache, db, target: Target) {
  const resource = cache.resource('stock', {
    maxStaleness: '1h',
    consistency: target === 'strong key' ? 'strong' : 'bounded',
    tags: (id) => [`item-${id}`],
    load: db.count,
  })
  return {
    resource,
    change: (tx, id, count) =>
      target === 'tag'
        ? tx.update(id, count).then(() => cache.invalidateTag(`item-${id}`))
        : resource.write(id, () => tx.update(id, count)),
  }
}
