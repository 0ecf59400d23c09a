import type { Trust } from '../../policy/details.js'
import type { Clock } from '../../time/clock.js'
import type { Head } from './record.js'

export interface FeedListener {
  readonly clock: Clock
  /** `maxInvalidationLag`, or 0 without near copies. */
  readonly nearLagMs: number
  /** Drops the near copies that one change names. */
  apply(change: string): void
  /** Asks for messages to be passed to `receive`. */
  listen(): void
}

/** What was known when a request left. */
interface Request {
  readonly sentAt: number
  readonly generation: number
  readonly latest: number
}

/** An unbroken stretch of one partition's history. When it ends, so do all its near copies. */
interface Era extends Trust {
  readonly epoch: string
  until: number
  renewAt: number
}

/**
 * Follows one partition's invalidations, to keep near copies coherent. Messages only speed that up: near
 * copies are trusted for `maxInvalidationLag` from the sending of the last request whose reply showed no
 * sequence number that has not been applied here. Reads drive those requests, so an idle cache sends none.
 */
export class Feed {
  private era: Era | undefined = undefined
  /** Counts the ends and starts of eras. */
  private generation = 0
  /** Every invalidation up to this number has been applied. */
  private cursor = 0
  /** The highest number heard of. */
  private latest = 0
  private isCatchingUp = false
  private restUntil = -Infinity

  constructor(
    private readonly listener: FeedListener,
    private readonly fetchLog: (cursor: number) => Promise<unknown>,
  ) {}

  sending(): Request {
    return { sentAt: this.listener.clock.now(), generation: this.generation, latest: this.latest }
  }

  /** Takes in a reply's head, and returns the trust under which the reply's values may be kept. */
  observe(request: Request, head: Head, missed?: string[]): Trust | undefined {
    const isCurrent = request.generation === this.generation
    // A number lower than one known before the request means that a lagging replica took over.
    if (head.epoch !== this.era?.epoch || (isCurrent && head.seq < request.latest)) {
      this.begin(isCurrent ? head : undefined)
    } else if (missed) {
      for (const message of missed.reverse()) this.follow(message)
      if (this.cursor < head.seq && isCurrent) this.begin(head)
    }
    const { era } = this
    if (era === undefined) return undefined

    const { nearLagMs } = this.listener
    if (this.cursor >= head.seq && isCurrent) {
      era.until = Math.max(era.until, request.sentAt + nearLagMs)
      era.renewAt = Math.max(era.renewAt, request.sentAt + Math.min(nearLagMs / 3, 1000))
    } else if (request.sentAt >= era.renewAt) {
      this.catchUp()
    }
    // An overtaken reply may hold a value whose invalidation has already been applied.
    if (head.seq < this.latest) return undefined
    this.latest = head.seq
    return era
  }

  /** Takes in a published message. */
  receive(message: string): void {
    if (this.era && !this.follow(message)) this.catchUp()
  }

  /** Takes in the message of our own request, which must take effect here even if it is out of turn. */
  applyOwn(message: string): void {
    if (!this.follow(message)) for (const change of message.split('\t').slice(4)) this.listener.apply(change)
  }

  /** Applies a message if it is the next in turn. Returns whether it is now known to have been applied. */
  private follow(message: string): boolean {
    const [, epoch, previous, seq, ...changes] = message.split('\t')
    if (epoch !== this.era?.epoch) return false
    if (Number(previous) !== this.cursor) return Number(seq) <= this.cursor && Number(previous) < this.cursor
    for (const change of changes) this.listener.apply(change)
    this.cursor = Number(seq)
    this.latest = Math.max(this.latest, this.cursor)
    return true
  }

  /** Ends the era, and starts one at `head` if there is one. */
  private begin(head: Head | undefined): void {
    if (this.era === undefined && !head?.epoch) return
    if (this.era) this.era.until = this.era.renewAt = -Infinity
    this.generation++
    this.era = undefined
    this.cursor = this.latest = head?.seq ?? 0
    if (!head?.epoch) return
    const era: Era = {
      epoch: head.epoch,
      until: -Infinity,
      renewAt: -Infinity,
      renew: () => this.era === era && this.catchUp(),
    }
    this.era = era
    this.listener.listen()
  }

  private catchUp(): void {
    const { clock, nearLagMs } = this.listener
    const { era } = this
    if (this.isCatchingUp || era === undefined || clock.now() < this.restUntil) return
    this.isCatchingUp = true
    const pauseMs = Math.min(nearLagMs / 10, 1000)
    // Meanwhile, reads need not ask again.
    era.renewAt = Math.min(era.until, Math.max(era.renewAt, clock.now() + pauseMs))
    void this.fetchLog(this.cursor)
      .catch(() => {
        this.restUntil = clock.now() + pauseMs
      })
      .then(() => {
        this.isCatchingUp = false
      })
  }
}
