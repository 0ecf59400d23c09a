import { AsyncResource } from 'node:async_hooks'
import { fork } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { createCache } from 'stalebound'
import { afterAll, beforeAll, describe, expect, it } from 'vitest'
import { connect } from '../support/clients.js'
import { hasPostgres, startPostgres } from '../support/postgres.js'
import { startCluster, startRedis, until } from '../support/servers.js'
import { declareStock, SCHEMA, styles } from './stock.js'

const WINDOW_MS = 1500
const ROLLBACK = new Error('Roll back.')
/** Covers the rounding of Redis's clock and of timers. */
const SLACK_MS = 100

const cases = (...stores: string[]) =>
  stores.flatMap((store) =>
    Object.keys(styles).flatMap((style) =>
      ['bounded key', 'strong key', 'tag'].map((target) => ({ store, style, target })),
    ),
  )
const rootOf = (error) => (error.cause ? rootOf(error.cause) : error)

describe.runIf(await hasPostgres('the tests of transactions'))('on PostgreSQL', () => {
  let postgres
  let pool: pg.Pool
  const servers: any = {}
  const stores: any = {}
  const caches: any[] = []

  beforeAll(async () => {
    await Promise.all([
      startPostgres({ settings: ['max_connections=200'] }).then((started) => (postgres = started)),
      startRedis().then((started) => (servers.Redis = started)),
      startCluster().then((started) => (servers.Cluster = started)),
    ])
    for (const name in servers) stores[name] = (await connect(servers[name], 'url', { timeout: '20s' })).store
    pool = new pg.Pool({ connectionString: postgres.url, max: 70 }).on('error', () => {})
    await pool.query(SCHEMA)
  })

  afterAll(async () => {
    await Promise.all(caches.map((cache) => cache.close()))
    await Promise.all([pool?.end(), ...Object.values<any>(stores).map((store) => store.close())])
    await Promise.all([postgres, ...Object.values(servers)].map((server) => server?.stop()))
  })

  /** A row whose count of 1 is cached. On Redis, `elsewhere` is another instance, without near copies. */
  async function setUp({ store, style, target }, windowMs = WINDOW_MS) {
    const namespace = randomUUID()
    const db = styles[style](pool)
    const open = (options = {}) => {
      const shared = stores[store] && { store: stores[store], namespace, ...options }
      const cache = createCache({ ...shared, commitWindow: { milliseconds: windowMs } })
      caches.push(cache)
      return { cache, ...declareStock(cache, db, target) }
    }
    const here = open()
    const elsewhere = stores[store] ? open({ near: false }) : here
    const { id } = (await pool.query('insert into stock (count) values (1) returning id')).rows[0]
    const { cache, resource, change } = here
    const isCached = async () => (await resource.getEntry(id)).source !== 'load'
    await until('the row is cached', isCached)
    const readBoth = () => Promise.all([resource.get(id), elsewhere.resource.get(id)])
    // The caller's context at set-up is outside any transaction, as another request's is.
    const outside = AsyncResource.bind(readBoth)
    return {
      cache,
      db,
      id,
      namespace,
      resource,
      isCached,
      outside,
      change: (tx, count) => change(tx, id, count),
    }
  }

  describe.concurrent.each(cases('memory', 'Redis', 'Cluster'))('$store, $style, $target', (given) => {
    const isStrong = given.target === 'strong key'

    describe.concurrent('inside cache.transaction', () => {
      // No test outlasts this window, so a row that is right at once owes nothing to it.
      const start = () => setUp(given, 600_000)

      it.concurrent('shows a commit at once, and caches it', async () => {
        const { cache, db, change, outside, resource, id, isCached } = await start()
        const result = await cache.transaction(() =>
          db.transaction(async (tx) => {
            await change(tx, 2)
            expect(await outside()).toEqual([1, 1])
            expect(await resource.get(id)).toBe(given.style === 'ambient' ? 2 : 1)
            expect(await outside()).toEqual([1, 1])
            return 'done'
          }),
        )
        expect(result).toBe('done')
        expect(await outside()).toEqual([2, 2])
        await until('the row is cached again', isCached)
      })

      it.concurrent('keeps nothing that was read or set before a rollback', async () => {
        const { cache, db, change, outside, resource, id } = await start()
        const work = async (tx) => {
          await change(tx, 2)
          await resource.get(id)
          await resource.writeThrough(id, () => tx.update(id, 3).then(() => 3))
          if (!isStrong) await resource.set(id, 3)
          expect(await outside()).toEqual([1, 1])
          throw ROLLBACK
        }
        await expect(cache.transaction(() => db.transaction(work))).rejects.toBe(ROLLBACK)
        expect(await outside()).toEqual([1, 1])
      })

      it.concurrent.for([
        ['released', 3],
        ['rolled back', 1],
      ])('waits for the outer commit after a savepoint is %s', async ([ending, count]) => {
        const { cache, db, change, outside, resource, id } = await start()
        const inner = async (tx) => {
          await change(tx, 3)
          await resource.get(id)
          if (ending === 'rolled back') throw ROLLBACK
        }
        await cache.transaction(() =>
          db.transaction(async (tx) => {
            await cache.transaction(() => tx.nested(inner)).catch((error) => expect(error).toBe(ROLLBACK))
            expect(await outside()).toEqual([1, 1])
            expect(await resource.get(id)).toBe(given.style === 'ambient' ? count : 1)
          }),
        )
        expect(await outside()).toEqual([count, count])
      })

      it("rejects with a failed commit's error, and keeps nothing of it", async () => {
        const { cache, db, change, outside, resource, id, isCached } = await start()
        const work = (tx) => change(tx, -1).then(() => resource.get(id))
        const error = await cache.transaction(() => db.transaction(work)).catch(rootOf)
        expect(error.code).toBe('23503')
        expect(await outside()).toEqual([1, 1])
        await until('the row is cached again', isCached)
      })
    })

    it.concurrent.for([
      ['a commit', 2, (change, tx) => change(tx, 2)],
      ['a released savepoint', 3, (change, tx) => tx.nested((inner) => change(inner, 3))],
      ['a rollback', 1, (change, tx) => change(tx, 2), ROLLBACK],
      ['a failed commit', 1, (change, tx) => change(tx, -1)],
    ] as any[])('is right after the commit window alone, for %s', async ([name, count, write, thrown]) => {
      // A machine too busy to commit within the window gets a longer one.
      for (let windowMs = WINDOW_MS; ; windowMs *= 2) {
        const { db, change, outside, resource, id, isCached } = await setUp(given, windowMs)
        const began = performance.now()
        const work = async (tx) => {
          await write(change, tx)
          // Whichever read comes first is cached: the old row, or with an ambient connection the uncommitted one.
          await (count === 1 ? resource.get(id) : outside())
          if (thrown) throw thrown
        }
        const error = await db.transaction(work).catch(rootOf)
        expect(error?.code ?? error).toBe(name === 'a failed commit' ? '23503' : thrown)
        if (performance.now() - began > windowMs) continue
        if (!isStrong) await sleep(windowMs + SLACK_MS)
        expect(await outside()).toEqual([count, count])
        await until('the row is cached again', isCached)
        return
      }
    })
  })

  it('is right after a writer is killed, before its commit or after it', async ({ onTestFinished }) => {
    const plans = cases('Redis', 'Cluster').flatMap((given) =>
      [false, true].flatMap((isWrapped) =>
        [false, true].map((commits) => ({ ...given, isWrapped, commits })),
      ),
    )
    // Dozens of writers must commit within it, and their fences take longer to lapse anyway.
    const windowMs = 5000
    const rows = await Promise.all(plans.map((plan) => setUp(plan, windowMs)))
    const jobs = plans.map((plan, i) => {
      const { kind, port } = servers[plan.store]
      return { ...plan, server: { kind, port }, id: rows[i]!.id, namespace: rows[i]!.namespace }
    })
    const writer = fork(
      new URL('writer.ts', import.meta.url),
      [JSON.stringify({ url: postgres.url, windowMs, jobs })],
      {
        execArgv: ['--import', 'tsx'],
      },
    )
    onTestFinished(() => void writer.kill('SIGKILL'))
    const exit = once(writer, 'exit')
    const reaches = async (place) =>
      expect((await Promise.race([once(writer, 'message'), exit]))[0]).toBe(place)
    const readAll = () =>
      Promise.all(rows.map(async ({ outside }, i) => ({ ...plans[i], counts: await outside() })))
    const expected = plans.map((plan) => ({ ...plan, counts: plan.commits ? [2, 2] : [1, 1] }))

    await reaches('written')
    for (const { counts } of await readAll()) expect(counts).toEqual([1, 1])
    writer.send('go on')
    await reaches('stopped')
    writer.kill('SIGKILL')
    await exit

    await sleep(windowMs + SLACK_MS)
    expect(await readAll()).toEqual(expected)
    await Promise.all(
      rows.map(({ isCached }) => until('the fence has lapsed', () => sleep(250).then(isCached))),
    )
    expect(await readAll()).toEqual(expected)
  })
})
