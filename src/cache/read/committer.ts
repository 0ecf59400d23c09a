import type { Claim, Lease, Shelf, Soon, Verdict } from '../../backends/backend.js'
import { ignore } from '../../ignore.js'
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
import { StrongWindows } from './strong-windows.js'

const FENCED: Claim = { kind: 'fenced' }

/** Takes a load's outcome to the backend, and to this process's copies. */
export class Committer {
  private readonly strongWindows: StrongWindows | undefined

  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly shelf: Shelf,
    private readonly copies: Copies,
    private readonly snapshots: Snapshots,
    private readonly meter: Meter,
  ) {
    this.strongWindows = settings.isStrong ? new StrongWindows(settings, clock, meter) : undefined
  }

  /** A strong key acts as fenced through the commit window, since its change may be committed at any moment. */
  fenceIfInWindow({ key }: Request, lease: Lease): Claim {
    if (!this.strongWindows?.holdsBack(key, lease.changedAt)) return lease
    void this.shelf.abandon(lease, true)
    return FENCED
  }

  /** Throws if the result cannot be served. */
  prepare(request: Request, claim: Claim, load: Load, result: unknown): Prepared {
    const { arg, key, replaces, moreTags } = request
    const { owner, budgetMs } = this.settings
    const now = this.clock.now()
    const inheritedMs = load.startedAt - load.since
    if (inheritedMs >= budgetMs && !load.isStale) throw overBudget(owner, inheritedMs, budgetMs)
    const value = load.valueFor(request, result)
    const mayBeInWindow =
      claim.kind === 'lease' &&
      load.startedAt < Math.max(claim.changedAt, claim.anyTagChangedAt) + load.windowMs
    const prepared = this.snapshots.prepare(arg, key, value, load, now, moreTags, mayBeInWindow)
    this.meter.loaded(key, prepared.snapshot, load.startedAt, now, replaces !== undefined)
    return prepared
  }

  /** Gives whether it is confirmed that no invalidation came since the load started. If later, it first calls `onLateEnd`. */
  commit(
    request: Request,
    watch: Watch,
    claim: Claim,
    load: Load,
    { snapshot, offer }: Prepared,
    onLateEnd: () => void,
  ): Soon<boolean> {
    const hasKey = stillHasKey(this.settings, request.arg, request.key)
    const canConfirm = hasKey && load.keeping === 'anywhere'
    if (claim.kind === 'lease' && !canConfirm) void this.shelf.abandon(claim, true)
    let verdict: Soon<Verdict> = hasKey && claim.kind !== 'fenced' ? 'unavailable' : 'void'
    if (claim.kind === 'lease' && canConfirm) {
      // A copy uses a proof only through the trust that a confirmed commit gives it.
      if (snapshot.followed) {
        snapshot.followed.leaseId = claim.id
        snapshot.followed.loadMs = Math.ceil(this.clock.now() - request.startedAt) + 1
      }
      verdict = this.shelf.commit(claim, offer)
    }
    return verdict instanceof Promise
      ? verdict.then((settled) => {
          request.isCutOff ||= settled === 'unavailable'
          const isConfirmed = this.conclude(request, watch, load, snapshot, settled)
          onLateEnd()
          return isConfirmed
        })
      : this.conclude(request, watch, load, snapshot, verdict)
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
    { key }: Request,
    watch: Watch,
    load: Load,
    snapshot: Snapshot,
    verdict: Verdict,
  ): boolean {
    const isConfirmed = typeof verdict === 'object'
    if (isConfirmed) {
      snapshot.applyWindow(verdict.changedAt, this.settings)
      if (snapshot.endsAt === -Infinity) this.strongWindows?.holdsBack(key, verdict.changedAt)
    } else if (snapshot.keeping !== 'nowhere') {
      snapshot.keeping = verdict === 'void' || this.settings.isStrong ? 'nowhere' : 'local'
    }
    if (snapshot.keeping !== 'nowhere' && !watch.isInvalidated && load.order > watch.keptOrder) {
      watch.keptOrder = load.order
      // While the backend is away, a copy shields the source for as long as one may outlive an invalidation.
      const trust = isConfirmed ? verdict.trust : { confirmedAt: load.startedAt, renew: ignore }
      this.copies.keep(key, snapshot, trust, load.order, this.clock.now())
    }
    return isConfirmed && !this.copies.haveChanged(snapshot.tags, load.order)
  }
}
