import { createHash } from 'node:crypto'
import { ignore } from '../ignore.js'
import { systemClock } from '../time/clock.js'
import type { Breaker } from './breaker.js'
import type { Call, Moment } from './call.js'
import type { Attempt } from './dial.js'
import type { Channel } from './handshake.js'
import type { Watchdog } from './watchdog.js'

/** A connection that is opening is given the benefit of the doubt for this long. */
const YOUTH_MS = { opening: 3500, open: 1000 }

export interface ShardOwner {
  readonly watchdog: Watchdog
  open(shard: Shard, attempt: Attempt): Promise<Channel>
  /** The call waited for the connection, which is open now. */
  resume(shard: Shard, call: Call): void
  onReply(shard: Shard, call: Call, error: unknown, reply: unknown): void
  /** The call's arguments could not be made, so nothing was sent. */
  onUnsendable(call: Call): void
}

/** One primary: a connection that opens when it is needed, and the calls that wait for that. */
export class Shard {
  heard: Moment = { at: 0 }
  private channel: Channel | undefined = undefined
  private attempt: AbortController | undefined = undefined
  private attemptedAt = 0
  private waiting: Call[] = []

  constructor(
    readonly name: string,
    readonly breaker: Breaker,
    private readonly owner: ShardOwner,
  ) {}

  get isOpen(): boolean {
    return this.channel !== undefined
  }

  get isUnused(): boolean {
    return this.attempt === undefined && !this.breaker.isFailing
  }

  send(call: Call): void {
    call.shard = this.name
    call.queued = this.owner.watchdog.now
    if (this.channel !== undefined) this.write(this.channel, call)
    else this.waiting.push(call)
    if (this.attempt === undefined) this.connect()
  }

  /** The server has lost its scripts, so each must be sent in full again. */
  forget(call: Call): void {
    if (typeof call.command === 'object') this.channel?.hashes.delete(call.command)
  }

  /** Closes the connection, unless it may just be slow to start. */
  abandon(): void {
    if (systemClock.now() - this.attemptedAt >= YOUTH_MS[this.channel ? 'open' : 'opening']) this.disconnect()
  }

  /** Fails the calls that are waiting or unanswered. */
  disconnect(why: unknown = new Error('The connection was given up.')): void {
    const { attempt, waiting } = this
    this.attempt = this.channel = undefined
    this.waiting = []
    attempt?.abort()
    for (const call of waiting) this.owner.onReply(this, call, why, undefined)
  }

  private connect(): void {
    const attempt = new AbortController()
    this.attempt = attempt
    this.attemptedAt = systemClock.now()
    const onProgress = () => {
      this.heard = this.owner.watchdog.now
    }
    const onEnd = (error?: unknown) => this.attempt === attempt && this.disconnect(error)
    this.owner.open(this, { signal: attempt.signal, onProgress }).then((channel) => {
      channel.connection.onClose(onEnd)
      if (this.attempt !== attempt) return
      this.channel = channel
      for (const call of this.waiting.splice(0)) this.owner.resume(this, call)
    }, onEnd)
  }

  private write(channel: Channel, call: Call): void {
    try {
      const words = wordsOf(call, channel)
      if (call.isAsking) channel.connection.send(['asking'], ignore)
      channel.connection.send(words, (error, reply) => this.owner.onReply(this, call, error, reply))
    } catch {
      this.forget(call)
      this.owner.onUnsendable(call)
    }
  }
}

/** A script's first run on a connection sends its source, so that it is not overtaken after a NOSCRIPT. */
function wordsOf({ command = 'ping', keys, args }: Call, { server, hashes }: Channel): string[] {
  const rest = typeof args === 'function' ? args(server) : args
  if (typeof command === 'string') return [command].concat(rest)
  const hash = hashes.get(command)
  if (hash !== undefined) return ['evalsha', hash, String(keys.length)].concat(keys, rest)
  hashes.set(command, createHash('sha1').update(command.source).digest('hex'))
  return ['eval', command.source, String(keys.length)].concat(keys, rest)
}
