import { ignore } from '../../ignore.js'
import { serverPace, setTimer } from '../../time/clock.js'
import type { Connection } from '../connection.js'
import { type Address, type Attempt, dialAny, type Prepare, type Target } from '../dial.js'
import { SetupError } from '../faults.js'
import { nameOf } from '../slot-map.js'

const CHECK_MS = 250
const SENTINEL_PATIENCE_MS = 1000
/** Sentinel turns a replaced primary into a replica about eight seconds after its return. */
const DEMOTION_SECONDS = 12

/**
 * The seeds of a server that Sentinel may replace. An old primary takes writes for some seconds more, and
 * then loses them. So each connection keeps asking where the primary is, and closes once that is elsewhere.
 */
export function following(findPrimary: (attempt: Attempt) => Promise<Target>) {
  let last: { name: string; runId: string | undefined } | undefined
  return async (attempt: Attempt): Promise<Target[]> => {
    const primary = await findPrimary(attempt)
    const name = nameOf(primary)
    const prepare: Prepare = (connection, info) => {
      const runId = info.get('run_id')
      const hasRestarted = last?.name === name && last.runId !== runId
      const isAlone = info.get('connected_slaves') === '0'
      // A client or a Sentinel may not have heard of a failover yet. If there was none, a replica will be back.
      if (hasRestarted && isAlone && Number(info.get('uptime_in_seconds')) < DEMOTION_SECONDS) {
        throw Object.assign(new Error(), { code: 'RESTARTED_WITHOUT_REPLICA' })
      }
      last = { name, runId }
      planCheck(connection)
    }
    const planCheck = (connection: Connection) => setTimer(serverPace, () => void check(connection), CHECK_MS)
    const check = async (connection: Connection) => {
      if (connection.closedBy !== undefined) return
      // What a Sentinel says is no sign of life from the primary.
      const current = await findPrimary({ signal: attempt.signal, onProgress: ignore }).catch(() => primary)
      if (nameOf(current) === name) planCheck(connection)
      else connection.close()
    }
    return [{ ...primary, prepare }]
  }
}

/** The Sentinels that watch one primary. Each attempt keeps a connection to one of them until it is aborted. */
export class Sentinels {
  private readonly connections = new WeakMap<AbortSignal, Connection>()
  private discovered: Address[] = []

  constructor(
    private readonly name: string,
    private readonly configured: () => Target[],
    private readonly toDiscovered: (address: Address) => Target[],
  ) {}

  async findPrimary(attempt: Attempt): Promise<Address> {
    let connection = this.connections.get(attempt.signal)
    if (connection === undefined || connection.closedBy !== undefined) connection = await this.open(attempt)
    const limit = setTimer(serverPace, () => connection.close(), SENTINEL_PATIENCE_MS)
    const reply = await connection.ask('sentinel', 'get-master-addr-by-name', this.name).finally(limit.cancel)
    connection.onProgress = ignore
    if (Array.isArray(reply)) return { host: reply[0], port: Number(reply[1]) }
    connection.close()
    throw new SetupError("The Sentinel knows no primary by the client's name option.")
  }

  private async open(attempt: Attempt): Promise<Connection> {
    const targets = [...this.configured(), ...this.discovered.flatMap(this.toDiscovered)]
    const { connection } = await dialAny(targets, attempt)
    this.connections.set(attempt.signal, connection)
    connection.send(['sentinel', 'sentinels', this.name], (_, others) => {
      if (!Array.isArray(others)) return
      this.discovered = others.map((fields: string[]) => ({
        host: String(fields[fields.indexOf('ip') + 1]),
        port: Number(fields[fields.indexOf('port') + 1]),
      }))
    })
    return connection
  }
}
