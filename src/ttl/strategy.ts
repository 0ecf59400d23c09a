/** What a strategy knows about one key. It outlives the key's entries. */
export abstract class Tracker {
  /** Hits since the strategy last looked, and the sum of the ages that they were served. */
  hits = 0
  hitAgesMs = 0
  /** The share of its TTL that jitter left to the current value. */
  keptShare = 1

  /** Counts a hit. True asks for a background reload, to see whether that hit was out of date. */
  hit(ageMs: number, _now: number): boolean {
    this.hits++
    this.hitAgesMs += ageMs
    return false
  }

  /** Counts a read that waited for a load. */
  abstract missed(now: number): void
  /** Takes in a value that this process loaded, or that a write supplied. */
  abstract loaded(value: unknown, since: number, now: number): void
  /** Takes in a value from Redis, by the note stored with it. The same value may come many times. */
  abstract adopt(note: string, since: number, now: number): void
  /** What other processes should know about the key: one line, without tabs. */
  abstract note(): string
  /** Takes in a write or an invalidation. */
  abstract changed(now: number): void
  /** The TTL that the current value deserves by now, before jitter. */
  abstract ttlMs(now: number): number
  /** How long that answer may be relied on. */
  abstract reviewAfterMs(): number
  abstract estimates(now: number): KeyEstimates
}

/** What a TTL strategy believes about one key. */
export interface KeyEstimates {
  /** The key's recent read rate. */
  readsPerSecond: number
  /** `learned`: the expected time between changes at the source. */
  changesEveryMs?: number
  /** `learned`: how many reloads and writes that rests on. */
  observations?: number
  /** `learned`: how many loads the feedback loop now pays to avoid one stale read. */
  staleReadPrice?: number
}

/** The share of recent reads that got a value which had already changed at the source. */
export interface StaleEstimate {
  ratio: number
  /** Why the ratio cannot be trusted, or undefined if it can. */
  doubt: string | undefined
}

/** Chooses a TTL for each key, never over the budget. */
export interface TtlStrategy {
  newTracker(now: number): Tracker
  staleEstimate(now: number): StaleEstimate | undefined
}
