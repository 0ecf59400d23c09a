import type { Snapshot } from '../snapshot.js'
import type { Load } from './load.js'
import type { Request } from './request.js'

/** How a flight ended, for those who joined it. Undefined if it loaded nothing, and they must look again. */
export type Outcome =
  | {
      readonly kind: 'loaded'
      readonly snapshot: Snapshot
      readonly load: Load
      /** Whether no invalidation came between the load's start and its end. */
      readonly isConfirmed: boolean | Promise<boolean>
    }
  | { readonly kind: 'failed'; readonly error: unknown }
  | undefined

export type Phase =
  | { readonly name: 'claiming' }
  /** Another cache has the lease, for a load that started at `since`. */
  | { readonly name: 'waiting'; readonly since: number }
  | { readonly name: 'loading'; readonly load: Load; readonly admitsLatecomers: boolean }
  /** Whoever joins now waits for the commit, and then looks again. */
  | { readonly name: 'committing'; readonly done: Promise<unknown> }

const CLAIMING: Phase = { name: 'claiming' }

/** One read's attempt to get a key loaded, which other reads in this process join. */
export class Flight {
  phase = CLAIMING
  private outcome: Promise<Outcome> | undefined = undefined
  private resolve: ((outcome: Outcome) => void) | undefined = undefined

  constructor(readonly leader: Request) {}

  /** Whether its result could be recent enough for the read. */
  admits(request: Request): boolean {
    const { phase } = this
    if (request.wantsNewLoad && !this.leader.wantsNewLoad && phase.name !== 'loading') return false
    if (phase.name === 'waiting') return request.allows(phase.since)
    if (phase.name !== 'loading' || request.order < phase.load.order) return true
    return phase.admitsLatecomers && request.allows(phase.load.startedAt)
  }

  /** Whether it has found nothing cached that a read on the resource's own terms could use. */
  provesMiss(budgetMs: number): boolean {
    const { leader, phase } = this
    return (
      leader.isMiss && !leader.replaces && leader.terms.budgetMs >= budgetMs && phase.name !== 'committing'
    )
  }

  join(): Promise<Outcome> {
    if (this.phase.name === 'committing') return this.phase.done.then(() => undefined)
    this.outcome ??= new Promise((resolve) => {
      this.resolve = resolve
    })
    return this.outcome
  }

  /** Only the first call counts. */
  end(outcome: Outcome): void {
    this.resolve?.(outcome)
  }
}
