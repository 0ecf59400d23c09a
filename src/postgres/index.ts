import { FeedError, OptionError } from '../errors.js'
import { createFeed, type FeedHandle, type FeedOptions } from '../follow/feed.js'
import { type Database, openDatabase, type PostgresClient, READ_COMMITTED } from './clients.js'
import { type Tables, targetsOf } from './names.js'
import { postgresSource } from './source.js'
import { LOCK_PATIENCE_MS, migrationUp } from './sql/migration.js'

export type { PostgresClient, Tables }

/** The changes of a PostgreSQL database, for a resource's `follows`. */
export interface PostgresFeed extends FeedHandle {
  /**
   * Adds the triggers and the change table, where they are missing. It needs the tables' owner, and takes no lock
   * on a table that is covered already. `stalebound postgres sql` prints the same as a migration.
   */
  install(tables: Tables): Promise<void>
}

const INVALID_PARAMETER = '22023'
const NOT_PERMITTED = '42501'

async function install(database: Database, tables: Tables): Promise<void> {
  const statements = `${READ_COMMITTED}; set local client_min_messages = warning; ${migrationUp(targetsOf(tables))}`
  try {
    await database.run(statements, 2 * LOCK_PATIENCE_MS)
  } catch (error) {
    const { cause } = error as { cause?: { code?: string; message: string } }
    if (cause?.code === INVALID_PARAMETER) throw new OptionError(`feed.install: ${cause.message}`)
    if (cause?.code !== NOT_PERMITTED) throw error
    throw new FeedError(
      `feed.install: ${cause.message}. It needs a role that owns the tables, and that owns or may create the schema stalebound. "stalebound postgres sql" prints the migration for such a role.`,
      'feed-failed',
      cause,
    )
  }
}

/** Follows a database through the application's own client, which it never closes. It installs nothing unasked. */
export function postgresFeed(client: PostgresClient, options?: FeedOptions): PostgresFeed {
  const database = openDatabase(client)
  return { ...createFeed(postgresSource(database), options), install: (tables) => install(database, tables) }
}
