import { ignore } from '../../ignore.js'
import type { Clock } from '../../time/clock.js'
import type { Trust } from '../backend.js'
import { LOG_LENGTH } from './limits.js'
import { type Announcement, type Head, parseMessage } from './protocol.js'

const FIRST_LOG_PAGE = 32

/** What was known when a request left. */
export interface Sending {
  readonly sentAt: number
  readonly generation: number
  readonly latest: number
}

/** What following a partition takes. */
export interface Announcer {
  /** Reads the head, and has it pass through `observe`. */
  readHead(): Promise<Head>
  /** The newest announcements first. */
  readLog(count: number): Promise<string[]>
  /** Asks for published announcements to be passed to `receive`. */
  listen(): void
  apply(announcement: Announcement): void
}

/** An unbroken stretch of one partition's history. When it ends, so do all its near copies. */
interface Era extends Trust {
  readonly epoch: string
  readonly firstSeq: number
  confirmedAt: number
}

/**
 * Follows one partition's invalidations, to keep near copies coherent. Pub/sub only speeds that up: what counts
 * is the sending of the last request whose reply showed no number that has not been applied here. Reads drive
 * those requests, so an idle cache sends none.
 */
export class Coherence {
  private era: Era | undefined = undefined
  /** Counts the ends and starts of eras. */
  private generation = 0
  /** Every announcement up to this number has been applied. */
  private cursor = 0
  /** The highest number heard of. */
  private latest = 0
  /** A request that will confirm the era once the cursor has reached its number. */
  private unreached: { readonly seq: number; readonly sentAt: number } | undefined = undefined
  private isCatchingUp = false
  private triedAt = -Infinity

  constructor(
    private readonly clock: Clock,
    private readonly partition: Announcer,
  ) {}

  sending(): Sending {
    return { sentAt: this.clock.now(), generation: this.generation, latest: this.latest }
  }

  observe({ sentAt, generation, latest }: Sending, head: Head): void {
    const isCurrent = generation === this.generation
    // A number lower than one known before the request means that a lagging replica took over.
    if (head.epoch !== this.era?.epoch || (isCurrent && head.seq < latest)) {
      this.begin(isCurrent ? head : undefined)
    }
    if (!isCurrent || this.era === undefined) return
    this.latest = Math.max(this.latest, head.seq)
    if (this.cursor >= head.seq) this.era.confirmedAt = Math.max(this.era.confirmedAt, sentAt)
    else this.unreached ??= { seq: head.seq, sentAt }
  }

  /** A value that was read with this head may be kept only if no later announcement can have been skipped. */
  trustFor({ epoch, seq }: Head): Trust | undefined {
    const { era } = this
    return era?.epoch === epoch && era.firstSeq <= seq ? era : undefined
  }

  /** Gives the trust of the copies that have had every invalidation up to this head, once they have. */
  async reach(head: Head): Promise<Trust | undefined> {
    if (this.trustFor(head) && this.cursor < head.seq) await this.readMissed().catch(ignore)
    return this.cursor >= head.seq ? this.trustFor(head) : undefined
  }

  receive(announcement: Announcement): void {
    if (this.era && !this.follow(announcement)) this.catchUp()
  }

  /** Applies an announcement if it is the next in turn. Returns whether it is now known to have been applied. */
  follow(announcement: Announcement): boolean {
    const { era, cursor, unreached } = this
    const { epoch, previousSeq, seq } = announcement
    if (epoch !== era?.epoch) return false
    if (previousSeq !== cursor) return seq <= cursor && previousSeq < cursor
    this.partition.apply(announcement)
    this.cursor = seq
    this.latest = Math.max(this.latest, seq)
    if (unreached && seq >= unreached.seq) {
      era.confirmedAt = Math.max(era.confirmedAt, unreached.sentAt)
      this.unreached = undefined
    }
    return true
  }

  /** Ends the era, and starts one at `head` if there is one. */
  private begin(head: Head | undefined): void {
    if (this.era === undefined && !head?.epoch) return
    if (this.era) this.era.confirmedAt = -Infinity
    this.generation++
    this.era = this.unreached = undefined
    this.cursor = this.latest = head?.seq ?? 0
    if (!head?.epoch) return
    const renew = (pauseMs: number) => {
      if (this.era === era && this.clock.now() - this.triedAt >= pauseMs) this.catchUp()
    }
    const era: Era = { epoch: head.epoch, firstSeq: head.seq, confirmedAt: -Infinity, renew }
    this.era = era
    this.partition.listen()
  }

  private catchUp(): void {
    if (this.isCatchingUp) return
    this.isCatchingUp = true
    this.triedAt = this.clock.now()
    void this.readMissed()
      .catch(ignore)
      .then(() => {
        this.isCatchingUp = false
      })
  }

  private async readMissed(): Promise<void> {
    const sending = this.sending()
    const head = await this.partition.readHead()
    const isBehind = () => sending.generation === this.generation && this.cursor < head.seq
    for (const count of [FIRST_LOG_PAGE, LOG_LENGTH]) {
      if (!isBehind()) break
      for (const logged of (await this.partition.readLog(count)).reverse()) {
        const message = parseMessage(logged)
        if ('seq' in message) this.follow(message)
      }
    }
    // The log no longer reaches back to the cursor.
    if (isBehind()) this.begin(head)
    else if (sending.generation === this.generation) this.observe(sending, head)
  }
}
