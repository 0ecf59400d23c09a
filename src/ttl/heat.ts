import { type KeyEstimates, Tracker, type TtlStrategy } from './strategy.js'

export interface HeatSettings {
  readonly strategy: 'heat'
  readonly baseMs: number
  readonly perHitMs: number
}

/** Heat is a count of reads that decays with `base` as its time constant: about the reads in the last `base`. */
class HeatTracker extends Tracker {
  private heat = 0
  private since = 0

  constructor(
    private readonly strategy: HeatStrategy,
    private heatAt: number,
  ) {
    super()
  }

  missed(now: number): void {
    this.heat = this.heatBy(now) + 1
  }

  loaded(_value: unknown, since: number, now: number): void {
    this.adopt('', since, now)
  }

  adopt(_note: string, since: number, now: number): void {
    this.heatBy(now)
    this.since = since
  }

  note(): string {
    return ''
  }

  changed(): void {}

  ttlMs(now: number): number {
    const { budgetMs, settings } = this.strategy
    // The read that caused the load is not a hit.
    const hits = Math.max(0, this.heatBy(now) - 1)
    return Math.min(budgetMs, Math.floor(settings.baseMs + settings.perHitMs * hits))
  }

  reviewAfterMs(): number {
    return this.strategy.settings.baseMs / 4
  }

  estimates(now: number): KeyEstimates {
    return { readsPerSecond: (this.heatBy(now) / this.strategy.settings.baseMs) * 1000 }
  }

  private heatBy(now: number): number {
    const decaySince = (time: number) => Math.exp(Math.min(0, time - now) / this.strategy.settings.baseMs)
    this.heat *= decaySince(this.heatAt)
    if (this.hits > 0) this.heat += this.hits * decaySince(this.since + this.hitAgesMs / this.hits)
    this.hits = this.hitAgesMs = 0
    this.heatAt = now
    return this.heat
  }
}

/** Gives busy keys a longer TTL, for as long as they stay busy. */
export class HeatStrategy implements TtlStrategy {
  constructor(
    readonly settings: HeatSettings,
    readonly budgetMs: number,
  ) {}

  newTracker(now: number): Tracker {
    return new HeatTracker(this, now)
  }

  staleEstimate(): undefined {
    return undefined
  }
}
