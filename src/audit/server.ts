import { Redis } from 'ioredis'
import { StoreError } from '../errors.js'
import { SINGLE_USE } from '../redis/drivers/connection.js'
import { addressOf, nameOf, SlotMap, type SlotRanges } from '../redis/drivers/slot-map.js'
import { type Address, type Endpoint, tlsFor } from '../redis/drivers/url.js'
import { explain, isOutage, messageOf } from '../redis/faults.js'
import { setTimer, systemClock } from '../time/clock.js'
import { formatDuration } from '../time/duration.js'

/** Bytes where the key is not valid UTF-8. */
export type Key = string | Buffer

/** Every command that an audit sends. None writes, and none reads a value. */
export type Query =
  | ['scanBuffer', cursor: string, 'count', number]
  | ['pttl', Key]
  | ['memory', 'usage', Key]
  | ['info']
  | ['cluster', 'slots']

/** A command's result, or the error that Redis answered it with. */
export type Reply = [error: Error | null, result: unknown]

/** One connection to one server. */
export class Server {
  readonly name: string
  private readonly client: Redis
  private failure: string | undefined = undefined

  constructor(
    private readonly endpoint: Endpoint,
    address: Address,
    private readonly timeoutMs: number,
  ) {
    this.name = nameOf(address)
    this.client = new Redis({ ...SINGLE_USE, ...endpoint, ...address, tls: tlsFor(endpoint, address) })
    this.client.on('error', (error) => this.close(this.describe(error)))
  }

  /** Sends the queries in one round trip. Rejects if the server is gone, silent or serves nobody. */
  async ask(queries: Query[]): Promise<Reply[]> {
    const silence = `No answer within ${formatDuration(this.timeoutMs)}.${this.tlsHint()}`
    const timer = setTimer(systemClock, () => this.close(silence), this.timeoutMs)
    const replies = (await this.client.pipeline(queries).exec()) ?? []
    timer.cancel()
    // A key that has moved to another shard concerns only itself.
    const [outage] = replies.find(([error]) => error && isOutage(error) && !hasMoved(error)) ?? []
    if (outage) throw this.error(this.failure ?? this.describe(outage))
    return replies
  }

  async askOne(query: Query): Promise<Reply> {
    return (await this.ask([query]))[0] as Reply
  }

  /** The fields of INFO, or undefined if it is refused. */
  async info(): Promise<Map<string, string> | undefined> {
    const [error, text] = await this.askOne(['info'])
    if (error) return undefined
    return new Map(
      [...String(text).matchAll(/^(\w+):(.*)$/gm)].map(([, name = '', value = '']) => [name, value]),
    )
  }

  error(why: string): StoreError {
    return new StoreError(`Cannot audit ${this.name}. ${why}`)
  }

  close(failure?: string): void {
    this.failure ??= failure
    if (this.client.status !== 'end') this.client.disconnect()
    this.client.stream?.destroy()
  }

  private describe(error: unknown): string {
    const text = explain(error)
      ?.text.replace(" or the client's options", '')
      .replace('set tls.ca', 'add --tls-ca')
    const wasCut = text === undefined || /ECONNRESET|EPIPE|SSL/.test(text)
    return `${text ?? 'The connection was closed.'}${wasCut ? this.tlsHint() : ''}`
  }

  private tlsHint(): string {
    return this.endpoint.tls
      ? ' If the server has no TLS, use redis://.'
      : ' If the server needs TLS, use rediss://.'
  }
}

export const hasMoved = (error: Error) => /^(MOVED|ASK) /.test(error.message)

/** The addresses of a Cluster's primaries, `'single'`, or `'unknown'` if the server will not say. */
export async function findPrimaries(
  seed: Server,
  endpoint: Endpoint,
): Promise<Address[] | 'single' | 'unknown'> {
  const [error, ranges] = await seed.askOne(['cluster', 'slots'])
  if (error === null) {
    const names = new Set(new SlotMap(ranges as SlotRanges, endpoint).primaryOf)
    // The map names the seed for slots that nobody serves, which could be a second name for a primary.
    const served = (ranges as SlotRanges).reduce((slots, [first, last]) => slots + last - first + 1, 0)
    if (served === 16_384) return [...names].map((name) => addressOf(name, endpoint))
    throw seed.error('Some slots of the Cluster have no primary, so its keys cannot all be seen.')
  }
  if (messageOf(error).includes('cluster support disabled')) return 'single'
  const info = await seed.info()
  const mode = info?.get('redis_mode') ?? info?.get('server_mode')
  if (mode === 'sentinel') throw seed.error("It is a Sentinel. Give the primary's URL.")
  return mode === 'standalone' ? 'single' : 'unknown'
}
