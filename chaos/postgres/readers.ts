// One process's resources that follow the database.
import { createCache, type LoadContext } from 'stalebound'
import { postgresFeed } from 'stalebound/postgres'
import { pg } from '../../test/database/driver.js'
import { ms } from '../terms.js'
import type { Source } from '../workload/source.js'
import { type Action, errorWithCode, type Stage } from '../workload/stage.js'
import { BOUND_MS, KEYS, MISSING, type Table } from './terms.js'

const SYNCS_PER_SECOND = 0.3
/** The resource whose loader sometimes runs inside a transaction that is rolled back. */
const DIRTY = 'dirty'

export function followDatabase(stage: Stage, url: string, readsPerSecond: number, source: () => Source) {
  const { by, store, hasNearCopies, dice, now, record } = stage
  const pool = new pg.Pool({ connectionString: url, query_timeout: 1500, connectionTimeoutMillis: 1500 })
  pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}))
  const feed = postgresFeed(pool, { every: '50ms' })
  const cache = createCache({ store, namespace: 'following', near: hasNearCopies })
  cache.on('store-error', () => {})
  cache.on('warning', () => {})
  cache.on('mismatch', ({ resource, key }) =>
    record({
      kind: 'mishap',
      rule: 'mismatch',
      by,
      detail: `verify reported ${resource} ${key}.`,
      end: now(),
    }),
  )

  async function load(resource: string, table: Table, key: string, context: LoadContext) {
    record({ kind: 'followed-load', resource, key: Number(key), end: now() })
    const fail = (): never => {
      throw errorWithCode('SOURCE_FAILED')
    }
    if (resource === DIRTY && dice.chance(0.02)) return loadRolledBack(table, key).catch(fail)
    const { rows } = await pool.query(`select version from ${table} where id = $1`, [key]).catch(fail)
    return source().deliver(Number(rows[0]?.version ?? MISSING), context)
  }

  /** Changes the row and rolls that back. The version that it stands to have seen is the time of the rollback, negated. */
  async function loadRolledBack(table: Table, key: string): Promise<number> {
    const client = await pool.connect()
    const change = `insert into ${table} values (${key}, -1) on conflict (id) do update set version = -1`
    const undo = dice.pick(['rollback', 'rollback to s; commit'])
    await client.query(`begin; savepoint s; ${change}; ${undo}`).then(
      () => client.release(),
      (error) => {
        client.release(true)
        throw error
      },
    )
    return -now()
  }

  function readsOf(
    resource: string,
    table: Table,
    follows: ReturnType<typeof feed.table>,
    spell = (key: number) => `${key}`,
  ): Action {
    const rows = cache.resource(resource, {
      maxStaleness: ms(BOUND_MS),
      loadTimeout: '2s',
      follows,
      ...(resource === DIRTY && { verify: '0%' as const }),
      load: (key: string, context) => load(resource, table, key, context),
    })
    async function run() {
      const [key, start] = [dice.between(0, KEYS), now()]
      const { value, ageMs } = await rows.getEntry(spell(key))
      record({ kind: 'followed-read', by, resource, table, key, version: value, ageMs, start, end: now() })
    }
    return { operation: 'read', weight: readsPerSecond / 5, run }
  }

  async function sync() {
    const start = now()
    await feed.sync()
    record({ kind: 'sync', by, start, end: now() })
  }

  const actions: Action[] = [
    readsOf('by-key', 'items', feed.rows('items', 'id')),
    readsOf(DIRTY, 'items', feed.rows('items', 'id')),
    readsOf('misspelt', 'items', feed.rows('items', 'id'), (key) => `0${key}`),
    readsOf('picked', 'parts', feed.rows('parts', 'id', Number)),
    readsOf('whole', 'rates', feed.table('rates')),
    { operation: 'sync', weight: SYNCS_PER_SECOND, run: sync },
  ]
  return { actions, close: () => feed.close().then(() => cache.close()) }
}
