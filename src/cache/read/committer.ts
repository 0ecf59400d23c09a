import type { Claim, Shelf, Soon, Verdict } from '../../backends/backend.js'
import { ignore } from '../../ignore.js'
import { mapKey } from '../../memory/key-index.js'
import type { Clock } from '../../time/clock.js'
import { stillHasKey } from '../keys.js'
import type { Copies } from '../local/copies.js'
import type { Watch } from '../local/watches.js'
import type { Meter } from '../meter.js'
import type { Settings } from '../settings/resource.js'
import type { Snapshot } from '../snapshot.js'
import type { Prepared, Snapshots } from '../snapshots.js'
import { overBudget } from './answers.js'
import type { Load } from './load.js'
import type { Request } from './request.js'

/** Takes a load's outcome to the backend, and to this process's copies. */
export class Committer {
  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly shelf: Shelf,
    private readonly copies: Copies,
    private readonly snapshots: Snapshots,
    private readonly meter: Meter,
  ) {}

  /** Throws if the result cannot be served. */
  prepare({ arg, key, replaces }: Request, load: Load, result: unknown): Prepared {
    const { owner, budgetMs } = this.settings
    const now = this.clock.now()
    const inheritedMs = load.startedAt - load.since
    if (inheritedMs >= budgetMs && !load.isStale) throw overBudget(owner, inheritedMs, budgetMs)
    const value = load.isMany ? (result as Map<unknown, unknown>).get(mapKey(key)) : result
    const prepared = this.snapshots.prepare(arg, key, value, load, now)
    this.meter.loaded(key, prepared.snapshot.value, now - load.startedAt, replaces !== undefined)
    return prepared
  }

  /** Gives whether it is confirmed that no invalidation came since the load started. */
  commit(
    request: Request,
    watch: Watch,
    claim: Claim,
    load: Load,
    { snapshot, offer }: Prepared,
  ): Soon<boolean> {
    if (!stillHasKey(this.settings, request.arg, request.key)) {
      if (claim.kind === 'lease') void this.shelf.abandon(claim, false)
      return false
    }
    if (claim.kind === 'fenced') return false
    const receipt = claim.kind === 'lease' ? this.shelf.commit(claim, offer) : 'unavailable'
    return receipt instanceof Promise
      ? receipt.then((settled) => this.conclude(request, watch, load, snapshot, settled))
      : this.conclude(request, watch, load, snapshot, receipt)
  }

  /** Gives the lease back, and reports the failure. */
  fail(
    { key, replaces }: Request,
    claim: Claim | undefined,
    load: Load | undefined,
    error: unknown,
  ): Soon<void> {
    const loadMs = load?.hasStarted ? this.clock.now() - load.startedAt : 0
    this.meter.loadFailed(key, error, loadMs, replaces !== undefined)
    return claim?.kind === 'lease' ? this.shelf.abandon(claim, true) : undefined
  }

  private conclude(
    request: Request,
    watch: Watch,
    load: Load,
    snapshot: Snapshot,
    receipt: Verdict,
  ): boolean {
    if (receipt === 'void') return false
    const isConfirmed = receipt !== 'unavailable'
    if (isConfirmed) snapshot.endWithWindow(receipt.changedAt)
    else request.isCutOff = true
    if (!watch.isInvalidated && load.order > watch.keptOrder) {
      watch.keptOrder = load.order
      // While the backend is away, a copy shields the source for as long as one may outlive an invalidation.
      const trust = isConfirmed ? receipt.trust : { confirmedAt: load.startedAt, renew: ignore }
      this.copies.keep(request.key, snapshot, trust, load.order, this.clock.now())
    }
    return isConfirmed && !this.copies.haveChanged(snapshot.tags, load.order)
  }
}
