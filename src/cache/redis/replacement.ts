import type { TableKey } from '../../memory/table.js'
import { nextOrder } from '../order.js'
import type { Snapshot } from '../snapshot.js'
import { unconfirmed } from '../writer.js'
import type { Operation } from './lane.js'
import { leaseIn } from './lease.js'
import type { RedisTier } from './tier.js'

/**
 * A `set` on a link that never resends. It invalidates the key and takes its lease in one step, then stores
 * the value as a load would, so that a command that arrives after its deadline stores nothing.
 */
export class Replacement implements Operation {
  readonly command: string
  private readonly token: string
  private readonly order = nextOrder()

  constructor(
    private readonly tier: RedisTier,
    readonly key: TableKey,
    private readonly snapshot: Snapshot,
    private readonly resolve: () => void,
    private readonly reject: (error: unknown) => void,
  ) {
    this.token = tier.newToken()
    this.command = `seize\t${this.token}\t`
    tier.replacements.set(key, this)
  }

  done(result: string): void {
    const { tier, key, snapshot } = this
    const { clock, entries } = tier.core
    const lease = leaseIn(result, key, this.token)
    if (lease === undefined) {
      this.leave()
      this.resolve()
      return
    }
    // The old value is gone by now, so a failure to store the new one leaves only a miss.
    tier.store(lease, this.isOvertaken() ? undefined : snapshot, clock.now(), (stored) => {
      // A full server refuses the value, and readers must not wait for it.
      if (stored === 'failed') tier.sendAndForget(key, 'drop\t\t')
      if (typeof stored === 'object' && stored.trust && !this.isOvertaken())
        entries.keep(key, snapshot, clock.now(), stored.trust)
      this.leave()
      this.resolve()
    })
  }

  failed(error: unknown): void {
    this.leave()
    this.tier.startWrite([this.key]).dropLater(this.key)
    this.reject(unconfirmed(this.tier.core.settings.owner, error))
  }

  private get isLatest(): boolean {
    return this.tier.replacements.get(this.key) === this
  }

  /** A later change by this process may have reached Redis first. */
  private isOvertaken(): boolean {
    const { writer, shared } = this.tier.core
    return (
      !this.isLatest || writer.isFenced(this.key) || shared.tags.changedSince(this.snapshot.tags, this.order)
    )
  }

  private leave(): void {
    if (this.isLatest) this.tier.replacements.delete(this.key)
  }
}
