/** Candidate change rates, from one change in 10,000 budgets to 22,000 changes in one. */
const RATES = Array.from({ length: 16 }, (_, i) => 1e-4 * 3.6 ** i)
/** Candidate TTLs, as shares of the budget, longest first. */
const TTLS = Array.from({ length: 18 }, (_, j) => 2 ** -j)
/** By TTL and rate: the chance that a value of that age has changed, and how long it has then been stale. */
const CHANGE_CHANCE = TTLS.map((ttl) => RATES.map((rate) => -Math.expm1(-rate * ttl)))
const STALE_TIME = TTLS.map((ttl) => RATES.map((rate) => ttl + Math.expm1(-rate * ttl) / rate))

/** No rate is ever ruled out: data can start to behave differently. */
const LEAST_PRIOR = 2e-4
const SLOWEST_LEARNING = 0.002

/** What reloads and writes have shown about one key. Times are in budgets. */
export interface Evidence {
  /** The time over which it is known not to have changed. */
  quietTime: number
  /** How many gaps between loads held a change, and their total length. */
  changes: number
  changedTime: number
}

const dot = (a: readonly number[], b: readonly number[]) => {
  let sum = 0
  for (let i = 0; i < a.length; i++) sum += (a[i] as number) * (b[i] as number)
  return sum
}

/**
 * Empirical Bayes for change rates. The resource learns how rates are spread over its keys, and each key's
 * own evidence sharpens that. So a new key starts with what is usual here, not with a cautious guess.
 *
 * `consider` selects a key, and the other methods are about that key. Times are in budgets.
 */
export class ChangeRates {
  private readonly prior: number[]
  private readonly belief = RATES.map(() => 0)
  private lessons = 0

  constructor(guessedRate: number | undefined) {
    const weightOf = (rate: number) =>
      guessedRate === undefined ? 1 / (1 + rate / 100) : 1 / (1 + Math.log(rate / guessedRate) ** 4)
    const total = RATES.reduce((sum, rate) => sum + weightOf(rate), 0)
    this.prior = RATES.map((rate) => weightOf(rate) / total)
  }

  consider({ quietTime, changes, changedTime }: Evidence): void {
    const { belief } = this
    let highest = -Infinity
    for (let i = 0; i < RATES.length; i++) {
      const rate = RATES[i] as number
      const changed = changes > 0 ? changes * Math.log(-Math.expm1((-rate * changedTime) / changes)) : 0
      belief[i] = changed - rate * quietTime
      highest = Math.max(highest, belief[i] as number)
    }
    let total = 0
    for (let i = 0; i < RATES.length; i++) {
      const logLikelihood = (belief[i] as number) - highest
      belief[i] =
        (logLikelihood === 0 ? 1 : Math.exp(logLikelihood)) * (LEAST_PRIOR + (this.prior[i] as number))
      total += belief[i] as number
    }
    for (let i = 0; i < RATES.length; i++) (belief[i] as number) /= total
  }

  /** Moves the resource's prior toward this key. */
  learn(): void {
    const step = Math.max(SLOWEST_LEARNING, (3 + this.lessons++) ** -0.55)
    for (let i = 0; i < RATES.length; i++) {
      ;(this.prior[i] as number) += step * ((this.belief[i] as number) - (this.prior[i] as number))
    }
  }

  changeChance(age: number): number {
    let chance = 0
    for (let i = 0; i < RATES.length; i++)
      chance -= (this.belief[i] as number) * Math.expm1(-(RATES[i] as number) * age)
    return chance
  }

  typicalRate(): number {
    return Math.exp(dot(this.belief, RATES.map(Math.log)))
  }

  /**
   * The TTL with the least loads + price × stale reads. There, holding the value a moment longer costs as
   * much in stale reads as it saves in loads.
   */
  bestTtl(readRate: number, price: number): number {
    const costToSaving = (j: number) => {
      const chance = dot(this.belief, CHANGE_CHANCE[j] as number[])
      const staleTime = dot(this.belief, STALE_TIME[j] as number[])
      return price * (chance + readRate * Math.max(0, chance * (TTLS[j] as number) - staleTime))
    }
    let [tooLong, shortEnough] = [0, TTLS.length - 1]
    let [above, below] = [costToSaving(tooLong), costToSaving(shortEnough)]
    if (above <= 1) return 1
    if (below >= 1) return TTLS[shortEnough] as number
    while (shortEnough - tooLong > 1) {
      const middle = (tooLong + shortEnough) >> 1
      const ratio = costToSaving(middle)
      if (ratio > 1) [tooLong, above] = [middle, ratio]
      else [shortEnough, below] = [middle, ratio]
    }
    return 2 ** -(tooLong + Math.log(above) / Math.log(above / below))
  }
}
