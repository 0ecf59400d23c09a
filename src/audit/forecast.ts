/** About 48 days. Later expiries are not forecast. */
const HORIZON_SECONDS = 2 ** 22
/** Keys with TTLs this short always expire close together, however steadily they are written. */
const NEAREST_CLIFF_SECOND = 5
const MAX_CLIFF_SECONDS = 60
/** How many times the usual rate a cliff's rate is. */
const STEEPNESS = 3

/** A short span in which far more keys expire than just before and after it. */
export interface Cliff {
  firstSecond: number
  lastSecond: number
  /** Those beyond what the usual rate explains. */
  keys: number
  usualPerSecond: number
}

/** How many keys expire in each second after the audit began. */
export class Forecast {
  private readonly counts = new Uint32Array(HORIZON_SECONDS)
  private end = 0

  /** Returns the second, or undefined past the horizon. */
  add(expiresInMs: number): number | undefined {
    const second = Math.floor(expiresInMs / 1000)
    if (second >= HORIZON_SECONDS) return undefined
    this.counts[second] = this.at(second) + 1
    this.end = Math.max(this.end, second + 1)
    return second
  }

  at(second: number): number {
    return this.counts[second] ?? 0
  }

  cliffs(minKeys: number): Cliff[] {
    const found: Cliff[] = []
    for (let second = NEAREST_CLIFF_SECOND; second < this.end; second++) {
      if (this.at(second) < minKeys / 5) continue
      const cliff = this.cliffAround(second)
      if (cliff === undefined || cliff.keys < minKeys) continue
      found.push(cliff)
      second = cliff.lastSecond
    }
    return found
  }

  /** Spans that widen with distance, since the next minute and the next month both matter. */
  spans(): { fromMs: number; toMs: number; keys: number; peakPerSecond: number }[] {
    const spans = []
    for (let from = 0, to = 1; from < this.end; from = to, to = Math.ceil(to * 1.05)) {
      const counts = this.counts.subarray(from, to)
      const keys = counts.reduce((sum, count) => sum + count, 0)
      const peakPerSecond = counts.reduce((peak, count) => Math.max(peak, count), 0)
      if (keys > 0) spans.push({ fromMs: from * 1000, toMs: to * 1000, keys, peakPerSecond })
    }
    return spans
  }

  private cliffAround(peak: number): Cliff | undefined {
    // A spread of a twenty-fifth of the TTL is a batch that took a while. More than that is jitter.
    const widest = Math.min(MAX_CLIFF_SECONDS, Math.max(4, peak / 25))
    const floor = this.at(peak) / STEEPNESS
    let [first, last] = [peak, peak]
    while (this.at(first - 1) > floor && last - first <= widest) first--
    while (this.at(last + 1) > floor && last - first <= widest) last++
    const width = last - first + 1
    if (width > widest || first < NEAREST_CLIFF_SECOND) return undefined
    if (this.counts.subarray(first, last + 1).some((count) => count > this.at(peak))) return undefined

    // The second on either side may hold the batch's first or last few keys, so it is not asked.
    const flank = Math.max(width, 5)
    const before = this.sum(first - 1 - flank, first - 2)
    const usualPerSecond = Math.max(before, this.sum(last + 2, last + 1 + flank)) / flank
    if (this.sum(first, last) / width < STEEPNESS * usualPerSecond) return undefined
    if (this.at(first - 1) > 1.5 * usualPerSecond) first--
    if (this.at(last + 1) > 1.5 * usualPerSecond) last++
    const keys = Math.round(this.sum(first, last) - usualPerSecond * (last - first + 1))
    return { firstSecond: first, lastSecond: last, keys, usualPerSecond }
  }

  private sum(first: number, last: number): number {
    return this.counts.subarray(Math.max(0, first), last + 1).reduce((sum, count) => sum + count, 0)
  }
}
