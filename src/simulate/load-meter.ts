/** Loads over time. Each bin covers `binSeconds`, counted from the whole second in which the trace starts. */
export interface Timeline {
  binSeconds: number
  /** The loads in each bin's busiest second. */
  peaks: number[]
}

const MAX_BINS = 600

/** Counts loads by whole second, in memory that does not grow with the length of the trace. */
export class LoadMeter {
  total = 0
  peak = 0
  private second = -1
  private inSecond = 0
  private binSeconds = 1
  private peaks: number[] = []

  /** `isWarm` is false for a load that counts toward the total only. */
  add(second: number, isWarm: boolean): void {
    this.total++
    if (!isWarm) return
    this.inSecond = second === this.second ? this.inSecond + 1 : 1
    this.second = second
    this.peak = Math.max(this.peak, this.inSecond)
    const bin = this.binOf(second)
    this.peaks[bin] = Math.max(this.peaks[bin] as number, this.inSecond)
  }

  timeline(lastSecond: number): Timeline {
    this.binOf(lastSecond)
    return { binSeconds: this.binSeconds, peaks: this.peaks }
  }

  private binOf(second: number): number {
    while (second >= this.binSeconds * MAX_BINS) {
      this.peaks = this.peaks.flatMap((peak, i, all) => (i % 2 === 0 ? Math.max(peak, all[i + 1] ?? 0) : []))
      this.binSeconds *= 2
    }
    const bin = Math.floor(second / this.binSeconds)
    while (this.peaks.length <= bin) this.peaks.push(0)
    return bin
  }
}
