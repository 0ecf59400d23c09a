import { ignore } from '../ignore.js'
import { callListener } from '../listeners.js'
import { serverPace, setTimer, type Timer } from '../time/clock.js'
import type { Connection } from './connection.js'
import type { StoreEvents } from './events.js'
import { explain, isOutage } from './faults.js'
import type { Topology } from './topology.js'

const CHECK_MS = 250
const CHECKS_PER_PING = 4
const SHORTEST_PATIENCE_MS = 1500

type Listener = (message: string) => void

/** All of a store's channels, on one connection that is replaced when it closes or falls silent. */
export class Subscriptions {
  private readonly channels = new Map<string, Set<Listener>>()
  private attempt: AbortController | undefined = undefined
  private connection: Connection | undefined = undefined
  private timer: Timer | undefined = undefined
  /** Checks are counted, not milliseconds, so that a blocked event loop does not look like silence. */
  private silentChecks = 0
  private readonly checksToGiveUp: number
  private hasReported = false
  private isClosed = false

  constructor(
    private readonly topology: Topology,
    timeoutMs: number,
    private readonly events: StoreEvents,
  ) {
    this.checksToGiveUp = CHECKS_PER_PING + Math.max(SHORTEST_PATIENCE_MS, 3 * timeoutMs) / CHECK_MS
  }

  add(channel: string, onMessage: Listener): () => void {
    if (this.isClosed) return ignore
    const listeners = this.channels.get(channel) ?? new Set()
    this.channels.set(channel, listeners.add(onMessage))
    if (this.timer === undefined) this.check()
    else if (listeners.size === 1) this.subscribe(channel)
    return () => {
      if (!listeners.delete(onMessage) || listeners.size > 0) return
      this.channels.delete(channel)
      if (this.channels.size === 0) this.stop()
      else this.connection?.send(['unsubscribe', channel], ignore)
    }
  }

  close(): void {
    this.isClosed = true
    this.channels.clear()
    this.stop()
  }

  private stop(): void {
    this.timer?.cancel()
    this.timer = undefined
    this.disconnect()
  }

  private disconnect(): void {
    const { attempt } = this
    this.attempt = this.connection = undefined
    attempt?.abort()
  }

  private readonly check = (): void => {
    this.timer = setTimer(serverPace, this.check, CHECK_MS)
    if (this.attempt === undefined) this.open()
    else if (++this.silentChecks > this.checksToGiveUp) this.disconnect()
    else if (this.silentChecks === CHECKS_PER_PING) this.connection?.send(['ping'], ignore)
  }

  private open(): void {
    const attempt = new AbortController()
    const onProgress = () => {
      this.silentChecks = 0
    }
    const onEnd = () => attempt === this.attempt && this.disconnect()
    this.attempt = attempt
    onProgress()
    this.topology.openAny({ signal: attempt.signal, onProgress }).then(({ connection }) => {
      connection.onClose(onEnd)
      if (attempt !== this.attempt) return
      this.connection = connection
      connection.onMessage = this.deliver
      for (const channel of this.channels.keys()) this.subscribe(channel)
    }, onEnd)
  }

  private subscribe(channel: string): void {
    const { connection } = this
    connection?.send(['subscribe', channel], (error) => {
      if (error === undefined) return
      if (isOutage(error)) return connection.close()
      if (this.hasReported) return
      this.hasReported = true
      const { text, reason } = explain(error)
      const consequence = 'Could not subscribe, so news from other processes comes later.'
      this.events.report({ text: `${consequence} ${text}`, reason }, true)
    })
  }

  private readonly deliver = (channel: string, message: string): void => {
    for (const onMessage of this.channels.get(channel) ?? []) callListener(onMessage, message)
  }
}
