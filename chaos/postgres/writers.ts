// Writers that no cache hears from. What they record is the truth that the checker holds reads to.
import { setTimeout as sleep } from 'node:timers/promises'
import { pg } from '../../test/database/driver.js'
import { until } from '../../test/support/servers.js'
import type { Dice } from '../dice.js'
import type { Truth } from '../history.js'
import { KEYS, MISSING, TABLES, type Table } from './terms.js'

const WRITERS = 4
const EVERY_KEY = Array.from({ length: KEYS }, (_, key) => key)

/** A version for each row. */
export type Versions = (table: Table, key: number) => number

export class Writers {
  readonly pool: InstanceType<typeof pg.Pool>
  private readonly writes = new Set<Promise<void>>()
  private loops: Promise<void>[] = []
  private state: 'writing' | 'paused' | 'stopped' = 'writing'

  constructor(
    url: string,
    private readonly now: () => number,
    private readonly record: (truth: Truth) => void,
  ) {
    this.pool = new pg.Pool({ connectionString: url }).on('error', () => {})
    this.pool.on('connect', (client) => client.on('error', () => {}))
  }

  async start(dice: Dice): Promise<void> {
    await this.settleAll()
    this.loops = Array.from({ length: WRITERS }, (_, writer) => this.keepWriting(writer, dice.fork()))
  }

  async stop(): Promise<void> {
    this.state = 'stopped'
    await Promise.all(this.loops)
    await this.pool.end()
  }

  /** Runs `work` while nobody writes. It may give any row the version that `mayBecome` has for it. */
  async alone(work: () => Promise<unknown>, mayBecome?: Versions): Promise<Versions> {
    this.state = 'paused'
    await Promise.all(this.writes)
    for (const table of TABLES) {
      for (const key of EVERY_KEY) if (mayBecome) this.note(table, key, mayBecome(table, key), false)
    }
    await work()
    const versions = await this.settleAll()
    this.state = 'writing'
    return versions
  }

  /** Each writer has its own keys, so a row's changes come one after the other. */
  private async keepWriting(writer: number, dice: Dice): Promise<void> {
    const ownKeys = EVERY_KEY.filter((key) => key % WRITERS === writer)
    for (; this.state !== 'stopped'; await sleep(dice.between(0, 150))) {
      if (this.state === 'paused') continue
      const table = dice.chance(0.02) ? 'rates' : dice.pick(['items', 'parts'] as const)
      const key = dice.pick(ownKeys)
      // A commit whose answer was lost may have happened.
      const write = this.write(table, key, dice).catch(async () => void (await this.settle(table, [key])))
      this.writes.add(write)
      await write
      this.writes.delete(write)
    }
  }

  private async write(table: Table, key: number, dice: Dice): Promise<void> {
    const version = dice.chance(0.15) ? MISSING : this.now()
    const upsert = (rows: string) =>
      `insert into ${table} ${rows} on conflict (id) do update set version = excluded.version`
    const client = await this.pool.connect()
    try {
      await client.query('begin')
      if (dice.chance(0.01)) await client.query(upsert(`select generate_series(1000, 2500), ${version}`))
      await client.query(
        version === MISSING
          ? `delete from ${table} where id = ${key}`
          : upsert(`values (${key}, ${version})`),
      )
      if (dice.chance(0.1)) await sleep(dice.between(100, 1500))
      // Seldom, since each ends the proof of the loads around it, which leaves less of that to check.
      if (dice.chance(0.01)) await client.query('rollback')
      else {
        this.note(table, key, version, false)
        await client.query('commit')
        this.note(table, key, version, true)
      }
      client.release()
    } catch (error) {
      client.release(true)
      throw error
    }
  }

  private async settleAll(): Promise<Versions> {
    const found = await Promise.all(TABLES.map((table) => this.settle(table, EVERY_KEY)))
    return (table, key) => found[TABLES.indexOf(table)]?.get(key) ?? MISSING
  }

  private async settle(table: Table, keys: number[]): Promise<Map<number, number>> {
    const sql = `select id, version from ${table} where id = any($1)`
    const { rows } = await until('PostgreSQL answers', () => this.pool.query(sql, [keys]), 120_000)
    const versions = new Map<number, number>(rows.map(({ id, version }) => [id, Number(version)]))
    for (const key of keys) this.note(table, key, versions.get(key) ?? MISSING, true)
    return versions
  }

  private note(table: Table, key: number, version: number, isCertain: boolean): void {
    this.record({ kind: 'truth', table, key, version, isCertain, end: this.now() })
  }
}
