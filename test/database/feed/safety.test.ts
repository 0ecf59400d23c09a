import { describe, expect, onTestFinished, test } from 'vitest'
import { postgresFeed } from '../../../src/postgres/index.js'
import { migrationDown, migrationUp } from '../../../src/postgres/sql/migration.js'
import { hasPostgres } from '../../support/postgres.js'
import { until } from '../../support/server-node.js'
import { BY_ID, follow, linesOf, openClient, openPool, PRODUCTS, sourceOf, useServer } from './support.js'

const ORDERS = { table: 'orders', column: 'id' }
const TWO_TABLES = `${PRODUCTS}; create table orders (id int)`

describe.runIf(await hasPostgres("The tests of the feed's safety"))('the feed', () => {
  const shared = useServer()
  const { create } = shared

  test('reports a commit that comes late, across prunings, and none before it is visible', async () => {
    const { pool, url, run } = await create()
    const feed = await follow(pool)
    const slow = await openClient(url)
    await slow.query('begin; savepoint s; delete from products where id = 1; release s')
    for (let i = 0; i < 3; i++) {
      await run(
        "update products set price = 1 where id = 2; update stalebound.state set pruned_at = '2000-01-01'",
      )
      expect(await feed.next()).toEqual(['products.id=2'])
    }
    await slow.query("prepare transaction 'slow'")
    expect(await feed.next()).toEqual([])
    await run("commit prepared 'slow'")
    expect(await feed.next()).toEqual(['products.id=1'])
    expect(await feed.next()).toEqual([])
  })

  test('dates each rollback from its own start, and reports none for a transaction that stays open', async () => {
    const { pool, url, run, value } = await create(TWO_TABLES)
    const slow = await openClient(url)
    const pid = (await slow.query('select pg_backend_pid() as pid')).rows[0].pid
    await follow(pool)
    await slow.query('begin; savepoint early; delete from products where id = 1')
    const feed = await follow(pool)
    const after = async (client, sql) => (await client.query(sql)) && feed.nextRollback()
    expect(await feed.nextRollback()).toBeUndefined()
    expect(await after(pool, 'begin; delete from products where id = 2; rollback')).toBe(1)
    expect(await after(slow, 'rollback to early')).toBe(feed.askedAt)
    expect(await after(slow, 'savepoint s; insert into orders values (1)')).toBeUndefined()
    expect(await after(slow, 'delete from products where id = 1')).toBeUndefined()
    expect(await after(slow, 'rollback to s')).toBe(3)
    // Past 1,000 rows, the trigger is not called at all.
    expect(await after(slow, 'insert into products select generate_series(10, 2000)')).toBeUndefined()
    expect(await after(slow, 'savepoint t; delete from products; rollback to t')).toBe(1)
    await run(`select pg_terminate_backend(${pid})`)
    await until('it has ended', () => value(`select count(*) = 0 from pg_stat_activity where pid = ${pid}`))
    expect(await feed.nextRollback()).toBe(feed.askedAt)
    expect(await feed.nextRollback()).toBeUndefined()
  })

  test.each([300, 10_100])('suspects a rollback for as long as %i savepoints are open', async (count) => {
    const { pool, url } = await create(TWO_TABLES)
    const feed = await follow(pool)
    await feed.next()
    const slow = await openClient(url)
    await slow.query(`begin; delete from products;
      do $$ begin for i in 1..${count} loop begin insert into orders values (i); exception when others then end; end loop; end $$`)
    expect([await feed.nextRollback(), await feed.nextRollback()]).toEqual([1, 2])
    expect(feed.report.cursor.length).toBeLessThan(1500)
    await slow.query('commit')
    expect([await feed.nextRollback(), await feed.nextRollback()]).toEqual([3, undefined])
  })

  test('resets when a transaction commits that had found the change table full', async () => {
    const { pool, url, run } = await create()
    const feed = await follow(pool)
    await run("select setval('stalebound.numbers', 60000)")
    const slow = await openClient(url)
    await slow.query('begin; delete from products where id = 1')
    await feed.expectReset()
    await slow.query('commit')
    await feed.expectReset()
  })

  test('sees the writes of other roles, in replica mode, and under a hostile search path', async () => {
    const { pool, urlFor } = await create()
    const admin = await openClient(urlFor('postgres'))
    await admin.query(`grant insert on products to other; create schema trap authorization other;
      create function trap.concat(int) returns text language sql as 'select (1 / 0)::text';
      create function trap.nextval(text) returns bigint language sql as 'select 1 / 0'`)
    const feed = await follow(pool)
    await admin.query('set session_replication_role = replica; insert into products values (4)')
    await admin.query(
      'set role other; set search_path = trap, pg_catalog; insert into public.products values (5)',
    )
    expect(await feed.next()).toEqual(['products.id=4', 'products.id=5'])
  })

  test('works where set_config has been revoked', async () => {
    const { pool, urlFor, run } = await create(PRODUCTS, null)
    const admin = await openClient(urlFor('postgres'))
    await admin.query(`revoke execute on function set_config from public; grant execute on function set_config to owner;
      grant insert on products to other`)
    await postgresFeed(pool).install({ products: ['id'] })
    const feed = await follow(pool)
    await admin.query('set role other; insert into products values (4)')
    await run('insert into products values (5)')
    expect(await feed.next()).toEqual(['products.id=4', 'products.id=5'])
  })

  test.each(['read committed', 'repeatable read', 'serializable'])(
    'makes no writer under %s wait or fail, while polls prune',
    async (level) => {
      const { url, run } = await create()
      const options = `-c default_transaction_isolation=${level.replace(' ', '\\ ')} -c lock_timeout=1`
      const feed = await follow(openPool(url, { options }))
      const writers = await Promise.all([0, 1, 2].map(() => openClient({ connectionString: url, options })))
      const seen: string[] = []
      for (const writer of writers) await writer.query('begin; select 1')
      for (let id = 10; id < 22; id++) {
        await writers[id % 3].query(`insert into products values (${id})`)
        await run(
          "update products set price = 1 where id = 1; update stalebound.state set pruned_at = '2000-01-01'",
        )
        seen.push(...(await feed.next()))
      }
      expect((await run("select from pg_locks where mode = 'SIReadLock'")).rowCount).toBe(0)
      for (const writer of writers) await writer.query('commit')
      expect(new Set(seen)).toEqual(new Set(['products.id=1']))
      expect(await feed.next()).toHaveLength(12)
    },
  )

  test('shows a role only the values that it could read anyway', async () => {
    const { urlFor, run } = await create(
      `alter default privileges grant all on tables to other; alter default privileges grant all on sequences to other;
      alter default privileges revoke execute on functions from public;
      ${TWO_TABLES}; create schema hidden; create table hidden.users (id int); create table notes (id int);
      revoke all on orders from other; alter table notes enable row level security`,
      { products: ['id'], orders: ['id'], 'hidden.users': ['id'], notes: ['id'] },
    )
    const other = openPool(urlFor('other'))
    const denied = ['orders', 'hidden.users', 'notes']
    const feed = await follow(other, [
      BY_ID,
      { table: 'public.notes' },
      ...denied.map((table) => ({ table, column: 'id' })),
    ])
    await run(['products', ...denied].map((table, i) => `insert into ${table} values (${70 + i})`).join(';'))
    expect(await feed.next()).toEqual([
      'hidden.users.id uncovered',
      'notes.id uncovered',
      'orders.id uncovered',
      'products.id=70',
      'public.notes',
    ])
    expect(feed.report.gaps![0].message).toMatch('The role other may not read orders.id')
    const { rows } = await other.query(
      'select new_value from stalebound.readable_changes where new_value is not null',
    )
    expect(rows).toEqual([{ new_value: '70' }])
    for (const sql of [
      'select * from stalebound.changes',
      'delete from stalebound.changes',
      'delete from stalebound.status',
      "select setval('stalebound.numbers', 1)",
    ]) {
      await expect(other.query(sql), sql).rejects.toThrow('permission denied')
    }
    await expect(postgresFeed(other).install({ orders: ['id'] })).resolves.toBeUndefined()
    await expect(postgresFeed(other).install({ products: ['name'] })).rejects.toThrow(
      'a role that owns the tables',
    )

    await run('grant select on stalebound.changes to other')
    await feed.expectReset()
    await run('delete from notes')
    expect(await feed.next()).toEqual(['notes.id=73', 'public.notes'])
  })

  test('names each database and search path apart, and the same for all connections', async () => {
    const [one, two] = [await create(`${PRODUCTS}; create schema tenant`), await create()]
    const first = await follow(one.pool)
    const poll = async (client) => await sourceOf(client).changesSince(first.report.cursor, [BY_ID], 2)
    const elsewhere = await poll(openPool(one.url, { options: '-c timezone=Asia/Tokyo -c datestyle=german' }))
    expect([elsewhere.source, linesOf(elsewhere)]).toEqual([first.report.source, []])
    for (const pool of [two.pool, openPool(one.url, { options: '-c search_path=tenant,public' })]) {
      const report = await poll(pool)
      expect(report.source).not.toBe(first.report.source)
      expect(linesOf(report)).toEqual(['products.id reset'])
    }
  })

  test('resets when a crash loses commits, though the server has not restarted', async () => {
    const { pool, url, run, value } = await create()
    const feed = await follow(pool)
    const { source } = feed.report
    const victim = await openClient(url)
    const { rows } = await victim.query('select pg_backend_pid() as pid')
    const epoch = await value('select epoch from stalebound.state')
    process.kill(rows[0].pid, 'SIGKILL')
    await until(
      'the server has recovered',
      async () => (await value('select epoch from stalebound.state')) !== epoch,
    )
    await feed.expectReset()
    expect(feed.report.source).toBe(source)
    await run('delete from products where id = 1')
    expect(await feed.next()).toEqual(['products.id=1'])
  })

  test('resets when the server is replaced by an older copy, and refuses a standby', async () => {
    const { pool, name, run } = await create()
    await follow(pool)
    await shared.server.backUp()
    const feed = await follow(pool)
    const { source } = feed.report
    await run('delete from products')
    await feed.next()
    await shared.server.restore()
    await feed.expectReset()
    expect(feed.report.source).not.toBe(source)

    const standby = await shared.server.startStandby()
    onTestFinished(standby.stop)
    const replica = openPool(standby.url.replace(/postgres$/, name))
    let target = pool
    const moved = await follow({ totalCount: 0, connect: () => target.connect() })
    target = replica
    expect(await moved.next()).toEqual(['products.id uncovered'])
    expect(moved.report.gaps![0].message).toMatch('standby')
  })

  describe('has a migration that', () => {
    const OBJECTS = `select array(select tgrelid::regclass::text from pg_trigger order by 1)
      || array(select nspname::text from pg_namespace where nspname = 'stalebound')`

    test('runs twice, in a transaction, from many processes at once, and leaves the settings as they were', async () => {
      const { pool, url, value } = await create(TWO_TABLES, null)
      await Promise.all([1, 2, 3].map(() => postgresFeed(pool).install({ products: ['id'] })))
      const feed = await follow(pool)
      const client = await openClient(url)
      await client.query("begin; set local lock_timeout = '7s'")
      for (let i = 0; i < 2; i++) await client.query(migrationUp([BY_ID, ORDERS]))
      const { rows } = await client.query(
        "select current_setting('lock_timeout') as timeout from products limit 1",
      )
      expect(rows).toEqual([{ timeout: '7s' }])
      await client.query('commit')
      expect(await value(OBJECTS)).toEqual(['orders', 'products', 'stalebound'])
      expect(await feed.next()).toEqual([])
    })

    test('goes down table by table, twice, and drops nothing else', async () => {
      const { run, value } = await create(
        `${PRODUCTS}; create table orders (id int) partition by hash (id);
        create table orders_0 partition of orders for values with (modulus 1, remainder 0)`,
        { products: ['id'], orders: ['id'] },
      )
      for (let i = 0; i < 2; i++) await run(migrationDown([ORDERS]))
      expect(await value(OBJECTS)).toEqual(['products', 'stalebound'])
      for (let i = 0; i < 2; i++) await run(migrationDown([BY_ID]))
      expect(await value(OBJECTS)).toEqual([])
      await run(
        `${migrationUp([BY_ID, ORDERS])} create table stalebound.mine (); ${migrationDown([])} ${migrationDown([])}`,
      )
      expect(await value(OBJECTS)).toEqual(['stalebound'])
      expect(
        await value(
          "select array(select relname::text from pg_class where relnamespace = 'stalebound'::regnamespace)",
        ),
      ).toEqual(['mine'])
    })

    test.each([
      ['up', null, migrationUp, ['orders', 'products', 'stalebound']],
      ['down', { products: ['id'], orders: ['id'] }, migrationDown, []],
    ])(
      'goes %s without deadlocking a writer that takes the tables in another order',
      async (_, tables, migration, objects) => {
        for (const [first, second] of [
          ['orders', 'products'],
          ['products', 'orders'],
        ]) {
          const { url, run, value } = await create(TWO_TABLES, tables)
          const writer = await openClient(url)
          await writer.query(`begin; insert into ${first} values (7)`)
          const migrated = run(migration([BY_ID, ORDERS]))
          await until('the migration waits', () => value('select true from pg_locks where not granted'))
          await writer.query(`insert into ${second} values (7); commit`)
          await migrated
          expect(await value(OBJECTS)).toEqual(objects)
        }
      },
    )

    test('waits for no writer when it has nothing to do, as a poll waits for no lock', async () => {
      const { pool, url } = await create()
      const feed = await follow(pool)
      const writer = await openClient(url)
      await writer.query('begin; delete from products; lock table products')
      await postgresFeed(pool).install({ products: ['id'] })
      expect(await feed.next()).toEqual([])
    })

    test('refuses a format that it does not know', async () => {
      const { pool, run, value } = await create()
      const feed = await follow(pool)
      const poll = await value("select pg_get_functiondef('stalebound.poll'::regproc)")
      await run(`${poll.replace("'format', 1", "'format', 2")};
        create or replace function stalebound.format() returns int language sql as 'select 2'`)
      expect(await feed.next()).toEqual(['products.id uncovered'])
      await expect(postgresFeed(pool).install({ products: ['id'] })).rejects.toThrow('has format 2')
      await expect(run(migrationDown([]))).rejects.toThrow('has format 2')
    })
  })
})
