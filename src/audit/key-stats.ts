import type { Forecast } from './forecast.js'

const BANDS_PER_DOUBLING = 4
const MAX_SECONDS_KEPT = 128

/** Keys whose TTLs lie within a fifth of each other. */
export interface Band {
  keys: number
  minMs: number
  maxMs: number
}

const bandOf = (ttlMs: number) => Math.floor(Math.log2(ttlMs + 1) * BANDS_PER_DOUBLING)

function mergeBand(
  bands: Map<number, Band>,
  index: number,
  keys: number,
  minMs: number,
  maxMs: number,
): void {
  const band = bands.get(index)
  if (band === undefined) {
    bands.set(index, { keys, minMs, maxMs })
    return
  }
  band.keys += keys
  band.minMs = Math.min(band.minMs, minMs)
  band.maxMs = Math.max(band.maxMs, maxMs)
}

/** What is known about the keys of one pattern. Its size does not depend on how many they are. */
export class KeyStats {
  keys = 0
  withoutTtl = 0
  longestMs = 0
  overBudget = 0
  /** Keys at about a thousand times their budget. They do not count as `overBudget` too. */
  thousandfold = 0
  /** Keys whose size is known, and the sum of those sizes. */
  measured = 0
  measuredBytes = 0
  extended = 0
  /** Keys by the second of the forecast in which they expire. Only the busiest seconds are kept. */
  expiries = new Map<number, number>()
  private readonly bandsByIndex = new Map<number, Band>()

  /** A negative TTL means none. */
  add(ttlMs: number): void {
    this.keys++
    if (ttlMs < 0) {
      this.withoutTtl++
      return
    }
    this.longestMs = Math.max(this.longestMs, ttlMs)
    mergeBand(this.bandsByIndex, bandOf(ttlMs), 1, ttlMs, ttlMs)
  }

  addExpiry(second: number, forecast: Forecast): void {
    this.expiries.set(second, (this.expiries.get(second) ?? 0) + 1)
    if (this.expiries.size <= MAX_SECONDS_KEPT) return
    const busiestFirst = [...this.expiries].sort(([a], [b]) => forecast.at(b) - forecast.at(a))
    this.expiries = new Map(busiestFirst.slice(0, MAX_SECONDS_KEPT / 2))
  }

  absorb(other: KeyStats): void {
    const sums = ['keys', 'withoutTtl', 'measured', 'measuredBytes', 'extended'] as const
    for (const name of sums) this[name] += other[name]
    this.longestMs = Math.max(this.longestMs, other.longestMs)
    for (const [index, { keys, minMs, maxMs }] of other.bandsByIndex) {
      mergeBand(this.bandsByIndex, index, keys, minMs, maxMs)
    }
    for (const [second, keys] of other.expiries) {
      this.expiries.set(second, (this.expiries.get(second) ?? 0) + keys)
    }
  }

  /** How many keys would expire each second around this TTL, if those of its band were spread evenly. */
  evenRateAt(ttlMs: number): number {
    const { keys = 0, minMs = 0, maxMs = 0 } = this.bandsByIndex.get(bandOf(ttlMs)) ?? {}
    // A band that is only one batch says nothing of the usual rate.
    return maxMs - minMs > ttlMs / 25 ? (keys * 1000) / (maxMs - minMs) : 0
  }

  /** Shortest TTLs first. */
  bands(): Band[] {
    return [...this.bandsByIndex.values()].sort((a, b) => a.minMs - b.minMs)
  }

  /** The median is interpolated within its band. */
  spread(): { minMs: number; medianMs: number; maxMs: number } | null {
    const bands = this.bands()
    let rank = (this.keys - this.withoutTtl) / 2
    for (const { keys, minMs, maxMs } of bands) {
      if (rank <= keys) {
        const medianMs = Math.round(minMs + ((maxMs - minMs) * rank) / keys)
        return { minMs: (bands[0] as Band).minMs, medianMs, maxMs: this.longestMs }
      }
      rank -= keys
    }
    return null
  }

  estimatedBytes(): number | null {
    return this.measured === 0 ? null : Math.round((this.measuredBytes / this.measured) * this.keys)
  }
}
