export const ALGORITHMS = ['sliding', 'fixed', 'bucket'] as const

/** How a limiter counts: over any span of `per`, in windows that open at a request, or as a token bucket. */
export type RateLimitAlgorithm = (typeof ALGORITHMS)[number]

/** A limiter's answer. */
export interface RateLimitResult {
  /** Whether the cost fits. A refused request is not counted. */
  allowed: boolean
  /** How much more could be consumed right now. */
  remaining: number
  /** When the same request would pass, if nothing else is consumed meanwhile. 0 if it was allowed. */
  retryAfterMs: number
  /** When the whole limit is available again. */
  resetMs: number
}

export interface Rule {
  readonly algorithm: RateLimitAlgorithm
  readonly limit: number
  readonly perMs: number
}

/**
 * The counts of one limiter, in either store. It says whether `cost` fits, and with `spends` counts it if so.
 * A negative cost is given back.
 */
export type Counts = (key: string, cost: number, spends: boolean) => Promise<RateLimitResult>

const SLICES = 20

/**
 * `sliding` keeps the requests of one slice of time as a group, which counts until its latest request is
 * `per` old. A limit this small needs no more groups than that to be exact.
 */
export function sliceMs({ limit, perMs }: Rule): number {
  return limit <= SLICES ? 1 : Math.ceil(perMs / SLICES)
}

export function verdict(remaining: number, retryAfterMs: number, resetMs: number): RateLimitResult {
  return { allowed: retryAfterMs === 0, remaining: Math.max(0, remaining), retryAfterMs, resetMs }
}
