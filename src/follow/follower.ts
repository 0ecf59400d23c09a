import type { Backend, Page, Trust } from '../backends/backend.js'
import { FeedError, OptionError } from '../errors.js'
import { ignore } from '../ignore.js'
import { inNoContext } from '../no-context.js'
import { type Clock, serverPace, setTimer, sleep, type Timer } from '../time/clock.js'
import { CLOSED, type FeedStatus, type FeedUser, IDLE, noProof, type OpenFeed } from './feed.js'
import { disproofOf, type Plan } from './plan.js'
import { MAX_PLANS, type Mode, Poller, type Wanted } from './poller.js'
import type { LoadSpan } from './progress.js'

/** Polling goes on for this long after the last read. */
const LINGER_MS = 2000
/** The first read after a pause waits this long for a poll, which may save it a load, or show it a change. */
const FIRST_WAIT_MS = 250
/** After a poll has failed, this process leaves polling to the others for a while. */
const BACK_OFF_MS = { first: 200, longest: 2000 }
const MAX_ATTEMPTS = { poll: 3, sync: 30 }
const STALLED = noProof('stalled', 'The last poll is overdue.')

/** A resource's use of one plan. */
export interface Subscription extends Wanted {
  /** Whether its reads may go on without waiting for a round. */
  isAwake: boolean
  /** Whether `verify` has found that the plan does not cover all that the loader reads. */
  isDisproved: boolean
  readAt: number
  /** Is called after each round. */
  review(): void
  status(): FeedStatus
}

/** Follows one feed for one cache, while that is being read. */
export class Follower implements FeedUser {
  private readonly poller: Poller
  private readonly subscriptions = new Set<Subscription>()
  private readAt = -Infinity
  private wokeAt = 0
  private fault: FeedStatus | undefined = undefined
  private backOffMs = 0
  private pollsAgainAt = 0
  /** Rounds run one at a time. This settles when the last that was asked for has ended. */
  private lastRound: Promise<unknown> = Promise.resolve()
  private nextSync: Promise<void> | undefined = undefined
  private waking: Promise<void> | undefined = undefined
  private timer: Timer | undefined = undefined
  private isClosed = false

  constructor(
    readonly feed: OpenFeed,
    backend: Backend,
    private readonly clock: Clock,
    private readonly inBackground: (work: Promise<unknown>, onRefusal?: () => void) => void,
  ) {
    if (!backend.openLedger) throw new OptionError('follows needs a store whose backend has openLedger.')
    this.poller = new Poller(feed.source, feed.everyMs, backend.openLedger.bind(backend))
    this.isClosed = feed.isClosed
    feed.users.add(this)
  }

  /** The name of the ledger, whose page a read from the backend should fetch with its value. */
  get ledgerName(): string | undefined {
    return this.isClosed ? undefined : this.poller.ledger?.name
  }

  subscribe(subscription: Subscription): void {
    subscription.readAt = this.clock.now()
    this.subscriptions.add(subscription)
    const [oldest] = this.subscriptions
    if (oldest && this.subscriptions.size > MAX_PLANS / 2) this.unsubscribe(oldest)
  }

  /** Gives false if the read should `wake` this first. */
  noteRead(subscription: Subscription, now: number): boolean {
    if (now - this.readAt >= LINGER_MS) {
      this.wokeAt = now
      for (const each of this.subscriptions) each.isAwake = false
    }
    this.readAt = subscription.readAt = now
    return subscription.isAwake || this.isClosed
  }

  /** Starts a round. Resolves when that has ended, or is not worth waiting for. */
  wake(subscription: Subscription): Promise<void> {
    this.subscribe(subscription)
    this.waking ??= inNoContext(async () => {
      let limit: Timer | undefined
      await new Promise<void>((resolve) => {
        limit = setTimer(serverPace, resolve, this.fault ? 0 : FIRST_WAIT_MS)
        limit.keepAlive(true)
        void this.tick().then(resolve)
      })
      limit?.cancel()
      this.waking = undefined
    })
    this.inBackground(this.lastRound)
    return this.waking.then(() => {
      subscription.isAwake = true
    })
  }

  /** Until when a value that was loaded in this span is proved unchanged, if `page` still has it undropped. */
  provenAt(page: Page | undefined, plan: Plan, span: LoadSpan): number {
    if (page === undefined || this.isClosed) return -Infinity
    const progress = this.poller.progressOf(page)
    return progress.covers(plan, span) ? Math.floor(progress.provenAt + page.toLocal) : -Infinity
  }

  /** Whether the column of one of the plan's targets is known to be able to hold the value. */
  canHold({ id }: Plan, target: number, value: string): boolean {
    const { source } = this.feed
    if (source.canHold === undefined) return true
    const [page] = this.poller.pages
    const type = page && this.poller.progressOf(page).standings.get(id)?.types?.[target]
    return typeof type === 'string' && type !== '' && source.canHold(type, value)
  }

  /** The newest page whose drops have reached the copies that have this trust. */
  pageFor(trust: Trust): Page | undefined {
    return this.poller.ledger?.heardBy(trust)
  }

  /** A proof that is older than this has missed several polls. */
  get overdueMs(): number {
    return 500 + 4 * this.feed.everyMs
  }

  statusOf({ id }: Plan): FeedStatus {
    if (this.isClosed) return CLOSED
    const now = this.clock.now()
    let proofAgeMs = this.poller.pages.length > 0 ? 0 : Infinity
    for (const page of this.poller.pages) {
      const { standings, provenAt } = this.poller.progressOf(page)
      const { gap, provesAfter } = standings.get(id) ?? {}
      if (gap) return this.fault ?? noProof(gap.reason, gap.message)
      proofAgeMs = Math.max(proofAgeMs, provesAfter === undefined ? Infinity : now - provenAt - page.toLocal)
    }
    if (proofAgeMs <= this.overdueMs)
      return { proofAgeMs: Math.ceil(proofAgeMs), reason: undefined, message: undefined }
    return this.fault ?? (this.isWanted() && now - this.wokeAt > this.overdueMs ? STALLED : IDLE)
  }

  statuses(): FeedStatus[] {
    return [...this.subscriptions].map((subscription) => subscription.status())
  }

  /** Calls that come before its round has begun share it. */
  sync(): Promise<void> {
    this.nextSync ??= this.afterLastRound(async () => {
      this.nextSync = undefined
      await this.run('sync')
    })
    return this.nextSync
  }

  async close(): Promise<void> {
    this.isClosed = true
    this.timer?.cancel()
    this.feed.users.delete(this)
    for (const subscription of this.subscriptions) subscription.review()
    // So that the user can close the database next. A poll that hangs is not waited for.
    const limit = new Promise<void>((resolve) => setTimer(serverPace, resolve, FIRST_WAIT_MS))
    await Promise.race([this.lastRound, limit])
  }

  /** One round, and unless nothing has been read lately, a timer for the next. */
  private tick(): Promise<void> {
    return this.afterLastRound(async () => {
      const { clock, poller, feed } = this
      const startedAt = clock.now()
      this.timer?.cancel()
      await this.run(startedAt < this.pollsAgainAt ? 'watch' : 'poll').catch(ignore)
      if (this.isClosed || !(this.isWanted() || poller.hasTurn)) return
      // Those who only watch need the proof less often than the poller has to pass changes on.
      const periodMs = poller.hasTurn ? feed.everyMs : 2 * feed.everyMs
      // These rounds belong to no request, so it is no news if the host refuses to wait for them.
      const next = () => this.inBackground(this.tick(), ignore)
      this.timer = setTimer(clock, next, Math.max(1, startedAt + periodMs - clock.now()))
    })
  }

  /** Its next read subscribes it again. */
  private unsubscribe(subscription: Subscription): void {
    subscription.isAwake = false
    this.subscriptions.delete(subscription)
  }

  private isWanted(): boolean {
    return this.clock.now() - this.readAt < LINGER_MS
  }

  private afterLastRound(work: () => Promise<void>): Promise<void> {
    const round = inNoContext(() => this.lastRound.then(work))
    this.lastRound = round.catch(ignore)
    return round
  }

  private async run(mode: Mode): Promise<void> {
    if (this.isClosed) return
    const { subscriptions } = this
    const now = this.clock.now()
    // Code that has been replaced, as in development, leaves plans that nobody reads.
    for (const each of subscriptions) if (now - each.readAt > each.lifeMs + LINGER_MS) this.unsubscribe(each)
    try {
      await this.untilUncrossed(mode)
      if (mode === 'watch') return
      this.fault = undefined
      this.backOffMs = 0
    } catch (error) {
      this.fault = noProof(
        error instanceof FeedError ? error.reason : 'store-failed',
        (error as Error).message,
      )
      if (error instanceof FeedError) {
        this.backOffMs = Math.min(2 * this.backOffMs || BACK_OFF_MS.first, BACK_OFF_MS.longest)
        this.pollsAgainAt = this.clock.now() + this.backOffMs
      }
      throw error
    } finally {
      for (const subscription of subscriptions) subscription.review()
    }
  }

  private async untilUncrossed(mode: Mode): Promise<void> {
    const keepsTurn = this.isWanted()
    const wanted = [...this.subscriptions].flatMap(({ plan, lifeMs, isDisproved }) =>
      (isDisproved ? [plan, disproofOf(plan)] : [plan]).map((plan) => ({ plan, lifeMs })),
    )
    for (let attempt = 1; !(await this.poller.round(wanted, mode, keepsTurn)); attempt++) {
      if (mode !== 'sync' && attempt >= MAX_ATTEMPTS.poll) return
      if (attempt >= MAX_ATTEMPTS.sync)
        throw new FeedError('Other processes kept crossing the poll.', 'stalled')
      if (attempt > 1) await sleep(serverPace, Math.random() * 4 * attempt)
    }
  }
}
