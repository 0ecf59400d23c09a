// Whether tables are covered, for `stalebound postgres check`. It writes nothing.
import type { FeedTarget } from '../follow/feed.js'
import type { Database } from './clients.js'
import { quoteIfNeeded } from './names.js'
import { Statements } from './statements.js'

export interface Coverage {
  /** Why nothing at all is covered. */
  readonly problem: string | null
  readonly tables: readonly {
    readonly table: string
    readonly column: string | null
    readonly covered: boolean
    readonly problem: string | null
  }[]
}

const NO_TRIGGERS =
  'No table has a trigger. Run feed.install, or the migration from "stalebound postgres sql".'
const TRIGGERS = `array(
  select pg_catalog.json_build_array(nspname, relname, pg_catalog.encode(arguments, 'hex'))
  from stalebound.triggers join pg_catalog.pg_class c on c.oid = relid
    join pg_catalog.pg_namespace n on n.oid = relnamespace
  where not is_inherited order by nspname, relname, function_name)`

async function installedTargets(statements: Statements): Promise<FeedTarget[]> {
  if ((await statements.poll([], undefined)).problem) return []
  const { result } =
    await statements.select<[schema: string, table: string, hexArguments: string][]>(TRIGGERS)
  return result.map(([schema, table, hexArguments]) => {
    const [, column] = Buffer.from(hexArguments, 'hex').toString().split('\0')
    return {
      table: [schema, table].map(quoteIfNeeded).join('.'),
      column: column ? quoteIfNeeded(column) : undefined,
    }
  })
}

/** Without targets, it checks each table that has a trigger. */
export async function checkCoverage(database: Database, given: readonly FeedTarget[]): Promise<Coverage> {
  const statements = new Statements(database)
  const targets = given.length > 0 ? given : await installedTargets(statements)
  const answer = await statements.poll(targets, undefined)
  return {
    problem: answer.problem ?? (targets.length === 0 ? NO_TRIGGERS : null),
    tables: targets.map(({ table, column = null }, i) => {
      const problem = answer.problem ?? answer.reply?.targets[i]?.problem ?? null
      return { table, column, covered: problem === null, problem }
    }),
  }
}
