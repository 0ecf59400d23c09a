import type { Backend, Soon, Stage } from '../../backends/backend.js'
import { ignore } from '../../ignore.js'
import type { RecentChanges } from '../../memory/recent-changes.js'
import { type Clock, setTimer, type Timer } from '../../time/clock.js'
import { nextOrder } from '../order.js'
import { scopes } from '../scope.js'
import { LONGEST_FENCE_MS } from './fences.js'
import type { Hold } from './transaction.js'
import { unconfirmed } from './unconfirmed.js'

/** A tag's window is opened again when this share of it has passed. */
const RENEW_AT = 2 / 3

/** Invalidates one cache's tags. */
export class Tags {
  /** The shortest commit window among the resources that have one. */
  commitWindowMs = Infinity
  isClosed = false

  constructor(
    private readonly clock: Clock,
    private readonly backend: Backend,
    /** The order of each tag's last invalidation, which local copies are checked against. */
    private readonly changes: RecentChanges,
  ) {}

  invalidate(tag: string): Soon<void> {
    const transaction = scopes.current()?.transaction
    transaction?.hold(this, tag, () => this.keepWindowOpen(tag))
    return this.send(tag, transaction ? 'open' : 'pending')
  }

  private send(tag: string, stage: Stage): Soon<void> {
    const forget = () => this.changes.record(tag, nextOrder())
    forget()
    // A read that overtook the invalidation may have kept the old value meanwhile.
    return this.backend
      .invalidateTag(tag, stage)
      ?.finally(forget)
      .catch((error) => Promise.reject(unconfirmed('invalidateTag', error)))
  }

  /** A tag has no fence. If the process dies just after its commit, the last window is what drops the old values. */
  private keepWindowOpen(tag: string): Hold {
    const { clock } = this
    const giveUpAt = clock.now() + LONGEST_FENCE_MS
    let timer: Timer | undefined
    const plan = () => {
      if (this.commitWindowMs < Infinity) timer = setTimer(clock, renew, this.commitWindowMs * RENEW_AT)
    }
    const renew = () => {
      if (this.isClosed || clock.now() >= giveUpAt) return
      this.send(tag, 'open')?.catch(ignore)
      plan()
    }
    plan()
    return {
      begun: undefined,
      end: () => {
        timer?.cancel()
        return this.send(tag, 'committed')
      },
    }
  }
}
