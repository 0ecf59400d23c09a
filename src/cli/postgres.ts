import { readFileSync } from 'node:fs'
import type { Command } from 'commander'
import { FeedError, OptionError } from '../errors.js'
import type { FeedTarget } from '../follow/feed.js'
import { ignore } from '../ignore.js'
import { describe } from '../options.js'
import { checkCoverage } from '../postgres/check.js'
import { openDatabase } from '../postgres/clients.js'
import { migrationDown, migrationUp } from '../postgres/sql/migration.js'
import { FORMAT } from '../postgres/sql/poll.js'
import { coverageText } from '../report/coverage.js'
import { jsonText, printable } from '../report/terminal.js'

const TARGETS = 'TABLE:COLUMN for feed.rows, or TABLE for feed.table'
const NAMES = `Names are case-sensitive. Put a schema before a dot, and double quotes around a name that holds a dot
or a colon.`

const SQL_EXAMPLES = `
Examples:
  stalebound postgres sql products:id orders:customer_id shop.settings > follow.sql
  stalebound postgres sql products:id orders:customer_id shop.settings --down
  stalebound postgres sql --down

It connects to nothing. Run the result as the tables' owner.
${NAMES}`

const CHECK_EXAMPLES = `
Examples:
  stalebound postgres check postgres://app@localhost/shop
  PGPASSWORD=… stalebound postgres check "postgres://app@db.example.com/shop?sslmode=require" products:id --json

Use the application's role. It writes nothing. PGPASSWORD holds the password if the URL has none, which
keeps it out of the process list.
${NAMES}
Exit status: 0 all are covered, 1 some are not, 2 wrong use or no connection.`

const ONLY_WITH_TRIGGERS = `
This lists only the triggers that exist. Name your tables, as in products:id, to find one that was dropped.`

const TARGET = /^((?:"[^"]*"|[^:])+?)(?::((?:"[^"]*"|[^:])+))?$/
/** Prisma's own parameters, which the server would refuse. */
const CLIENT_PARAMETERS = ['schema', 'pgbouncer', 'connection_limit', 'pool_timeout', 'statement_cache_size']

function parseTarget(text: string): FeedTarget {
  // A URL in the wrong place may hold a password.
  if (text.includes('://')) throw new OptionError(`Expected ${TARGETS}, got a URL.`)
  const [, table, column] = (text.length <= 400 && TARGET.exec(text)) || []
  if (table === undefined) throw new OptionError(`Expected ${TARGETS}, got ${printable(describe(text))}.`)
  return { table, column }
}

function printSql(names: string[], { down = false, json = false }): void {
  if (names.length === 0 && !down) throw new OptionError(`Name the tables to follow, as in products:id.`)
  const sql = (down ? migrationDown : migrationUp)(names.map(parseTarget))
  console.log(json ? jsonText({ format: FORMAT, direction: down ? 'down' : 'up', sql }) : sql)
}

async function connect(text: string, tlsCa: string | undefined) {
  const wrongUrl = new OptionError(
    'Expected a URL such as postgres://user@host:5432/database. Percent-encode special characters in a password.',
  )
  if (!/^postgres(ql)?:\/\//.test(text) || !URL.canParse(text)) throw wrongUrl
  const url = new URL(text)
  // An unescaped "/", "?" or "#" makes part of a password the host, which errors would show.
  if (`${url.pathname}${url.search}${url.hash}`.includes('@')) throw wrongUrl
  const schema = url.searchParams.get('schema')
  for (const name of CLIENT_PARAMETERS) url.searchParams.delete(name)
  if (schema) url.searchParams.set('search_path', `"${schema.replaceAll('"', '""')}"`)
  const ssl = tlsCa === undefined ? {} : { ssl: { ca: readFileSync(tlsCa) } }
  const { default: postgres } = await import('postgres')
  try {
    return postgres(url.href, { max: 2, fetch_types: false, prepare: false, onnotice: ignore, ...ssl })
  } catch {
    throw wrongUrl
  }
}

async function check(url: string, names: string[], flags: { json?: boolean; tlsCa?: string }): Promise<void> {
  const targets = names.map(parseTarget)
  const sql = await connect(url, flags.tlsCa)
  try {
    const coverage = await checkCoverage(openDatabase(sql), targets)
    console.log(flags.json ? jsonText(coverage) : coverageText(coverage))
    if (!flags.json && targets.length === 0 && !coverage.problem) console.log(ONLY_WITH_TRIGGERS)
    if (coverage.problem || coverage.tables.some(({ covered }) => !covered)) process.exitCode = 1
  } catch (error) {
    throw error instanceof FeedError ? new FeedError(printable(error.message), error.reason) : error
  } finally {
    await sql.end({ timeout: 0 })
  }
}

export function addPostgresCommand(program: Command): void {
  const postgres = program
    .command('postgres')
    .description('Set up and check the triggers of a PostgreSQL feed.')
  postgres
    .command('sql')
    .description('Print the migration that lets a feed follow these tables.')
    .argument('[tables...]', TARGETS)
    .option('--down', 'print the way back; without tables, it removes everything')
    .option('--json', 'print JSON')
    .addHelpText('after', SQL_EXAMPLES)
    .action(printSql)
  postgres
    .command('check')
    .description('Tell whether a feed would see every change of each table.')
    .argument('<url>', 'postgres://[user[:password]@]host[:port]/database')
    .argument('[tables...]', `${TARGETS} (default: each table that has a trigger)`)
    .option('--tls-ca <file>', 'use TLS, and trust this certificate authority')
    .option('--json', 'print JSON')
    .addHelpText('after', CHECK_EXAMPLES)
    .action(check)
  postgres.addHelpText(
    'after',
    '\nExamples:\n  stalebound postgres sql products:id\n  stalebound postgres check postgres://app@localhost/shop',
  )
}
