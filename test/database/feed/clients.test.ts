import { setImmediate, setTimeout as sleep } from 'node:timers/promises'
import { PGlite } from '@electric-sql/pglite'
import postgres3 from 'postgres'
import { describe, expect, onTestFinished, test } from 'vitest'
import postgres4 from '../../../node_modules/postgres/src/index.js'
import { openDatabase } from '../../../src/postgres/clients.js'
import { postgresFeed } from '../../../src/postgres/index.js'
import { stalebound } from '../../support/cli.js'
import { hasPgBouncer, hasPostgres, startPgBouncer } from '../../support/postgres.js'
import { startRelay } from '../../support/relay.js'
import { until } from '../../support/server-node.js'
import { BY_ID, follow, linesOf, openClient, openPool, PRODUCTS, useServer } from './support.js'

const [hasServer, hasPooler] = await Promise.all([
  hasPostgres("The tests of the feed's clients"),
  hasPgBouncer('The tests through PgBouncer'),
])

function openSql(postgres, url, max) {
  const sql = postgres(url, { max, transform: postgres.camel, onnotice: () => expect.unreachable() })
  onTestFinished(() => sql.end({ timeout: 0 }))
  return sql
}

const CLIENTS = {
  'a pg Pool': (url) => openPool(url),
  'a pg Client': (url) => openClient(url),
  'a pipelined pg Client': (url) => openClient({ connectionString: url, pipeline: true }),
  'postgres.js 3': (url) => openSql(postgres3, url, 3),
  'postgres.js 4': (url) => openSql(postgres4, url, 3),
  'postgres.js 3 with one connection': (url) => openSql(postgres3, url, 1),
  'postgres.js 4 with one connection': (url) => openSql(postgres4, url, 1),
}

/** The user's transaction is on the feed's only connection, and begins in the same tick as a poll. */
async function expectToStayOutOfTransactions(client, run) {
  const feed = await follow(client)
  for (const [end, expected] of [
    ['rollback', []],
    ['commit', ['products.id=1', 'products.id=2']],
  ] as const) {
    const begun = Promise.resolve(run('start transaction'))
    const racing = feed.source.changesSince(feed.report.cursor, [BY_ID], feed.askedAt)
    await begun
    let isPolled = false
    const polled = feed.next().finally(() => {
      isPolled = true
    })
    for (const sql of [
      'set transaction isolation level serializable',
      'delete from products where id = 1',
      'delete from products where id = 2',
    ]) {
      await sleep(20)
      await run(sql)
    }
    expect(isPolled).toBe(false)
    await run(end)
    expect(await polled).toEqual(expected)
    expect([[], expected]).toContainEqual(linesOf(await racing))
  }
}

test('PGlite is polled only between transactions, and two of them are two sources', async () => {
  const lite = await PGlite.create()
  onTestFinished(() => lite.close())
  await lite.exec(PRODUCTS)
  await postgresFeed(lite).install({ products: ['id'] })
  await expectToStayOutOfTransactions(lite, (sql) => lite.exec(sql))

  const feed = await follow(lite)
  let polled
  await lite.transaction(async (transaction) => {
    polled = feed.next()
    await sleep(20)
    await transaction.exec('delete from products')
  })
  expect(await polled).toEqual(['products.id=3'])

  const clone = await lite.clone()
  const copy = await follow(clone)
  expect(copy.report.source).not.toBe(feed.report.source)
  expect((await follow(lite)).report.source).toBe(feed.report.source)
  await clone.close()
  await expect(copy.next()).rejects.toThrow('PGlite is closed')
})

describe.runIf(hasServer)('on a server', () => {
  const shared = useServer()
  const { create } = shared

  test.each(Object.keys(CLIENTS))('%s installs and polls, and through PgBouncer too', async (name) => {
    const bouncer = hasPooler ? await startPgBouncer(shared.server.port) : undefined
    if (bouncer) onTestFinished(bouncer.stop)
    for (const port of [shared.server.port, bouncer?.port]) {
      const { urlFor, run } = await create(PRODUCTS, null)
      const url = urlFor('postgres', port)
      const others = openPool(url)
      await Promise.all([1, 2, 3].map(() => others.query('select pg_sleep(0.02)')))
      const client = await CLIENTS[name](url)
      await expect(postgresFeed(client).install({ nothing: [] })).rejects.toMatchObject({
        name: 'OptionError',
      })
      await postgresFeed(client).install({ products: ['id'] })
      const feed = await follow(client)
      for (const id of [1, 2, 3]) {
        await run(`delete from products where id = ${id}`)
        expect(await feed.next()).toEqual([`products.id=${id}`])
        expect((await others.query('show statement_timeout')).rows).toEqual([{ statement_timeout: '0' }])
      }
      await run('drop schema stalebound cascade').catch(() => others.query('drop schema stalebound cascade'))
      expect(await feed.next()).toEqual(['products.id uncovered'])
    }
  })

  test.each(Object.keys(CLIENTS).filter((name) => /Client|one/.test(name)))(
    '%s is polled only between transactions',
    async (name) => {
      const client = await CLIENTS[name]((await create()).url)
      await expectToStayOutOfTransactions(
        client,
        (sql) => client.query?.(sql) ?? client.unsafe(sql).execute(),
      )
    },
  )

  test.each([3, 4])(
    'postgres.js %i with one connection is not harmed by a poll that a BEGIN overtakes',
    async (version) => {
      const { url, value } = await create()
      const sql = openSql(version === 3 ? postgres3 : postgres4, url, 1)
      const feed = await follow(sql)
      const polled = feed.next()
      await setImmediate()
      await sql`begin isolation level serializable`
      await sleep(30)
      const [{ level }] =
        await sql`delete from products where id = 1 returning current_setting('transaction_isolation') as level`
      await sql`commit`
      expect([level, await value('select count(*)::int from products')]).toEqual(['serializable', 2])
      expect([...(await polled), ...(await feed.next())]).toEqual(['products.id=1'])
    },
  )

  test('a lone client that runs one query after another is still polled', async () => {
    const client = await openClient((await create()).url)
    let isPolled = false
    const polled = follow(client).finally(() => {
      isPolled = true
    })
    while (!isPolled) await client.query('select 1')
    expect((await polled).report.gaps).toEqual([])
  })

  test("a transaction that was left open on a pool's connection is neither used nor ended", async () => {
    const { url, value } = await create()
    const pool = openPool(url, { max: 1 })
    await pool.query('begin; delete from products')
    await expect(follow(pool)).rejects.toThrow('a transaction is open')
    await pool.query('commit')
    expect(await value('select count(*)::int from products')).toBe(0)
  })

  test('a dead connection is given up, a cut one ends no process, and statements do not pile up', async () => {
    const { urlFor, value } = await create()
    const relay = await startRelay(shared.server.port)
    onTestFinished(relay.stop)
    const pool = openPool(urlFor('owner', relay.port), { max: 1 })
    const { run } = openDatabase(pool)
    expect(await run("select 'up'", 20_000)).toBe('up')
    relay.blackHole()
    await expect(run('select 1', 50)).rejects.toThrow('did not answer')
    const cut = expect(run('select pg_sleep(3)', 20_000)).rejects.toMatchObject({ name: 'FeedError' })
    await until('it runs', () => value("select true from pg_stat_activity where wait_event = 'PgSleep'"))
    relay.cut()
    await cut

    const taken = await pool.connect()
    await Promise.allSettled(Array.from({ length: 100 }, () => run('select 1', 10)))
    expect(pool.waitingCount).toBe(16)
    taken.release()
    await until('the queue is gone', () => run("select 'up'", 20_000))
  })

  test('the commands print a migration and check it', async () => {
    const { urlFor, run } = await create(`${PRODUCTS}; create table "a:b" (id int)`, null)
    const url = `${urlFor('owner:hunter2')}?schema=public&pgbouncer=true`
    const [before, up, down] = await Promise.all([
      stalebound(['postgres', 'check', url]),
      stalebound(['postgres', 'sql', 'products:id', '"a:b"']),
      stalebound(['postgres', 'sql', '--down', '--json']),
    ])
    expect(before).toMatchObject({ status: 1, stdout: expect.stringMatching('schema stalebound is missing') })
    await run(up.stdout)
    const [all, some] = await Promise.all([
      stalebound(['postgres', 'check', url]),
      stalebound(['postgres', 'check', url, 'products:id', 'products:name', '--json']),
    ])
    expect(all).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/public."a:b" +\(any\) +yes\npublic.products +id +yes/),
    })
    expect(all.stdout).toContain('Name your tables')
    expect(some.status).toBe(1)
    expect(JSON.parse(some.stdout).tables).toEqual([
      { ...BY_ID, covered: true, problem: null },
      {
        table: 'products',
        column: 'name',
        covered: false,
        problem: expect.stringMatching('no trigger for name'),
      },
    ])
    await run(JSON.parse(down.stdout).sql)
    await expect(run('select stalebound.format()')).rejects.toThrow('does not exist')
  })

  test('the commands refuse wrong use, and never show a password', async () => {
    const host = `127.0.0.1:${shared.server.port}`
    const cases = [
      [['sql'], /Name the tables/],
      [['sql', 'a:b:c'], /Expected TABLE:COLUMN/],
      [['sql', `postgres://me:hunter2@${host}`], /got a URL/],
      [['check', `postgres://nobody:hunter2@${host}/postgres`], /role "nobody" does not exist/],
      [['check', `postgres://me:1/hunter2@${host}/postgres`], /Percent-encode/],
      [['check', 'host=db password=hunter2'], /Expected a URL/],
    ] as const
    await Promise.all(
      cases.map(async ([args, message]) => {
        const result = await stalebound(['postgres', ...args])
        expect(result).toEqual({ status: 2, stdout: '', stderr: expect.stringMatching(message) })
        expect(result.stderr).not.toMatch('hunter2')
      }),
    )
  })
})
