import { ignore } from '../../ignore.js'
import type { Lease, Offer } from '../backend.js'
import type { Lane } from './lane.js'
import { SHORTEST_STAY_MS } from './limits.js'
import { type Reply, timeOf } from './protocol.js'
import { Renewed } from './renewals.js'

export class RedisLease extends Renewed implements Lease {
  readonly kind = 'lease'
  readonly epoch: string
  readonly id: number
  readonly changedAt: number
  readonly anyTagChangedAt: number
  /** The server's time at the grant, which was before `receivedAt` on the cache's clock. */
  readonly grantedAt: number
  readonly toLocal: number

  constructor(
    readonly lane: Lane,
    readonly redisKey: string,
    grant: Reply,
    readonly receivedAt: number,
    /** When the key was last invalidated, by the server's clock, or 0 if that is outside every window. */
    readonly keyChangedAt: number,
  ) {
    super()
    this.epoch = grant.head.epoch
    this.id = grant.clock
    this.grantedAt = grant.now
    // The load is dated from `receivedAt` here and from the grant in Redis, so both agree on its window.
    this.toLocal = receivedAt - grant.now
    this.changedAt = lane.changeTime(grant, keyChangedAt) + this.toLocal
    this.anyTagChangedAt = timeOf(grant.head.lastTag) + this.toLocal
  }

  renew(): void {
    this.lane.send(this.redisKey, ['renew', this.epoch, this.id]).catch(ignore)
  }
}

/** When a value's key expires. It stays through the window, to tell the next load of the last change. */
export function tillOf(offer: Offer, since: number, windowEnd: number, now: number): string {
  const usefulUntil = since + Math.floor(offer.usefulUntil - offer.since)
  return String(Math.max(usefulUntil, windowEnd, now + SHORTEST_STAY_MS))
}
