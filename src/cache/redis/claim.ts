import { LoadTimeoutError } from '../../errors.js'
import type { TableKey } from '../../memory/table.js'
import { serverPace, sleep } from '../../time/clock.js'
import { formatDuration } from '../../time/duration.js'
import type { Flight } from '../flight.js'
import type { Read } from '../read.js'
import type { Snapshot } from '../snapshot.js'
import type { Operation } from './lane.js'
import { leaseIn } from './lease.js'
import { LEASE_MS } from './lua-head.js'
import type { Reply } from './partition.js'
import { StoredValue } from './record.js'
import type { RedisTier } from './tier.js'

const POLL_MS = 8
/** After this long, a few more milliseconds matter less than the load on Redis. */
const SLOW_POLL = { afterMs: 3000, everyMs: 48 }
/** Leases that end without a value, as under constant writes, must not starve a waiter. */
const MAX_HOLDERS_AWAITED = 3

const pauses = new Map<number, Promise<void>>()

/** All who wait share a timer, so that their next questions go in one batch. */
function sharedPause(ms: number): Promise<void> {
  const pause = pauses.get(ms) ?? sleep(serverPace, ms).then(() => void pauses.delete(ms))
  pauses.set(ms, pause)
  return pause
}

/** A flight's dealings with Redis until it has a value, or the right to load, or has to load without. */
export class Claim implements Operation {
  readonly key: TableKey
  command = ''
  private readonly token: string
  /** Values and leases granted up to this time have been seen, and will not do. */
  private refusedGrant: number
  private awaitedGrant = 0
  private holdersAwaited = 0
  private waitingSince = 0

  constructor(
    private readonly tier: RedisTier,
    private readonly flight: Flight,
  ) {
    this.key = flight.key
    this.token = tier.newToken()
    this.refusedGrant = flight.reads[0]?.refusedGrant ?? 0
  }

  send(): void {
    this.command = `claim\t${this.token}\t${this.refusedGrant}`
    // Not at once, so that the reads of one tick still share the load.
    if (this.tier.isBehindOn(this.key)) void Promise.resolve().then(() => this.failed())
    else this.tier.submit(this)
  }

  done(result: string, reply: Reply): void {
    const { flight, tier } = this
    const now = flight.core.clock.now()
    if (result[0] === 'V') {
      this.found(new StoredValue(result, 1, result.length), reply, now)
      return
    }
    if (!flight.isMiss && !flight.isRefresh) tier.noteRead(false)
    flight.lease = leaseIn(result, this.key, this.token)
    if (result[0] === 'B') {
      this.busy(Number(result.slice(1)), reply, now)
    } else if (flight.lease) {
      tier.hold(flight.lease)
      flight.load(now)
    } else {
      this.loadWithoutLease(now)
    }
  }

  failed(): void {
    const { flight } = this
    flight.isCutOff = true
    for (const read of flight.reads) read.skipsRedis = true
    this.loadWithoutLease(flight.core.clock.now())
  }

  private found(stored: StoredValue, reply: Reply, now: number): void {
    const { flight, tier } = this
    const { reader } = flight.core
    const snapshot = tier.adopt(
      flight.arg,
      this.key,
      stored,
      flight.isSpoilt ? { ...reply, trust: undefined } : reply,
      now,
    )
    if (snapshot) {
      if (!flight.isMiss) tier.noteRead(stored.isVouchedForBy(reply.head))
      // The reply says nothing about invalidations after the request, so later reads ask again.
      flight.answerThose((read) => read.order < reply.order && this.serve(read, snapshot, now))
      if (this.isWanted(snapshot, reply, now)) {
        for (const read of flight.end()) reader.dispatch(read, now)
        return
      }
    }
    this.refusedGrant = Math.max(stored.grantedMicros, this.refusedGrant + 1)
    this.send()
  }

  private serve(read: Read, snapshot: Snapshot, now: number): boolean {
    const { reader } = this.flight.core
    // Like any joined load, the awaited one need only be within the budget.
    if (this.holdersAwaited === 0 || snapshot.isStale || !read.allows(snapshot.since)) {
      return reader.offer(read, snapshot, 'redis', now)
    }
    reader.answer(read, snapshot, 'redis', false)
    return true
  }

  /** Whether the value leaves this flight nothing to load. */
  private isWanted(snapshot: Snapshot, reply: Reply, now: number): boolean {
    const { reads, replaces } = this.flight
    if (replaces === undefined) return reads.every((read) => read.order > reply.order)
    // Two datings of one load differ by up to a round trip.
    return snapshot.since > replaces.since + POLL_MS && now < snapshot.expiryBy(now) - snapshot.leadMs
  }

  private busy(grantedMicros: number, reply: Reply, now: number): void {
    const { flight } = this
    const since = Math.floor(grantedMicros / 1000) + reply.toLocal
    if (!flight.reads.every((read) => read.allows(since))) {
      this.refusedGrant = grantedMicros
      this.send()
      return
    }
    if (this.holdersAwaited === 0) this.waitingSince = serverPace.now()
    if (grantedMicros !== this.awaitedGrant) this.holdersAwaited++
    this.awaitedGrant = grantedMicros
    flight.noteMiss()

    const waitedMs = serverPace.now() - this.waitingSince
    const { loadTimeoutMs, owner } = flight.core.settings
    // Not before the lease of a holder that died has run out.
    if (waitedMs > Math.max(loadTimeoutMs, LEASE_MS + POLL_MS)) {
      const message = `${owner}: another process's load did not settle after ${formatDuration(loadTimeoutMs)} (loadTimeout).`
      flight.failed(new LoadTimeoutError(message), now)
    } else if (this.holdersAwaited > MAX_HOLDERS_AWAITED || flight.core.shared.isClosed) {
      this.loadWithoutLease(now)
    } else {
      void sharedPause(waitedMs > SLOW_POLL.afterMs ? SLOW_POLL.everyMs : POLL_MS).then(() => this.send())
    }
  }

  private loadWithoutLease(now: number): void {
    const { flight } = this
    if (flight.replaces === undefined) {
      flight.load(now)
      return
    }
    flight.core.reader.stopRefreshing(this.key, flight.replaces, now)
    flight.end()
  }
}
