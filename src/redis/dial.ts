import { connect as connectPlain, type NetConnectOpts, type Socket } from 'node:net'
import { type ConnectionOptions, connect as connectSecure } from 'node:tls'
import { serverPace, setTimer, type Timer } from '../time/clock.js'
import { Connection } from './connection.js'
import { isOutage } from './faults.js'

/** How long the name lookup and the TCP and TLS handshakes may take. */
const DIAL_LIMIT_MS = 3000
/** The limit passes in steps, so that one long block of the event loop does not use it up. */
const DIAL_STEPS = 6
const KEEP_ALIVE_MS = 30_000

export interface Address {
  readonly host: string
  readonly port: number
}

export interface Credentials {
  readonly username?: string | undefined
  readonly password?: string | undefined
}

export type Prepare = (connection: Connection, info: ReadonlyMap<string, string>, attempt: Attempt) => unknown

/** All that is needed to connect to one server. */
export interface Target extends Address, Credentials {
  readonly db?: number | undefined
  /** More options for `net.connect`, such as `family`, or the `path` of a Unix socket. */
  readonly net?: object | undefined
  readonly tls?: ConnectionOptions | undefined
  /** Makes the socket, in place of all the above. */
  readonly createSocket?: (() => Promise<Socket>) | undefined
  /** Gives credentials that change, in place of the fixed ones. */
  readonly credentials?: ((connection: Connection) => Credentials | Promise<Credentials>) | undefined
  /** The last step in opening a server that is no Cluster. It is shown the INFO, and may throw to refuse it. */
  readonly prepare?: Prepare | undefined
}

/** What a URL or a client says about how to reach Redis. */
export interface Dialer {
  readonly keyPrefix?: unknown
  /** The server, or some nodes of a Cluster. */
  seeds(attempt: Attempt): Target[] | Promise<Target[]>
  /** The way to a node that a Cluster has named. */
  node(address: Address): Target
}

/** One try at connecting. Aborting it closes the connection, also after it has opened. */
export interface Attempt {
  readonly signal: AbortSignal
  /** One more step has succeeded, so those who wait are not waiting in vain. */
  readonly onProgress: () => void
}

/**
 * A socket that is still dialling keeps the process alive, even when unreferenced. Giving them all up at
 * the same moment leaves a gap in which a finished script can exit.
 */
const dialling = new Set<Connection>()

function stopDialling(): void {
  for (const connection of dialling) connection.close(Object.assign(new Error(), { code: 'ETIMEDOUT' }))
}

function untilConnected(socket: Socket, connection: Connection): Promise<void> {
  let timer: Timer | undefined
  const limit = (stepsLeft: number) => {
    if (stepsLeft > 0) {
      timer = setTimer(serverPace, () => limit(stepsLeft - 1), DIAL_LIMIT_MS / DIAL_STEPS)
      return
    }
    stopDialling()
    // Other timers that are due now may dial again.
    setTimer(serverPace, stopDialling, 0)
  }
  dialling.add(connection)
  limit(DIAL_STEPS)
  return new Promise<void>((resolve, reject) => {
    socket.once('encrypted' in socket ? 'secureConnect' : 'connect', resolve)
    connection.onClose(() => reject(connection.closedBy))
  }).finally(() => {
    dialling.delete(connection)
    timer?.cancel()
  })
}

function createSocket({ host, port, net, tls }: Target): Socket {
  const options = { host, port, ...net, ...tls }
  const socket = tls ? connectSecure(options) : connectPlain(options as NetConnectOpts)
  return socket.setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS)
}

export async function logIn(connection: Connection, { username, password }: Credentials): Promise<void> {
  if (!username && !password) return
  await connection.ask('auth', ...(username ? [username] : []), password ?? '').catch((error) => {
    if (!/without any password configured|no password is set/.test(error.message)) throw error
  })
}

/** A connection that has logged in and chosen its database, and with `mustAnswer`, has answered a PING. */
export async function dial(
  target: Target,
  { signal, onProgress }: Attempt,
  mustAnswer: boolean,
): Promise<Connection> {
  signal.throwIfAborted()
  const socket = target.createSocket ? await target.createSocket() : createSocket(target)
  const connection = new Connection(socket)
  const close = () => connection.close()
  signal.addEventListener('abort', close)
  connection.onClose(() => signal.removeEventListener('abort', close))
  connection.onProgress = onProgress
  for (const step of ['lookup', 'connect', 'secureConnect']) socket.once(step, onProgress)
  try {
    signal.throwIfAborted()
    if (socket.connecting) await untilConnected(socket, connection)
    const credentials = (await target.credentials?.(connection)) ?? target
    await Promise.all([
      logIn(connection, credentials),
      target.db && connection.ask('select', String(target.db)),
      mustAnswer && connection.ask('ping').catch((error) => isOutage(error) && Promise.reject(error)),
    ])
  } catch (error) {
    close()
    throw error
  }
  return connection
}

/** Dials all the targets at once, so that a silent one delays nothing, and keeps the first that answers. */
export async function dialAny(targets: Target[], attempt: Attempt) {
  const rivals = targets.map(() => new AbortController())
  const abortAll = (except?: number) => rivals.forEach((rival, i) => void (i === except || rival.abort()))
  const onAbort = () => abortAll()
  const forget = () => attempt.signal.removeEventListener('abort', onAbort)
  attempt.signal.throwIfAborted()
  attempt.signal.addEventListener('abort', onAbort)
  const dials = targets.map(async (target, index) => {
    const { signal } = rivals[index] as AbortController
    return { index, target, connection: await dial(target, { ...attempt, signal }, true) }
  })
  const first = await Promise.any(dials).catch(({ errors }: AggregateError) => {
    forget()
    throw errors[0]
  })
  abortAll(first.index)
  first.connection.onClose(forget)
  return first
}
