import { StoreError } from '../errors.js'
import { ignore } from '../ignore.js'
import type { Connection } from '../redis/connection.js'
import { type Address, dial, type Target } from '../redis/dial.js'
import { urlDialer } from '../redis/dialers/url.js'
import { explain, isOutage } from '../redis/faults.js'
import { parseInfo } from '../redis/handshake.js'
import { addressOf, nameOf, SlotMap, type SlotRanges } from '../redis/slot-map.js'
import { setTimer, systemClock } from '../time/clock.js'
import { formatDuration } from '../time/duration.js'

/** Bytes where the key is not valid UTF-8. */
export type Key = string | Buffer

/** Every command that an audit sends. None writes, and none reads a value. */
export type Query =
  | ['scan', cursor: string, 'count', number]
  | ['pttl', Key]
  | ['memory', 'usage', Key]
  | ['info']
  | ['cluster', 'slots']

/** A command's result, or the error that Redis answered it with. */
export type Reply = [error: Error | null, result: unknown]

function sendAll(connection: Connection, queries: Query[]): Promise<Reply[]> {
  const toBytes = (word: Key | number) =>
    Buffer.from(typeof word === 'number' ? String(word) : word).toString('latin1')
  const send = (query: Query) =>
    new Promise<Reply>((resolve) =>
      connection.send(query.map(toBytes), (error, reply) => resolve([error ?? null, reply])),
    )
  return Promise.all(queries.map(send))
}

/** One connection to one server. */
export class Server {
  readonly name: string
  private readonly attempt = new AbortController()
  private connection: Promise<Connection> | undefined = undefined
  private failure: string | undefined = undefined

  constructor(
    private readonly endpoint: Target,
    private readonly address: Address,
    private readonly timeoutMs: number,
  ) {
    this.name = nameOf(address)
  }

  /** Sends the queries in one round trip. Rejects if the server is gone, silent or serves nobody. */
  async ask(queries: Query[]): Promise<Reply[]> {
    const silence = `No answer within ${formatDuration(this.timeoutMs)}.${this.tlsHint()}`
    const timer = setTimer(systemClock, () => this.close(silence), this.timeoutMs)
    timer.keepAlive(true)
    try {
      this.connection ??= this.connect()
      const replies = await sendAll(await this.connection, queries)
      const [outage] = replies.find(([error]) => error && isOutage(error)) ?? []
      if (outage) throw outage
      return replies
    } catch (error) {
      throw this.error(this.failure ?? this.describe(error))
    } finally {
      timer.cancel()
    }
  }

  async askOne(query: Query): Promise<Reply> {
    return (await this.ask([query]))[0] as Reply
  }

  /** The fields of INFO, or undefined if it is refused. */
  async info(): Promise<Map<string, string> | undefined> {
    const [error, text] = await this.askOne(['info'])
    return error ? undefined : parseInfo(text)
  }

  error(why: string): StoreError {
    return new StoreError(`Cannot audit ${this.name}. ${why}`)
  }

  close(failure?: string): void {
    this.failure ??= failure
    this.attempt.abort()
  }

  private async connect(): Promise<Connection> {
    const target = urlDialer(this.endpoint).node(this.address)
    const connection = await dial(target, { signal: this.attempt.signal, onProgress: ignore }, false)
    connection.useBytes()
    return connection
  }

  private describe(error: unknown): string {
    const text = explain(error)
      .text.replace(" or the client's options", '')
      .replace('set tls.ca', 'add --tls-ca')
      .replace('set tls.rejectUnauthorized to false', 'add --tls-insecure')
    return `${text}${/was lost|ECONNRESET|EPIPE|EPROTO|SSL/.test(text) ? this.tlsHint() : ''}`
  }

  private tlsHint(): string {
    return this.endpoint.tls
      ? ' If the server has no TLS, use redis://.'
      : ' If the server needs TLS, use rediss://.'
  }
}

const toText = (reply: unknown): unknown =>
  Array.isArray(reply) ? reply.map(toText) : Buffer.isBuffer(reply) ? String(reply) : reply

export const hasMoved = (error: Error) => /^(MOVED|ASK) /.test(error.message)

/** The addresses of a Cluster's primaries, `'single'`, or `'unknown'` if the server will not say. */
export async function findPrimaries(
  seed: Server,
  endpoint: Target,
): Promise<Address[] | 'single' | 'unknown'> {
  const [error, reply] = await seed.askOne(['cluster', 'slots'])
  if (error === null) {
    const ranges = toText(reply) as SlotRanges
    const names = new Set(new SlotMap(ranges, endpoint).primaryOf)
    // The map names the seed for slots that nobody serves, which could be a second name for a primary.
    const served = ranges.reduce((slots, [first, last]) => slots + last - first + 1, 0)
    if (served === 16_384) return [...names].map((name) => addressOf(name, endpoint))
    throw seed.error('Some slots of the Cluster have no primary, so its keys cannot all be seen.')
  }
  if (error.message.includes('cluster support disabled')) return 'single'
  const info = await seed.info()
  const mode = info?.get('redis_mode') ?? info?.get('server_mode')
  if (mode === 'sentinel') throw seed.error("It is a Sentinel. Give the primary's URL.")
  return mode === 'standalone' ? 'single' : 'unknown'
}
