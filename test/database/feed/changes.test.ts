import { describe, expect, test } from 'vitest'
import { postgresFeed } from '../../../src/postgres/index.js'
import { spell } from '../../../src/postgres/spelling.js'
import { BY_ID, DATABASES, follow, linesOf, PRODUCTS } from './support.js'

const PARTITIONED = `create table events (id int, year int) partition by list (year);
  create table events_1 partition of events for values in (1);
  create table events_2 partition of events for values in (2) partition by hash (id);
  create table events_2a partition of events_2 for values with (modulus 1, remainder 0)`
const EVENTS = { table: 'events', column: 'id' }

describe.each(DATABASES)('on %s', (_, use) => {
  const { create } = use()

  test('inserts, updates, changed keys and deletes are each reported once', async () => {
    const { pool, run } = await create()
    const feed = await follow(pool)
    expect(linesOf(feed.report)).toEqual([])
    for (const [sql, ids] of [
      ['insert into products (id) values (4)', [4]],
      ['update products set price = 1 where id < 3', [1, 2]],
      ['update products set id = 9 where id = 1', [1, 9]],
      ['delete from products where id = 2', [2]],
      ['insert into products (id) values (3), (5) on conflict (id) do update set price = 2', [3, 5]],
      ['update products set price = 1 where false', []],
      ['begin; delete from products; rollback', []],
      [
        'begin; savepoint s; delete from products; rollback to s; delete from products where id = 3; commit',
        [3],
      ],
      ['vacuum analyze products', []],
    ] as const) {
      await run(sql)
      expect(await feed.next(), sql).toEqual(ids.map((id) => `products.id=${id}`))
    }
    expect(feed.report.cursor.length).toBeLessThan(40)
  })

  test('a rollback is reported once, if it undoes a change of a followed table', async () => {
    const { pool, run } = await create(`${PRODUCTS}; create table others (id int)`)
    const feed = await follow(pool)
    await feed.next()
    for (const [sql, pollsBack] of [
      ['begin; update products set price = 1; rollback', 1],
      ['begin; insert into others values (1); rollback; update products set price = 2', undefined],
      ['begin; savepoint s; delete from products; rollback to s; update products set price = 3; commit', 1],
      ["do $$ begin delete from products; raise 'No.'; exception when others then end $$", 1],
      ['begin; truncate products; rollback', 1],
      ['begin; alter table products alter price type bigint using 5; rollback', 1],
      ['insert into products values (1)', undefined],
    ] as const) {
      await run(sql).catch((error) => expect(error.message).toMatch('duplicate key'))
      expect([await feed.nextRollback(), await feed.nextRollback()], sql).toEqual([pollsBack, undefined])
    }
  })

  test('a column of a composite key is followed, and NULL is a change with no value', async () => {
    const schema = 'create table lines (order_id int, line int, note text, primary key (order_id, line))'
    const { pool, run } = await create(schema, { lines: ['order_id', 'note'] })
    const feed = await follow(pool, [
      { table: 'lines', column: 'order_id' },
      { table: 'lines', column: 'note' },
    ])
    await run('insert into lines values (7, 1), (7, 2)')
    expect(await feed.next()).toEqual(['lines.note', 'lines.order_id=7'])
    await run("update lines set note = '' where line = 1")
    expect(await feed.next()).toEqual(['lines.note=', 'lines.order_id=7'])
  })

  test('a whole table is followed by any trigger, and does not disturb those that follow its rows', async () => {
    const { pool, run } = await create(`${PRODUCTS}; create table settings (data json)`, {
      products: ['id'],
      settings: [],
    })
    const feed = await follow(pool)
    const all = [{ table: 'products' }, BY_ID, { table: 'settings' }]
    await run('delete from products where id = 1')
    expect(await feed.next(all)).toEqual(['products.id=1', 'settings reset'])
    await run(`delete from products where id = 2; insert into settings values ('"\\u0000"')`)
    expect(await feed.next(all)).toEqual(['products.id=2', 'settings'])
    await run('delete from products')
    expect(await feed.next([{ table: 'products' }])).toEqual(['products'])
    expect(await feed.next([{ table: 'products' }])).toEqual([])
  })

  test('a transaction of over 1,000 rows, or a huge value, logs the whole table in one row', async () => {
    const { pool, run, value } = await create(`${PRODUCTS}; create table pages (url text)`, {
      products: ['id'],
      pages: ['url'],
    })
    const feed = await follow(pool, [BY_ID, { table: 'pages', column: 'url' }])
    await run("insert into products (id) select generate_series(10, 20000); insert into pages values ('/')")
    expect(await value('select count(*)::int from stalebound.changes')).toBe(2)
    expect(await feed.next()).toEqual(['pages.url=/', 'products'])
    await run('update products set price = 1 where id between 1001 and 2000')
    expect(await feed.next()).toHaveLength(1000)
    await run(
      'do $$ begin for i in 1..1500 loop update products set price = 2 where id = i; end loop; end $$',
    )
    expect(await feed.next()).toEqual(['products'])
    await run(
      'begin; savepoint s; delete from products; rollback to s; delete from products where id = 1; commit',
    )
    expect(await feed.next()).toEqual(['products.id=1'])
    await run("insert into pages values (repeat('x', 100000))")
    expect(await feed.next()).toEqual(['pages'])
  })

  test.each([
    'truncate products',
    'alter table products alter price type bigint using 5',
    'alter table products add stock int default 5',
    'alter table products disable trigger user; delete from products; TRIGGERS_ON',
    'alter table products rename to away; alter table away rename to products',
    'truncate stalebound.changes',
    'alter schema stalebound rename to away; delete from products; alter schema away rename to stalebound',
  ])('a change that no trigger sees is a reset: %s', async (sql) => {
    const { pool, run, value } = await create()
    const feed = await follow(pool)
    const trigger = await value('select name from stalebound.triggers')
    await run(sql.replace('TRIGGERS_ON', `alter table products enable always trigger ${trigger}`))
    await feed.expectReset()
  })

  test.each([
    ['alter table products disable trigger user', /products has no trigger for id/],
    ['alter table products enable trigger user', /always enabled/],
    [`drop table products; ${PRODUCTS}`, /no trigger/],
    ['drop schema stalebound cascade', /schema stalebound is missing/],
    ['drop table stalebound.changes cascade', /missing or incomplete/],
    ['drop sequence stalebound.numbers cascade', /missing or incomplete/],
  ])('a table is uncovered until install mends it, and writes go on: %s', async (sql, message) => {
    const { pool, run } = await create()
    const feed = await follow(pool)
    await run(`delete from products where id = 3; ${sql}`)
    for (const id of [1, 2]) {
      await run(`update products set price = 1 where id = ${id}`)
      expect(await feed.next()).toEqual(['products.id uncovered'])
      expect(feed.report.gaps![0].message).toMatch(message)
    }
    await postgresFeed(pool).install({ products: ['id'] })
    await feed.expectReset()
    await run('delete from products where id = 1')
    expect(await feed.next()).toEqual(['products.id=1'])
  })

  test('the followed column can be renamed, retyped and dropped', async () => {
    const { pool, run } = await create(PRODUCTS, { products: ['name'] })
    const feed = await follow(pool, [{ table: 'products', column: 'name' }, { table: 'products' }])
    for (const change of ['alter name type varchar(9)', 'rename name to title', 'drop title']) {
      await run(`update products set price = 1; alter table products ${change}`)
      expect(await feed.next()).toContain('products reset')
      await run('update products set price = 2')
      expect((await feed.next()).filter((line) => !line.endsWith('uncovered'))).not.toEqual([])
    }
    expect(await feed.next()).toEqual(['products.name uncovered'])
  })

  test('targets come and go, and fail, without disturbing the others', async () => {
    const { pool, run } = await create(`${PRODUCTS}; create table orders (id int)`)
    const feed = await follow(pool)
    const orders = { table: 'orders', column: 'id' }
    await run('delete from products where id = 1')
    expect(await feed.next([orders, { table: 'a.b.c\0' }, BY_ID])).toEqual([
      'a.b.c\0 uncovered',
      'orders.id uncovered',
      'products.id=1',
    ])
    await postgresFeed(pool).install({ orders: ['id'] })
    expect(await feed.next([BY_ID, orders])).toEqual(['orders.id reset'])
    await run('truncate orders; delete from products where id = 2')
    expect(await feed.next([BY_ID, orders])).toEqual(['orders.id reset', 'products.id=2'])
    expect(await feed.next([orders])).toEqual([])
    expect(await feed.next([BY_ID, orders])).toEqual(['products.id reset'])
  })

  test('a cursor can be used twice, and one that is garbage or from the future is a reset', async () => {
    const { pool, run } = await create()
    const { source, report } = await follow(pool)
    const poll = async (cursor) => linesOf(await source.changesSince(cursor, [BY_ID], 2))
    await run('delete from products where id = 1')
    expect([await poll(report.cursor), await poll(report.cursor)]).toEqual([
      ['products.id=1'],
      ['products.id=1'],
    ])
    const [, , seal, trail] = report.cursor.split(':')
    for (const cursor of [
      '',
      "'; --",
      ...['0', '5,9', '9,1,2', '1z141z4', 'zzzzzzzzzz', '3'].map((ids) => `1:${ids}:${seal}:${trail}`),
      `1:zzzzzzzzzz:${seal}:1,zzzzzzzzzz,zzzzzzzzzz,0,0,0,1,1`,
    ]) {
      expect(await poll(cursor), cursor).toEqual(['products.id reset'])
    }
  })

  test('partitions are covered, new ones too, whichever table a statement names', async () => {
    const { pool, run } = await create(PARTITIONED, { events: ['id'] })
    const feed = await follow(pool, [EVENTS])
    await run('insert into events values (1, 1); insert into events_2a values (2, 2)')
    expect(await feed.next()).toEqual(['events.id=1', 'events.id=2'])
    await run('update events set year = 2 where id = 1')
    expect(await feed.next()).toEqual(['events.id=1'])
    for (const sql of [
      'create table events_3 partition of events for values in (3)',
      'truncate events_2a',
      'alter table events detach partition events_1',
      'alter table events attach partition events_1 for values in (1)',
      'drop table events_2',
    ]) {
      await run(sql)
      await feed.expectReset()
    }
    await run('insert into events_3 values (3, 3); insert into events_1 values (4, 1)')
    expect(await feed.next()).toEqual(['events.id=3', 'events.id=4'])
    await run('alter table events_3 disable trigger user')
    expect(await feed.next()).toEqual(['events.id uncovered'])
  })

  test('a lone partition, and a table that others inherit from, can be followed', async () => {
    const schema = `${PARTITIONED}; ${PRODUCTS}; create table gifts () inherits (products)`
    const { pool, run } = await create(schema, { events_1: ['id'], events: ['id'], products: ['id'] })
    const feed = await follow(pool, [{ table: 'events_1', column: 'id' }, BY_ID])
    await run('insert into events values (1, 1); insert into gifts (id) values (8)')
    expect(await feed.next()).toEqual(['events_1.id=1', 'products.id=8'])
    await run('create table toys () inherits (products)')
    expect(await feed.next()).toEqual(['products.id uncovered'])
  })

  test('names are text, and keep their case and schema', async () => {
    const odd = `x"; drop table products; --$stalebound$ $body$ %s \\ '\né`
    const quoted = `"${odd.replaceAll('"', '""')}"`
    const { pool, run } = await create(
      `${PRODUCTS}; create schema shop; create schema "a.b"; create table shop.products (id int);
      create table "Order" ("customerId" int); create table "a.b"."c.d" ("e.f" int); create table ${quoted} (${quoted} int)`,
      {
        products: ['id'],
        'shop.products': ['id'],
        Order: ['customerId'],
        '"a.b"."c.d"': ['e.f'],
        [odd]: [odd],
      },
    )
    const feed = await follow(pool, [
      BY_ID,
      { table: 'shop.products', column: 'id' },
      { table: 'public."Order"', column: '"customerId"' },
      { table: '"a.b"."c.d"', column: 'e.f' },
      { table: odd, column: odd },
    ])
    await run(`insert into shop.products values (1); insert into "Order" values (2);
      insert into "a.b"."c.d" values (3); insert into ${quoted} values (4)`)
    expect(await feed.next()).toEqual([
      '"a.b"."c.d".e.f=3',
      'public."Order"."customerId"=2',
      'shop.products.id=1',
      `${odd}.${odd}=4`,
    ])
  })

  test('every spelling that the database takes for a value finds that value', async () => {
    const id = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'
    const spellings = {
      int8: [
        '42',
        '042',
        ' +42\n',
        '-0',
        '0x2A',
        '0o52',
        '0b10_1010',
        '4_2',
        '-9223372036854775808',
        `${'0'.repeat(30)}42`,
      ],
      positive: ['007'],
      uuid: [
        id,
        id.toUpperCase(),
        `{${id}}`,
        id.replaceAll('-', ''),
        `${'0'.repeat(30)}42`,
        `0B${'0'.repeat(29)}1`,
      ],
      bool: ['true', 'T', ' yes', '1', 'on', 'false', '0', 'of', 'N'],
      text: ['042', 'Yes', id.toUpperCase(), ' a ', 'é😀\\', 'half \ud83d', 't'],
      mood: ['Glad'],
    }
    const types = Object.keys(spellings)
    const { pool, run } = await create(
      `create domain positive as int check (value > 0); create type mood as enum ('Glad');
      create table things (${types.map((type) => `${type} ${type}`)})`,
      { things: types },
    )
    const feed = await follow(
      pool,
      types.map((column) => ({ table: 'things', column })),
    )
    for (const [column, keys] of Object.entries(spellings)) {
      for (const key of keys) {
        const isTaken = await run(`insert into things (${column}) values ('${key}')`).catch(() => false)
        // Older servers know only decimal integers.
        if (!isTaken && /^0[xob]|_/.test(key)) continue
        await feed.next()
        const value = feed.report.changes.find((change) => change.column === column)!.value!
        expect(spell(key), `${column} ${key}`).toBe(spell(value))
      }
    }
    expect(['42', '-7', id, 'kettle', '4.5'].filter((key) => spell(key) !== key)).toEqual([])
    await run("alter type mood rename value 'Glad' to 'Sad'")
    await feed.expectReset()
  })

  test.each([
    ['things', 'amount', /amount is of type numeric, whose equal values can be spelled differently/],
    ['things', 'day', /of type date/],
    ['things', 'code', /of type character\(3\)/],
    ['things', 'ids', /of type integer\[\]/],
    ['things', 'email', /nondeterministic collation/],
    ['things', 'ctid', /has no column ctid/],
    ['Things', 'id', /no table "Things"\. Names are case-sensitive/],
    ['cheap', 'id', /cheap is not an ordinary table/],
  ])('%s.%s is refused by install, and is a gap', async (table, column, message) => {
    const { pool, value } = await create(`${PRODUCTS}; create view cheap as select * from products;
      create collation loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
      create table things (id int, amount numeric, day date, code char(3), ids int[], email text collate loose)`)
    await expect(postgresFeed(pool).install({ products: ['name'], [table]: [column] })).rejects.toMatchObject(
      {
        name: 'OptionError',
        message: expect.stringMatching(message),
      },
    )
    expect(await value('select count(*)::int from stalebound.triggers')).toBe(1)
    const { report } = await follow(pool, [{ table, column }])
    expect(report.gaps).toEqual([
      { table, column, reason: 'uncovered', message: expect.stringMatching(message) },
    ])
  })

  test('a poll installs nothing', async () => {
    const { pool, value } = await create(PRODUCTS, null)
    expect(await (await follow(pool)).next()).toEqual(['products.id uncovered'])
    expect(await value("select to_regnamespace('stalebound')")).toBeNull()
  })

  test('many changes are reported as whole tables, and the change table stays bounded, polled or not', async () => {
    const { pool, run, value } = await create(`${PRODUCTS}; create table busy (id int)`, {
      products: ['id'],
      busy: ['id'],
    })
    const targets = [BY_ID, { table: 'busy', column: 'id' }]
    const [feed, idle] = [await follow(pool, targets), await follow(pool, targets)]
    const write = async (thousands) => {
      for (let i = 0; i < thousands; i++) await run('insert into busy select generate_series(1, 1000)')
    }
    const size = () => value('select count(*)::int from stalebound.changes')

    await write(21)
    await run('delete from products where id = 1')
    expect(await feed.next()).toEqual(['busy', 'products.id=1'])
    await write(11)
    expect(await feed.next()).toHaveLength(1000)
    expect(await size()).toBe(11_000)
    await idle.expectReset()

    await write(52)
    expect(await size()).toBe(61_000)
    await run('delete from products where id = 2')
    await feed.expectReset()
    expect(await size()).toBe(0)
    await run('delete from products where id = 3')
    expect(await feed.next()).toEqual(['products.id=3'])

    for (let i = 0; i < 2; i++) {
      await run("update stalebound.state set pruned_at = now() - interval '11 minutes'")
      expect(await feed.next()).toEqual([])
    }
    expect(await size()).toBe(0)
  })
})

test('wrong arguments are refused, and a URL is not shown', async () => {
  expect(() => postgresFeed('postgres://me:secret@host/db' as any)).toThrow(
    /expected a Pool .* got a string\./,
  )
  const client = { connect() {}, query() {}, totalCount: 0 }
  expect(() => postgresFeed(client, { evry: '1s' } as any)).toThrow('Did you mean "every"?')
  for (const tables of [undefined, {}, ['products'], { products: 'id' }, { products: [''] }]) {
    await expect(postgresFeed(client).install(tables as any)).rejects.toMatchObject({ name: 'OptionError' })
  }
})
