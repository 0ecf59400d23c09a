import { ignore } from '../ignore.js'
import { callListener } from '../listeners.js'
import { serverPace, setTimer, type Timer } from '../time/clock.js'
import type { Driver, Feed } from './drivers/driver.js'
import { explain, type Fault, isOutage } from './faults.js'

const CHECK_MS = 250
const CHECKS_PER_PING = 4
const SHORTEST_PATIENCE_MS = 1500

interface Subscription {
  readonly onMessage: (message: string) => void
}

/** All of a store's channels, on one connection that is replaced when it closes or falls silent. */
export class Subscriptions {
  private readonly channels = new Map<string, Set<Subscription>>()
  private feed: Feed | undefined = undefined
  private timer: Timer | undefined = undefined
  /** Checks are counted, not milliseconds, so that a blocked event loop does not look like silence. */
  private checksSincePong = 0
  private readonly checksToGiveUp: number
  private hasReported = false
  private isClosed = false

  constructor(
    private readonly driver: Driver,
    timeoutMs: number,
    private readonly report: (fault: Fault) => void,
  ) {
    this.checksToGiveUp = CHECKS_PER_PING + Math.max(SHORTEST_PATIENCE_MS, 3 * timeoutMs) / CHECK_MS
  }

  add(channel: string, onMessage: Subscription['onMessage']): () => void {
    if (this.isClosed) return ignore
    const subscription = { onMessage }
    const subscriptions = this.channels.get(channel) ?? new Set()
    this.channels.set(channel, subscriptions.add(subscription))
    if (this.timer === undefined) this.check()
    else if (subscriptions.size === 1) this.subscribe(channel)
    return () => {
      if (!subscriptions.delete(subscription) || subscriptions.size > 0) return
      this.channels.delete(channel)
      if (this.channels.size === 0) this.stop()
      else this.feed?.unsubscribe(channel).catch(ignore)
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
    this.dropFeed()
  }

  private dropFeed(): void {
    this.feed?.close()
    this.feed = undefined
  }

  private readonly check = (): void => {
    this.timer = setTimer(serverPace, this.check, CHECK_MS)
    const { feed } = this
    if (feed === undefined) this.open()
    else if (feed.isClosed || ++this.checksSincePong > this.checksToGiveUp) this.dropFeed()
    else if (this.checksSincePong === CHECKS_PER_PING) this.ping(feed)
  }

  private open(): void {
    this.checksSincePong = 0
    try {
      this.feed = this.driver.openFeed(this.deliver)
    } catch {
      // The client is not connected yet. The next check tries again.
    }
    for (const channel of this.channels.keys()) this.subscribe(channel)
  }

  private ping(feed: Feed): void {
    const onPong = () => {
      if (feed === this.feed) this.checksSincePong = 0
    }
    feed.ping().then(onPong, (error) => isOutage(error) || onPong())
  }

  private subscribe(channel: string): void {
    const { feed } = this
    feed?.subscribe(channel).catch((error) => {
      if (feed !== this.feed) return
      if (isOutage(error)) return this.dropFeed()
      if (this.hasReported) return
      this.hasReported = true
      this.report({
        text: `Could not subscribe, so news from other processes comes later. ${explain(error)?.text}`,
      })
    })
  }

  private readonly deliver = (channel: string, message: string): void => {
    for (const { onMessage } of this.channels.get(channel) ?? []) callListener(onMessage, message)
  }
}
