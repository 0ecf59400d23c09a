// The database of a round, and its faults. They come one at a time, and each resolves once it is mended.
import { setTimeout as sleep } from 'node:timers/promises'
import { postgresFeed } from 'stalebound/postgres'
import { type PostgresServer, startPostgres } from '../../test/support/postgres.js'
import type { Dice } from '../dice.js'
import type { Truth } from '../history.js'
import { FOLLOWED, KEYS, MISSING, TABLES } from './terms.js'
import { type Versions, Writers } from './writers.js'

const COLUMNS = '(id int primary key, version bigint not null)'
const FIRST_PARTITION = `for values from (0) to (${KEYS / 2})`
const SCHEMA = `create table items ${COLUMNS}; create table rates ${COLUMNS};
  create table parts ${COLUMNS} partition by range (id);
  create table parts_1 partition of parts ${FIRST_PARTITION}; create table parts_2 partition of parts default;
  ${TABLES.map((table) => `insert into ${table} select generate_series(0, ${KEYS - 1}), 1`).join(';')}`

export class Database {
  private constructor(
    readonly server: PostgresServer,
    private readonly writers: Writers,
    private readonly now: () => number,
  ) {}

  static async start(dice: Dice, now: () => number, record: (truth: Truth) => void): Promise<Database> {
    const server = await startPostgres()
    const database = new Database(server, new Writers(server.url, now, record), now)
    await database.writers.pool.query(SCHEMA)
    await database.install()
    await database.writers.start(dice)
    return database
  }

  async stop(): Promise<void> {
    await this.writers.stop()
    await this.server.stop()
  }

  private install(): Promise<void> {
    return postgresFeed(this.writers.pool).install(FOLLOWED)
  }

  faults(): Record<string, (dice: Dice) => Promise<unknown>> {
    const { server, writers, now } = this
    const alter = (sql: string, mayBecome?: Versions) =>
      writers.alone(() => writers.pool.query(sql), mayBecome)
    const emptied = () => MISSING
    /** The writers go on meanwhile, and through the migration. */
    const mendLater = (dice: Dice) => sleep(dice.between(600, 2000)).then(() => this.install())
    return {
      'disabled trigger': (dice) =>
        alter(`alter table ${dice.pick([...TABLES, 'parts_1'])} disable trigger user`).then(() =>
          mendLater(dice),
        ),
      'dropped schema': (dice) => alter('drop schema stalebound cascade').then(() => mendLater(dice)),
      'table made again': (dice) =>
        alter(`drop table items; create table items ${COLUMNS}`, emptied).then(() => mendLater(dice)),
      'truncated table': (dice) => alter(`truncate ${dice.pick([...TABLES, 'parts_2'])}`, emptied),
      'rewritten table'(dice) {
        const version = now()
        return alter(
          `alter table ${dice.pick(TABLES)} alter version type bigint using ${version}`,
          () => version,
        )
      },
      'replaced partition': () =>
        alter(`drop table parts_1; create table parts_1 partition of parts ${FIRST_PARTITION}`, emptied),
      'full change table': () =>
        writers.pool.query("select setval('stalebound.numbers', nextval('stalebound.numbers') + 60000)"),
      'crashed database': (dice) =>
        server.restart({ crash: true, whileDown: () => sleep(dice.between(0, 800)) }),
      async 'database failover that loses commits'(dice) {
        const backedUp = await writers.alone(server.backUp)
        await sleep(dice.between(600, 2000))
        await writers.alone(server.restore, backedUp)
      },
    }
  }
}
