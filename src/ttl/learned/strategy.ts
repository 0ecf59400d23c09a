import type { StaleEstimate, Tracker, TtlStrategy } from '../strategy.js'
import { ChangeRates } from './change-rates.js'
import { Ledger } from './ledger.js'
import { LearnedTracker, type Learner } from './tracker.js'

export interface LearnedSettings {
  readonly strategy: 'learned'
  readonly target: number
  readonly changesEveryMs: number | undefined
  readonly fingerprint: ((value: unknown) => unknown) | undefined
}

/** Spends loads where they prevent the most stale reads, and as many as the target needs. */
export class LearnedStrategy implements TtlStrategy, Learner {
  readonly rates: ChangeRates
  readonly ledger: Ledger
  processes = 1
  private loadsSeen = 1
  private ownLoads = 1

  constructor(
    readonly settings: LearnedSettings,
    readonly budgetMs: number,
    readonly random: () => number,
    private readonly startedAt: number,
  ) {
    const { changesEveryMs, target } = settings
    this.rates = new ChangeRates(changesEveryMs && budgetMs / changesEveryMs)
    this.ledger = new Ledger(target, budgetMs, startedAt)
  }

  newTracker(now: number): Tracker {
    // A key that has not been read since the resource began is probably not read often.
    return new LearnedTracker(this, now, Math.min(now - this.startedAt, this.budgetMs))
  }

  staleEstimate(): StaleEstimate {
    return this.ledger.estimate()
  }

  countLoads(own: number, byOthers: number): void {
    this.ownLoads = this.ownLoads * 0.999 + own
    this.loadsSeen = this.loadsSeen * 0.999 + own + byOthers
    this.processes = this.loadsSeen / (this.ownLoads + 1e-3 * this.loadsSeen)
  }
}
