// node-redis has no getter for the database that `select()` chose, so its connection is asked.

import { ignore } from '../../ignore.js'
import { serverPace, sleep } from '../../time/clock.js'
import type { Attempt, Prepare } from '../dial.js'

/** The limit passes in steps, so that one long block of the event loop does not use it up. */
const STEPS = 50
const STEP_MS = 20

export interface SelectingClient {
  readonly isOpen: boolean
  readonly isReady: boolean
  readonly options?: { readonly database?: number }
  sendCommand(words: string[]): Promise<unknown>
}

/** Undefined if the command is denied, or waits behind a blocking one. */
async function askClient(client: SelectingClient, { signal, onProgress }: Attempt) {
  let isSettled = false
  const reply = client
    .sendCommand(['CLIENT', 'INFO'])
    .catch(ignore)
    .finally(() => {
      isSettled = true
    })
  for (let step = 0; step < STEPS && !isSettled; step++) {
    await Promise.race([reply, sleep(serverPace, STEP_MS)])
    signal.throwIfAborted()
    onProgress()
  }
  // A client that is still connecting can tell a later attempt.
  if (client.isOpen && !client.isReady) throw Object.assign(new Error(), { code: 'CLIENT_NOT_READY' })
  const db = isSettled ? / db=(\d+)/.exec(String(await reply))?.[1] : undefined
  return db === undefined ? undefined : Number(db)
}

/** The first answer stands, so that all of a store's connections are to one database. */
export function followSelect(client: SelectingClient): Prepare {
  let db: number | undefined
  return async (connection, info, attempt) => {
    const configured = client.options?.database
    const selected = db ?? (client.isOpen ? await askClient(client, attempt) : (configured ?? 0))
    const areOthersInUse = [...info.keys()].some((name) => /^db[1-9]/.test(name))
    if ((db ?? selected ?? configured) === undefined && areOthersInUse) {
      process.emitWarning(
        'The node-redis client that was given to redisStore did not answer CLIENT INFO, so the store cannot ' +
          "see a select(), and uses database 0. Set `database` in the client's options.",
        { type: 'StaleboundWarning', code: 'UNKNOWN_DATABASE' },
      )
    }
    db ??= selected ?? configured ?? 0
    if (db !== (configured ?? 0)) await connection.ask('select', String(db))
  }
}
