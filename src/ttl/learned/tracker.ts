import { fingerprint } from '../fingerprint.js'
import { type KeyEstimates, Tracker } from '../strategy.js'
import type { ChangeRates, Evidence } from './change-rates.js'
import type { Ledger } from './ledger.js'

/** What the keys of one resource share. */
export interface Learner {
  readonly settings: {
    readonly target: number
    readonly fingerprint: ((value: unknown) => unknown) | undefined
  }
  readonly budgetMs: number
  readonly rates: ChangeRates
  readonly ledger: Ledger
  /** About how many processes share the reads: this one does that share of the loads. */
  readonly processes: number
  random(): number
  countLoads(own: number, byOthers: number): void
}

/** The share of a key's past that it keeps at each change, and of its read rate's past at each load. */
const KEPT_AT_CHANGE = 0.85
const KEPT_AT_LOAD = 0.95
/** At its best TTL a value costs about one load in stale reads. One that costs this many is reloaded early. */
const MOST_COST = 4
/** A key that has come back this often, or been read this much for this long, will probably be reloaded. */
const REGULAR = { returns: 4, reads: 20, budgets: 0.1 }
const NOTE_FIELDS = 7

export class LearnedTracker extends Tracker implements Evidence {
  /** The chance that a hit is stale, per millisecond of its age. */
  private risk = 0
  /** How often the key has been reloaded because a read came back for it. */
  private returns = 0
  /** Whether a reload is likely to show if the current value's hits were stale. */
  private isJudged = false
  private readonly firstSeenAt: number
  /** The sum of hit ages at which the current value has cost too much. */
  private mostHitAgesMs = Infinity
  private since = 0
  /** Undefined when there is no value to compare the next one with. */
  private print: number | undefined = undefined
  private isWritten = false
  private spotCheckAgeMs = -1
  /** How many values and changes all processes have seen. */
  private generation = 0
  private adoptedNote = ''
  quietTime = 0
  changes = 0
  changedTime = 0
  private reads = 0
  private chosenMs = 0
  private chosenAtPrice = 0

  constructor(
    private readonly learner: Learner,
    private readsCountedTo: number,
    private readingMs: number,
  ) {
    super()
    this.since = this.firstSeenAt = readsCountedTo
  }

  override hit(ageMs: number, now: number): boolean {
    super.hit(ageMs, now)
    const { ledger } = this.learner
    const weight = ledger.weightOfHit(now)
    if (weight === 0) return false
    if (this.isJudged) {
      ledger.read(this.risk * ageMs, weight, now)
    } else {
      ledger.unjudgedHit(this.unjudgedRisk(ageMs), weight, now)
      if (this.spotCheckAgeMs < 0 && this.learner.random() < weight * ledger.spotCheckChance) {
        this.spotCheckAgeMs = ageMs
        return true
      }
    }
    if (this.hitAgesMs < this.mostHitAgesMs) return false
    this.mostHitAgesMs *= 2
    return true
  }

  missed(now: number): void {
    this.reads++
    this.learner.ledger.read(0, 1, now)
  }

  loaded(value: unknown, since: number, now: number): void {
    const { settings, ledger, budgetMs } = this.learner
    const print = fingerprint(settings.fingerprint ? settings.fingerprint(value) : value)
    const gap = Math.max(1, since - this.since) / budgetMs
    if (this.print !== undefined) {
      const hasChanged = print !== this.print
      this.judge(hasChanged, since)
      if (hasChanged) this.addChange(0, gap)
      else this.quietTime += gap
    }
    ledger.loaded()
    this.learner.countLoads(1, 0)
    this.generation++
    this.begin(print, since, now)

    this.choose(this.bestTtlMs(now))
  }

  adopt(note: string, since: number, now: number): void {
    if (note === this.adoptedNote) return
    this.adoptedNote = note
    const numbers = note.split(' ').map(Number)
    if (numbers.length !== NOTE_FIELDS || !numbers.every((number) => number >= 0 && number < Infinity)) return
    const [print = 0, generation = 0, quietTime = 0, changes = 0, changedTime = 0, ttlMs = 0, price = 0] =
      numbers
    const isKnown = print >>> 0 === (this.print ?? -1) >>> 0 && generation === this.generation
    if (isKnown || (this.print !== undefined && since < this.since) || price === 0) return

    if (this.print !== undefined) this.judge((print | 0) !== this.print, since)
    this.learner.countLoads(0, this.generation === 0 ? 1 : Math.max(1, generation - this.generation))
    this.learner.ledger.heardOf(price)
    this.generation = generation
    this.quietTime = quietTime
    this.changes = changedTime > 0 ? changes : 0
    this.changedTime = changedTime
    this.begin(print | 0, since, now)
    this.choose(Math.max(1, ttlMs))
  }

  note(): string {
    const estimates = [
      this.quietTime,
      this.changes,
      this.changedTime,
      this.chosenMs,
      this.learner.ledger.price,
    ]
    return `${(this.print ?? 0) >>> 0} ${this.generation} ${estimates.map((n) => Number(n.toPrecision(3))).join(' ')}`
  }

  changed(now: number): void {
    // Unlike a reload, a write tells when the change came.
    const gap = Math.max(1, now - this.since) / this.learner.budgetMs
    this.addChange(gap, gap / 100)
    this.generation++
    this.since = now
    this.print = undefined
    this.returns = 0
    this.isWritten = true
  }

  ttlMs(now: number): number {
    // A key's first TTLs rest on what the resource knew then, which may have been little.
    if (!this.isJudged && this.print !== undefined && now - this.since >= this.chosenMs * this.keptShare) {
      this.learner.rates.consider(this)
      const bestMs = this.bestTtlMs(now)
      if (bestMs > this.chosenMs * 1.25) this.choose(bestMs)
    }
    // When stale reads become dearer, values that are already cached go sooner too.
    const share = Math.sqrt(this.chosenAtPrice / this.price())
    return share > 0.8 ? this.chosenMs : Math.max(1, Math.floor(this.chosenMs * share))
  }

  reviewAfterMs(): number {
    return this.learner.budgetMs / 32
  }

  estimates(now: number): KeyEstimates {
    const { rates, budgetMs, ledger } = this.learner
    rates.consider(this)
    return {
      readsPerSecond: this.readRate(now) * 1000,
      changesEveryMs: Math.round(budgetMs / rates.typicalRate()),
      observations: Math.max(0, this.generation - 1),
      staleReadPrice: ledger.price,
    }
  }

  /** The ledger's price, corrected for how far the predictions have been off. */
  private price(): number {
    const { price, unjudged, alarm } = this.learner.ledger
    return price * (this.isJudged ? alarm : unjudged.factor)
  }

  /** Never quite zero, so that spot checks can scale it up. */
  private unjudgedRisk(ageMs: number): number {
    const { settings } = this.learner
    return Math.max(this.risk, settings.target / 10 / this.chosenMs) * ageMs
  }

  private readRate(now: number): number {
    const timeMs = this.readingMs + now - this.readsCountedTo
    return (this.learner.processes * (this.reads + this.hits)) / Math.max(1, timeMs)
  }

  /** Settles the hits on the old value, now that it is known whether it changed. */
  private judge(hasChanged: boolean, since: number): void {
    const { rates, ledger, budgetMs } = this.learner
    const gapMs = Math.max(1, since - this.since)
    const isSpotCheck = this.spotCheckAgeMs >= 0
    rates.consider(this)
    const chance = rates.changeChance(gapMs / budgetMs)
    ledger.compared(hasChanged, chance)
    if (this.isJudged && this.hits > 0) {
      const staleShare = hasChanged ? rates.changeChance(this.hitAgesMs / this.hits / budgetMs) / chance : 0
      ledger.judged(this.hits, this.hits * Math.min(1, staleShare) - this.risk * this.hitAgesMs)
    } else if (isSpotCheck && gapMs <= this.spotCheckAgeMs * 1.1 + 50) {
      ledger.unjudged.add(hasChanged ? 1 : 0, this.unjudgedRisk(this.spotCheckAgeMs))
    }
    if (!isSpotCheck) this.returns++
  }

  private addChange(quietTime: number, changedTime: number): void {
    // When the whole resource changes more than predicted, the past says less.
    const kept = KEPT_AT_CHANGE / this.learner.ledger.alarm
    this.quietTime = (this.quietTime + quietTime) * kept
    this.changes = this.changes * kept + 1
    this.changedTime = this.changedTime * kept + changedTime
  }

  /** Starts on a new value, and selects this key in the shared rates. */
  private begin(print: number, since: number, now: number): void {
    const { rates, budgetMs } = this.learner
    this.reads = (this.reads + this.hits) * KEPT_AT_LOAD
    this.readingMs = (this.readingMs + now - this.readsCountedTo) * KEPT_AT_LOAD
    this.readsCountedTo = now
    this.hits = this.hitAgesMs = 0
    const isRegular =
      !this.isWritten && this.reads >= REGULAR.reads && now - this.firstSeenAt > budgetMs * REGULAR.budgets
    this.isJudged = isRegular || this.returns >= REGULAR.returns
    this.isWritten = false
    this.spotCheckAgeMs = -1
    this.print = print
    this.since = since
    rates.consider(this)
    // Busy keys teach the prior more often than quiet ones, but only logarithmically so.
    if (this.generation > 1 && this.learner.random() * (this.generation - 1) < 2) rates.learn()
  }

  private bestTtlMs(now: number): number {
    const { rates, budgetMs } = this.learner
    return Math.max(1, Math.floor(budgetMs * rates.bestTtl(this.readRate(now) * budgetMs, this.price())))
  }

  private choose(ttlMs: number): void {
    const { rates, budgetMs, processes } = this.learner
    this.chosenMs = ttlMs
    this.chosenAtPrice = this.price()
    const typicalAgeMs = ttlMs * 0.6
    this.risk = rates.changeChance(typicalAgeMs / budgetMs) / typicalAgeMs
    this.mostHitAgesMs = MOST_COST / (this.chosenAtPrice * processes * this.risk)
  }
}
