// Sends the statements of a poll.
import type { FeedTarget } from '../follow/feed.js'
import { digest } from '../values/digest.js'
import type { Database } from './clients.js'
import type { Cursor } from './cursor.js'
import { catalogName } from './names.js'
import { queryOf } from './rollbacks.js'
import { snapshotText } from './snapshot.js'
import { literal } from './sql/literal.js'
import { IS_INSTALLED } from './sql/migration.js'
import { FORMAT, type PollReply } from './sql/poll.js'

const TIMEOUT_MS = 5000
const NOT_INSTALLED =
  'The schema stalebound is missing or incomplete. Run feed.install, or the migration from "stalebound postgres sql".'
const STANDBY =
  'The connection leads to a standby, which cannot tell what has been committed. Give postgresFeed the primary.'

const PATH = 'pg_catalog.current_schemas(false)'
const IDENTITY = `pg_catalog.concat_ws(' ', extract(epoch from pg_catalog.pg_postmaster_start_time()),
  (select oid from pg_catalog.pg_database where datname = pg_catalog.current_database()), ${PATH})`

/** What a poll gave, or else why no table at all is covered. */
export type Answer = { readonly source: string } & (
  | { readonly reply: PollReply; readonly problem?: undefined }
  | { readonly reply?: undefined; readonly problem: string }
)

export class Statements {
  /** While it is false, a poll first asks whether it can work, so that the server's log does not fill with errors. */
  private isReady = false

  constructor(private readonly database: Database) {}

  async poll(targets: readonly FeedTarget[], since: Cursor | undefined): Promise<Answer> {
    const wasReady = this.isReady
    if (!wasReady) {
      const { source, result: problem } = await this.select<string | null>(
        `case when pg_catalog.pg_is_in_recovery() then ${literal(STANDBY)}
          when not (${IS_INSTALLED}) then ${literal(NOT_INSTALLED)} end`,
      )
      if (problem !== null) return { source, problem }
    }
    const names = literal(JSON.stringify(targets.map(catalogName)))
    const from = since
      ? [snapshotText(since.snapshot), JSON.stringify(queryOf(since.trail))].map(literal)
      : 'null, null'
    try {
      // A standby refuses this, since it has no unlogged tables.
      const { source, result: reply } = await this.select<PollReply>(
        `stalebound.poll(${PATH}, ${names}, ${from})`,
      )
      this.isReady = true
      if (reply.format === FORMAT) return { source, reply }
      const problem = `The schema stalebound has format ${reply.format}, and this version of stalebound knows format ${FORMAT}. Upgrade it.`
      return { source, problem }
    } catch (error) {
      this.isReady = false
      const isRefusal = (error as { cause?: { severity?: unknown } }).cause?.severity !== undefined
      if (wasReady && isRefusal) return this.poll(targets, since)
      throw error
    }
  }

  async prune(): Promise<void> {
    const { select, run, embeddedId } = this.database
    await select('stalebound.prune()::text', 'read write', TIMEOUT_MS)
    if (embeddedId) await run('vacuum stalebound.changes, stalebound.state', TIMEOUT_MS)
  }

  /** The value of an expression, and the name of the data that it was read from. */
  async select<Result>(expression: string): Promise<{ source: string; result: Result }> {
    const { select, embeddedId = '' } = this.database
    const text = await select(
      `pg_catalog.json_build_array(${IDENTITY}, ${expression})::text`,
      'read only',
      TIMEOUT_MS,
    )
    const [identity, result] = JSON.parse(text)
    return { source: `postgres-${digest(embeddedId + identity).slice(0, 12)}`, result }
  }
}
