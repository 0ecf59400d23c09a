import type { StaleEstimate } from '../strategy.js'

/** The ledger forgets over this many budgets, or this many allowed stale reads, whichever takes longer. */
const MEMORY = { budgets: 2, staleReads: 2000, changes: 50 }
/** An excess of this share of the remembered allowance multiplies the price by e. */
const SLUGGISHNESS = 0.1
const LEAST_SLUGGISHNESS = 8
/** An excess is made up for over this share of the memory. */
const PAYBACK = 0.4
/** Spot checks add about 1% to the loads, and up to 20% more where the unjudged hits hold most of the staleness. */
const SPOT_CHECKS = { ofLoads: 0.01, whereItMatters: 0.2, first: 10, ofHits: 0.1 }
/** Real changes are burstier than the model's, so it aims a little low. */
const AIM = 0.93
/** A quiet past absorbs a later excess of up to this share of the allowance. It never loosens the target. */
const CREDIT = 0.1
/** One change to a very busy key is bad luck, not a trend. */
const MOST_PUSH = 0.3
/** A prime, so that a loop over a round number of keys does not always sample the same ones. */
const SAMPLING = { abovePerMs: 32, oneIn: 61 }
const READS_PER_STEP = 32

/** Compares what was found with what was predicted, over the recent past. */
class Calibration {
  samples = 0
  private found = 0
  private predicted = 0

  constructor(private readonly doubt: number) {}

  /** `doubt` holds it near 1 until there are enough changes to go by. */
  get factor(): number {
    return (this.found + this.doubt) / (this.predicted + this.doubt)
  }

  add(found: number, predicted: number): void {
    this.samples++
    this.found += found
    this.predicted += predicted
  }

  fade(kept: number): void {
    this.samples *= kept
    this.found *= kept
    this.predicted *= kept
  }
}

/**
 * Estimates how many reads are stale, and sets the price of one so as to hold the target.
 *
 * Each hit is charged its predicted chance of being stale at once, and the next reload corrects the charge.
 * Many values are never reloaded, and those may behave differently. So hits on values that are unlikely to
 * be are spot-checked against the source, which calibrates their charges.
 */
export class Ledger {
  price: number
  /** The chance that a hit which no reload is likely to judge is spot-checked. */
  spotCheckChance = SPOT_CHECKS.ofHits
  /** Changes found by spot checks, against those predicted. */
  readonly unjudged = new Calibration(1)
  /** Changes found by recent reloads, against those predicted. */
  private readonly surprise = new Calibration(5)
  private readonly recent = {
    reads: 0,
    stale: 0,
    loads: 0,
    judgedHits: 0,
    unjudgedHits: 0,
    unjudgedStale: 0,
    excess: 0,
  }
  private lastHitAt = 0
  private hitsThisMs = 0
  private sampled = 0
  private newReads = 0
  private newStale = 0
  private changesInARow = 0

  constructor(
    private readonly target: number,
    private readonly budgetMs: number,
    private steppedAt: number,
  ) {
    // Cautious, since early stale reads cannot be taken back.
    this.price = 0.1 / target
  }

  /** How many hits this one stands for. Under heavy traffic a sample is enough, and far cheaper. */
  weightOfHit(now: number): number {
    if (now !== this.lastHitAt) this.hitsThisMs = 0
    this.lastHitAt = now
    if (++this.hitsThisMs <= SAMPLING.abovePerMs) return 1
    this.sampled = (this.sampled + 1) % SAMPLING.oneIn
    return this.sampled === 0 ? SAMPLING.oneIn : 0
  }

  read(staleChance: number, weight: number, now: number): void {
    this.newStale += staleChance * weight
    this.newReads += weight
    if (this.newReads >= READS_PER_STEP * weight) this.step(now)
  }

  unjudgedHit(predicted: number, weight: number, now: number): void {
    const staleChance = Math.min(1, predicted * this.unjudged.factor)
    this.recent.unjudgedHits += weight
    this.recent.unjudgedStale += staleChance * weight
    this.read(staleChance, weight, now)
  }

  /** Above 1 when the resource has clearly begun to change more than was predicted. */
  get alarm(): number {
    return Math.max(1, this.surprise.factor / 1.3)
  }

  loaded(): void {
    this.recent.loads++
  }

  /** A reload showed whether the value had changed. */
  compared(hasChanged: boolean, predicted: number): void {
    this.changesInARow = hasChanged ? this.changesInARow + 1 : 0
    this.surprise.fade(Math.exp(-Math.max(predicted, hasChanged ? 1 : 0) / MEMORY.changes))
    this.surprise.add(hasChanged ? 1 : 0, predicted)
  }

  judged(hits: number, correction: number): void {
    this.recent.judgedHits += hits
    this.newStale += correction
  }

  /** Keeps processes that share the reads from drifting to different prices. */
  heardOf(price: number): void {
    this.price *= (price / this.price) ** 0.002
  }

  estimate(): StaleEstimate {
    const reads = this.recent.reads + this.newReads
    const ratio = Math.min(1, Math.max(0, (this.recent.stale + this.newStale) / (reads || 1)))
    return { ratio, doubt: this.doubt(reads) }
  }

  private doubt(reads: number): string | undefined {
    const { judgedHits, unjudgedHits } = this.recent
    const enough = 3 / this.target
    if (this.changesInARow >= 100) {
      return 'every reload finds a change. If a field differs on every load, give the strategy a fingerprint'
    }
    const { samples } = this.unjudged
    if (samples >= enough) return undefined
    // The unjudged hits must be too few to hide the target's worth of stale reads from so few checks.
    if (unjudgedHits / reads > Math.max(0.25, samples * this.target))
      return 'many values are never reloaded, and too few have been spot-checked so far'
    return judgedHits < enough ? 'too few values have been reloaded and compared so far' : undefined
  }

  private step(now: number): void {
    const { recent, target, newReads, newStale } = this
    const fading = Math.min(
      (now - this.steppedAt) / (MEMORY.budgets * this.budgetMs),
      (newReads * target) / MEMORY.staleReads,
    )
    const kept = Math.exp(-Math.max(0, fading))
    const excess = newStale - AIM * target * newReads
    recent.reads = recent.reads * kept + newReads
    recent.stale = recent.stale * kept + newStale
    recent.loads *= kept
    recent.judgedHits *= kept
    recent.unjudgedHits *= kept
    recent.unjudgedStale *= kept
    this.unjudged.fade(kept)

    const allowance = target * recent.reads
    recent.excess = Math.max(-CREDIT * allowance, recent.excess * kept + excess)
    const payback = (Math.max(0, recent.excess) * newReads) / (PAYBACK * recent.reads)
    const push = (excess + payback) / (LEAST_SLUGGISHNESS + SLUGGISHNESS * allowance)
    const price = this.price * Math.exp(Math.min(MOST_PUSH, push))
    this.price = Math.min(100 / target, Math.max(Math.min(1, 0.01 / target), price))

    const weight = Math.min(1, recent.unjudgedStale / allowance)
    const affordable =
      (SPOT_CHECKS.ofLoads + SPOT_CHECKS.whereItMatters * weight ** 2) * recent.loads + SPOT_CHECKS.first
    this.spotCheckChance = Math.min(
      SPOT_CHECKS.ofHits,
      Math.max(affordable / 8, 2 * affordable - this.unjudged.samples) / (recent.unjudgedHits + 1),
    )
    this.newReads = this.newStale = 0
    this.steppedAt = now
  }
}
