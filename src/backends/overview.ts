// What a cache tells the people who run it. None of it holds a key or a value.

/** What a resource was declared with. Where one name has several declarations, each time is their longest. */
export interface DeclaredTerms {
  readonly budgetMs: number
  /** The longest that one of its values may be stored. */
  readonly lifeMs: number
  readonly commitWindowMs: number
  readonly lagMs: number
  /** `maxInvalidationLag`, or 0 without near copies. */
  readonly nearLagMs: number
  readonly isStrong: boolean
  /** Whether its keys are the lists of a function's arguments. */
  readonly isMemoized: boolean
  /** Whether a `key` function makes its keys. */
  readonly isKeyed: boolean
}

/** Counts since the cache was made. */
export interface Counts {
  /** From both tiers. */
  readonly hits: number
  readonly redisHits: number
  readonly misses: number
  readonly loads: number
  /** The time of all loads together. */
  readonly loadMs: number
  readonly loadErrors: number
  readonly staleServed: number
  /** Hits that `verify` compared with the source, those that differed, and those that no promise allows to. */
  readonly verified: number
  readonly verifiedStale: number
  readonly mismatches: number
}

/** One resource in one cache. */
export interface Overview {
  readonly name: string
  readonly terms: DeclaredTerms
  readonly counts: Counts
  /** The oldest age served since the last overview. */
  readonly oldestAgeMs: number
  /** As in `stats()`. Both are undefined unless it follows a feed. */
  readonly proofAgeMs: number | undefined
  readonly noProofReason: string | undefined
}
