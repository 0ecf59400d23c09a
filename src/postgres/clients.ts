// Runs the feed's statements through the user's client, and never inside the user's transaction. There a poll would
// see an old snapshot or uncommitted rows, and an error of ours would roll their work back.
//
// Statements are plain text, with no parameters and no session state, so any connection pooler passes them on.
import type { EventEmitter } from 'node:events'
import { FeedError, OptionError } from '../errors.js'
import { ignore } from '../ignore.js'
import { describe } from '../options.js'
import { processWide } from '../process-wide.js'
import { serverPace, setTimer, sleep } from '../time/clock.js'

/** A `Pool` or `Client` of pg, the `sql` of postgres.js, or a `PGlite`. */
export type PostgresClient =
  | { query(text: string): unknown; connect(): unknown }
  | { unsafe(text: string): unknown; reserve(): unknown }
  | { exec(text: string): unknown; runExclusive(work: never): unknown }

export interface Database {
  /** The value of an expression of type text, in a READ COMMITTED transaction of its own. */
  select(expression: string, access: 'read only' | 'read write', timeoutMs: number): Promise<string>
  /** Runs the statements outside any transaction of the user's. */
  run(statements: string, timeoutMs: number): Promise<unknown>
  /** Set for PGlite, whose instances cannot tell themselves apart, and which never vacuums unasked. */
  readonly embeddedId: string | undefined
}

/**
 * Gives the first field of the last row. Once `signal` aborts, nobody waits for that. `expression` is what the
 * statements select, if that is all they do.
 */
type Run = (statements: string, signal: AbortSignal, expression?: string) => Promise<string | undefined>
type Rows = readonly (readonly (string | undefined)[])[]

/** Statements that a dead connection has swallowed count until it closes, so that they cannot pile up. */
const MAX_UNANSWERED = 16
const RETRY_MS = 10

/** Whatever the connection's default is: a serializable reader of the change table could make writers fail. */
export const READ_COMMITTED = 'set transaction isolation level read committed'

type PgResults = { rows: Rows } | { rows: Rows }[]

interface PgClient extends EventEmitter {
  readonly connection: EventEmitter | undefined
  readonly readyForQuery: boolean | undefined
  query(query: { text: string; rowMode: 'array' }): Promise<PgResults>
}

interface PgPool {
  connect(): Promise<PgClient & { release(destroy: boolean): void }>
}

/** What the server last said of each connection. Only recent versions of pg keep that themselves. */
const isOutsideTransaction = new WeakMap<PgClient, boolean | undefined>()

/** Starts to keep `isOutsideTransaction`. An empty query is harmless in any state. */
async function watch(client: PgClient): Promise<void> {
  if (isOutsideTransaction.has(client)) return
  const { connection } = client
  if (connection === undefined) throw new Error("pg's native bindings are not supported. Pass a plain Pool.")
  isOutsideTransaction.set(client, undefined)
  connection.setMaxListeners(connection.getMaxListeners() + MAX_UNANSWERED)
  connection.on('readyForQuery', ({ status }) => isOutsideTransaction.set(client, status === 'I'))
  await client.query({ text: '', rowMode: 'array' })
}

async function runOnPgClient(client: PgClient, text: string, signal: AbortSignal) {
  await watch(client)
  signal.throwIfAborted()
  const results = await new Promise<PgResults>((resolve, reject) => {
    function stopWaiting() {
      client.connection?.off('readyForQuery', sendIfIdle)
      signal.removeEventListener('abort', giveUp)
    }
    // The test and the sending share a tick, so that no BEGIN comes between them.
    function sendIfIdle() {
      if (!client.readyForQuery || !isOutsideTransaction.get(client)) return
      stopWaiting()
      resolve(client.query({ text, rowMode: 'array' }))
    }
    function giveUp() {
      stopWaiting()
      reject(signal.reason)
    }
    signal.addEventListener('abort', giveUp)
    client.connection?.on('readyForQuery', sendIfIdle)
    sendIfIdle()
  })
  return [results].flat().at(-1)?.rows.at(-1)?.[0]
}

async function runOnPgPool(pool: PgPool, text: string, signal: AbortSignal) {
  const client = await pool.connect()
  // A client that is checked out reports a lost connection as an event too, which would end the process.
  client.on('error', ignore)
  let mayBeDead = false
  try {
    signal.throwIfAborted()
    mayBeDead = true
    await untilAborted(watch(client), signal)
    mayBeDead = isOutsideTransaction.get(client) === true
    if (!mayBeDead) throw new Error('the pool handed out a connection on which a transaction is open.')
    const result = await untilAborted(runOnPgClient(client, text, signal), signal)
    mayBeDead = false
    return result
  } catch (error) {
    if (Object(error).severity === 'ERROR') mayBeDead = false
    throw error
  } finally {
    client.off('error', ignore).release(mayBeDead)
  }
}

interface Sql {
  readonly options: { readonly max: number }
  unsafe(text: string): { values(): Promise<Rows | Rows[]> }
}

/**
 * postgres.js keeps transactions off the connections that it shares, except when it has only one. That one cannot be
 * reserved, since to release it would end the transaction.
 */
async function runOnSql(sql: Sql, text: string, signal: AbortSignal, expression?: string) {
  // The rows come in one list, or in a list for each statement.
  const send = async (text: string) => (await sql.unsafe(text).values()).flat(2).at(-1)
  if (Number(sql.options.max) !== 1) return send(text)
  for (; ; await sleep(serverPace, RETRY_MS)) {
    signal.throwIfAborted()
    // A local setting outlives its statements only inside a transaction. Neither command takes a snapshot, and the
    // seed of the planner's random search does no harm.
    const [set, shown] = await Promise.all(
      ['set local geqo_seed = 0.271828; show geqo_seed', 'show geqo_seed'].map(send),
    )
    if (set === shown) continue
    if (expression === undefined) return send(text)
    // A BEGIN may have been sent since, so this sets nothing, and does nothing inside a transaction.
    const result = await send(`select case when pg_catalog.now() <> pg_catalog.statement_timestamp() then null
      when pg_catalog.current_setting('transaction_isolation') <> 'read committed' then 'strict' else ${expression} end`)
    if (result === 'strict')
      throw new Error('postgres.js needs a max of 2 or more under this default isolation level.')
    if (result !== null) return result
  }
}

interface Lite {
  readonly waitReady: Promise<void>
  readonly closed: boolean
  isInTransaction(): boolean
  runExclusive<Result>(work: () => Promise<Result>): Promise<Result>
  _runExclusiveTransaction<Result>(work: () => Promise<Result>): Promise<Result>
  execProtocol(message: Uint8Array): Promise<{ messages: { name: string; fields?: string[] }[] }>
}

/** `exec` would take PGlite's locks itself, and so let a BEGIN come between the test and the statements. */
async function runOnLite(lite: Lite, text: string, signal: AbortSignal) {
  const simpleQuery = Buffer.from(`Q....${text}\0`)
  simpleQuery.writeInt32BE(simpleQuery.length - 1, 1)
  async function sendIfIdle() {
    signal.throwIfAborted()
    if (lite.closed) throw new Error('PGlite is closed.')
    return lite.isInTransaction() ? undefined : lite.execProtocol(simpleQuery)
  }
  for (await lite.waitReady; ; await sleep(serverPace, RETRY_MS)) {
    const reply = await lite._runExclusiveTransaction(() => lite.runExclusive(sendIfIdle))
    if (reply) return reply.messages.findLast(({ name }) => name === 'dataRow')?.fields?.[0]
  }
}

function untilAborted<Result>(work: Promise<Result>, signal: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    signal.addEventListener('abort', () => reject(signal.reason))
    work.then(resolve, reject)
  })
}

const has = (client: unknown, ...names: string[]) => names.every((name) => name in Object(client))
const isLite = (client: unknown): client is Lite => has(client, 'execProtocol', 'isInTransaction')

function chooseRun(client: unknown): Run {
  if (isLite(client)) return runOnLite.bind(undefined, client)
  if (has(client, 'unsafe', 'reserve', 'options')) return runOnSql.bind(undefined, client as Sql)
  if (has(client, 'connect', 'totalCount')) return runOnPgPool.bind(undefined, client as PgPool)
  if (has(client, 'query', 'connection')) return runOnPgClient.bind(undefined, client as PgClient)
  const given = typeof client === 'string' ? 'a string' : describe(client)
  throw new OptionError(
    `postgresFeed: expected a Pool or Client of pg, the sql of postgres.js, or a PGlite, got ${given}. With Drizzle, pass db.$client.`,
  )
}

function idOf(lite: Lite): string {
  const ids = processWide('pglite-ids', () => new WeakMap<Lite, string>())
  if (!ids.has(lite)) ids.set(lite, crypto.randomUUID())
  return ids.get(lite) as string
}

export function openDatabase(client: PostgresClient): Database {
  const run = chooseRun(client)
  let unanswered = 0

  async function runInTime(statements: string, timeoutMs: number, expression?: string) {
    if (unanswered >= MAX_UNANSWERED) {
      throw new FeedError(`PostgreSQL has yet to answer ${unanswered} earlier statements.`, 'stalled')
    }
    const timeout = new AbortController()
    const late = `PostgreSQL did not answer in ${timeoutMs / 1000} s. It is away, or each connection is busy or inside a transaction.`
    const timer = setTimer(serverPace, () => timeout.abort(new FeedError(late, 'stalled')), timeoutMs)
    unanswered++
    try {
      const result = run(statements, timeout.signal, expression).finally(() => unanswered--)
      return await untilAborted(result, timeout.signal)
    } catch (cause) {
      if (cause instanceof FeedError) throw cause
      const { message, code } = Object(cause)
      throw new FeedError(`PostgreSQL: ${message || code}`, 'feed-failed', cause)
    } finally {
      timer.cancel()
    }
  }

  return {
    embeddedId: isLite(client) ? idOf(client) : undefined,
    run: runInTime,
    async select(expression, access, timeoutMs) {
      const settings = `${READ_COMMITTED}, ${access}; set local statement_timeout = ${timeoutMs}`
      return String(await runInTime(`${settings}; select ${expression}`, timeoutMs, expression))
    },
  }
}
