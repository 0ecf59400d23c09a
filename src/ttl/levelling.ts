const SLICES = 60
const RING = 64
const RING_MASK = RING - 1
/** A slice is full when it holds this many times the mean, plus a few for noise. */
const HEADROOM = 1.25
const SLACK = 8
/** No TTL is cut by more than this many slices. */
const DEEPEST_CUT = 52
/** Its multiples spread any number of expiries evenly within a slice, which matters when that is minutes long. */
const GOLDEN_RATIO = 0.618_034

/** Counts the expiries booked in each sixtieth of one TTL. */
class Calendar {
  private readonly booked = new Int32Array(RING)
  private total = 0
  private oldest = 0
  /** The last search, which the next one resumes: in a burst, the slices that it passed are still full. */
  private searched = { slice: -1, limit: 0, cut: 0 }

  constructor(
    private readonly sliceMs: number,
    private readonly origin: number,
  ) {}

  book(since: number, ttlMs: number, now: number): number {
    this.forgetBefore(this.sliceAt(now))
    const latest = this.sliceAt(since + ttlMs)
    const deepest = Math.min(
      latest - this.oldest - 1,
      Math.floor((ttlMs / this.sliceMs) * (DEEPEST_CUT / SLICES)),
    )
    if (deepest < 0) return ttlMs

    const limit = Math.ceil((HEADROOM * this.total) / SLICES) + SLACK
    const { searched } = this
    let cut =
      searched.slice === latest ? Math.min(searched.cut, searched.limit === limit ? deepest : 1, deepest) : 0
    while (cut <= deepest && (this.booked[(latest - cut) & RING_MASK] as number) >= limit) cut++
    searched.slice = latest
    searched.limit = limit
    searched.cut = cut
    if (cut > deepest) cut = this.total % (deepest + 1)

    const position = (this.booked[(latest - cut) & RING_MASK] as number)++
    this.total++
    if (cut === 0) return ttlMs
    const expiry = this.origin + (latest - cut + ((position * GOLDEN_RATIO) % 1)) * this.sliceMs
    return Math.max(1, Math.min(ttlMs, Math.floor(expiry - since)))
  }

  private sliceAt(time: number): number {
    return Math.floor((time - this.origin) / this.sliceMs)
  }

  private forgetBefore(slice: number): void {
    for (this.oldest = Math.max(this.oldest, slice - RING); this.oldest < slice; this.oldest++) {
      this.total -= this.booked[this.oldest & RING_MASK] as number
      this.booked[this.oldest & RING_MASK] = 0
    }
  }
}

/**
 * Spreads a burst of loads over the time before their common expiry. Each load takes the latest slice of
 * time that is not crowded, so a key outside a burst keeps its whole TTL.
 */
export class Leveller {
  /** One calendar for each band of similar TTLs, counted down from the longest. */
  private readonly calendars: Calendar[] = []

  constructor(private readonly longestMs: number) {}

  /** A TTL of at most `ttlMs`, counted from `since`. */
  shorten(since: number, ttlMs: number, now: number): number {
    const band = ttlMs === this.longestMs ? 0 : Math.floor(Math.log2(this.longestMs / ttlMs) * 4)
    this.calendars[band] ??= new Calendar(this.longestMs / 2 ** (band / 4) / SLICES, now)
    return this.calendars[band].book(since, ttlMs, now)
  }
}
