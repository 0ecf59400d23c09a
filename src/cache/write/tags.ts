import type { Backend, Soon, Stage } from '../../backends/backend.js'
import { ignore } from '../../ignore.js'
import type { RecentChanges } from '../../memory/recent-changes.js'
import { nextOrder } from '../order.js'
import { scopes } from '../scope.js'
import type { OpenWindows } from './open-windows.js'
import { unconfirmed } from './unconfirmed.js'

/** Invalidates one cache's tags. */
export class Tags {
  constructor(
    private readonly backend: Backend,
    /** The order of each tag's last invalidation, which local copies are checked against. */
    private readonly changes: RecentChanges,
    private readonly windows: OpenWindows,
  ) {}

  /** With `reportsErrors`, a backend that is away does not fail a transaction, whose end reports that. */
  invalidate(tag: string, reportsErrors: boolean): Soon<void> {
    const transaction = scopes.current()?.transaction
    if (transaction === undefined) return this.send(tag, 'pending')
    transaction.hold(this, tag, () => this.windows.keepOpen((stage) => this.send(tag, stage)))
    const confirming = this.send(tag, 'open')
    return reportsErrors ? confirming?.catch(ignore) : confirming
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
}
