import type { Redis, RedisOptions } from 'ioredis'
import { ignore } from '../../ignore.js'
import { setTimer, systemClock, type Timer } from '../../time/clock.js'
import type { Feed, MessageListener } from './driver.js'

/** How long the name lookup and the TCP and TLS handshakes may take. */
const DIAL_LIMIT_MS = 3000
/** The limit passes in steps, so that one long block of the event loop does not use it up. */
const DIAL_STEPS = 6
/** A connection younger than this is given the benefit of the doubt. */
const YOUTH_MS = 1000

/** With these an ioredis client connects once, resends nothing, and leaves no timer behind. */
export const SINGLE_USE = {
  lazyConnect: false,
  retryStrategy: null,
  sentinelRetryStrategy: () => null,
  sentinelCommandTimeout: DIAL_LIMIT_MS,
  reconnectOnError: null,
  failoverDetector: false,
  autoResendUnfulfilledCommands: false,
  enableAutoPipelining: false,
  enableOfflineQueue: true,
  enableReadyCheck: false,
  disableClientInfo: true,
  maintNotifications: 'disabled',
  protocol: 2,
  replyMapping: 'legacy',
  stringNumbers: false,
  connectTimeout: 0,
  disconnectTimeout: 0,
  commandTimeout: undefined,
  socketTimeout: undefined,
} satisfies RedisOptions

/** Calls `advanced` at each step of a client's next handshake. */
export function followHandshake(client: Redis, advanced: () => void): void {
  const follow = () => {
    const { stream } = client
    advanced()
    if (client.status !== 'connect' || stream === undefined) return
    stream.on('data', advanced)
    client.once('ready', () => stream.off('data', advanced))
  }
  if (client.status === 'connect') follow()
  else if (client.status !== 'ready') client.once('connect', follow)
  if (client.status !== 'connecting') return
  // The socket does not exist yet.
  setTimer(systemClock, () => client.stream?.once('lookup', advanced).once('connect', advanced), 0)
}

/**
 * A socket that is still dialling keeps the process alive, even when unreferenced. Giving them all up at
 * the same moment leaves a gap in which a finished script can exit.
 */
const dialling = new Set<Connection>()

function stopDialling(): void {
  for (const connection of dialling) connection.close(Object.assign(new Error(), { code: 'ETIMEDOUT' }))
}

/** One connection of our own, made with `SINGLE_USE`. It never keeps the process alive: awaited calls do. */
export class Connection {
  private readonly openedAt = systemClock.now()
  private dialTimer: Timer | undefined = undefined
  private wasClosed = false

  constructor(
    readonly client: Redis,
    private readonly onError: (error: unknown) => void = ignore,
  ) {
    dialling.add(this)
    this.limitDialling(DIAL_STEPS)
    // After a failed SELECT, ioredis would carry on in database 0.
    client.on('error', (error) => this.close(error))
    client.once('end', () => this.endDialling())
    client.once('connect', () => {
      this.endDialling()
      if (this.wasClosed) client.stream.destroy()
      else client.stream.unref()
    })
  }

  get isClosed(): boolean {
    return this.wasClosed || this.client.status === 'end'
  }

  get isIdle(): boolean {
    return this.client.status === 'ready' && this.client.commandQueue.length === 0
  }

  /** Closes the connection, unless it may just be slow to start. */
  abandon(): void {
    if (!dialling.has(this) && systemClock.now() - this.openedAt >= YOUTH_MS) this.close()
  }

  /** Rejects whatever is unanswered. */
  close(error?: unknown): void {
    if (this.wasClosed) return
    this.wasClosed = true
    if (error !== undefined) this.onError(error)
    this.endDialling()
    if (this.client.status !== 'end') this.client.disconnect()
    this.client.stream?.destroy()
  }

  private limitDialling(stepsLeft: number): void {
    if (stepsLeft === 0) {
      stopDialling()
      // Other timers that are due now may dial again.
      setTimer(systemClock, stopDialling, 0)
      return
    }
    this.dialTimer = setTimer(
      systemClock,
      () => this.limitDialling(stepsLeft - 1),
      DIAL_LIMIT_MS / DIAL_STEPS,
    )
  }

  private endDialling(): void {
    dialling.delete(this)
    this.dialTimer?.cancel()
  }
}

/** Uses a client made with `SINGLE_USE` for pub/sub. */
export function feedOn(client: Redis, onMessage: MessageListener): Feed {
  const connection = new Connection(client)
  client.on('message', onMessage)
  return {
    get isClosed() {
      return connection.isClosed
    },
    subscribe: (channel) => client.subscribe(channel),
    unsubscribe: (channel) => client.unsubscribe(channel),
    ping: () => client.ping(),
    close: () => connection.close(),
  }
}
