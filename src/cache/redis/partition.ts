import type { Trust } from '../../policy/details.js'
import type { RedisLink } from '../../redis/link.js'
import type { Script } from '../../redis/script.js'
import type { Clock } from '../../time/clock.js'
import { nextOrder } from '../order.js'
import { Feed, type FeedListener } from './feed.js'
import { CATCH_UP_SCRIPT } from './lua-head.js'
import { type Head, parseHead } from './record.js'

/** How long one measure of the server's clock is used. */
const CLOCK_MEASURE_LIFE_MS = 1000

/** What came with the results of one request. */
export interface Reply {
  /** Reads with a lower order began before the request was sent. */
  readonly order: number
  readonly head: Head
  /** Added to a server time, it gives a local time that errs toward earlier. */
  readonly toLocal: number
  /** Set if values in this reply may be kept as near copies. */
  readonly trust: Trust | undefined
  readonly results: readonly unknown[]
}

export interface PartitionContext extends FeedListener {
  readonly link: RedisLink
  readonly clock: Clock
  /** The channel and this client's id, as scripts take them. */
  readonly identity: string
}

/** The keys of a namespace that share one hash tag. A single server has one partition, and a Cluster several. */
export class Partition {
  readonly feed: Feed | undefined
  private readonly ownKeys: string[]
  private toLocal = 0
  private measuredAt = -Infinity

  constructor(
    private readonly context: PartitionContext,
    readonly index: number,
    readonly headKey: string,
  ) {
    this.ownKeys = [headKey, `${headKey}:marks`, `${headKey}:log`]
    this.feed = context.nearLagMs > 0 ? new Feed(context, (cursor) => this.catchUp(cursor)) : undefined
  }

  /** Whether `read` can date what it finds. */
  knowsServerTime(now: number): boolean {
    return now - this.measuredAt < CLOCK_MEASURE_LIFE_MS
  }

  /** Reads keys without a script, which is faster and spares the server. `keys[0]` must be the head. */
  read(keys: string[], onReply: (reply: Reply) => void, onError: (error: unknown) => void): void {
    const order = nextOrder()
    const { toLocal } = this
    const request = this.feed?.sending()
    this.context.link.command(this.headKey, 'mget', keys).then((values) => {
      const results = values as unknown[]
      const head = parseHead(results[0])
      onReply({ order, head, toLocal, trust: request && this.feed?.observe(request, head), results })
    }, onError)
  }

  /** Runs one of the cache's scripts. `args[0]` must start with the identity. */
  run(
    script: Script,
    keys: string[],
    args: string[],
    onReply: (reply: Reply) => void,
    onError: (error: unknown) => void,
  ) {
    const order = nextOrder()
    const sentAt = this.context.clock.now()
    const request = this.feed?.sending()
    const echo = `${order} `
    this.context.link.run(script, this.ownKeys.concat(keys), args.concat(String(order))).then((text) => {
      const lines = (text as string).slice(echo.length).split('\n')
      const head = parseHead(lines[1])
      // The server read its clock after we sent, and both readings are truncated.
      this.toLocal = sentAt - Number(lines[0]) - 1
      this.measuredAt = sentAt
      if (lines[2]) this.feed?.applyOwn(lines[2])
      const results = lines.slice(3)
      const missed = script === CATCH_UP_SCRIPT ? results : undefined
      const trust = request && this.feed?.observe(request, head, missed)
      onReply({ order, head, toLocal: this.toLocal, trust, results })
    }, onError)
  }

  private catchUp(cursor: number): Promise<unknown> {
    return new Promise((resolve, reject) =>
      this.run(CATCH_UP_SCRIPT, [], [this.context.identity, String(cursor)], resolve, reject),
    )
  }
}
