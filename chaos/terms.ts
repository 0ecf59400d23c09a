// What the workload declares to the library, and so what the checker holds it to. In milliseconds.

export interface ResourceTerms {
  readonly maxStalenessMs: number
  readonly lagMs?: number
  readonly staleIfErrorMs?: number
  readonly isStrong?: boolean
  /** If not `COMMIT_WINDOW_MS`. */
  readonly commitWindowMs?: number
}

const resources = {
  plain: { maxStalenessMs: 2000 },
  brief: { maxStalenessMs: 400 },
  tagged: { maxStalenessMs: 3000 },
  nested: { maxStalenessMs: 1200 },
  lagged: { maxStalenessMs: 1200, lagMs: 300 },
  fallback: { maxStalenessMs: 600, staleIfErrorMs: 800 },
  heat: { maxStalenessMs: 1500 },
  learned: { maxStalenessMs: 1500 },
  batched: { maxStalenessMs: 2000 },
  built: { maxStalenessMs: 2500 },
  // It is written so often that a window would keep it uncached, and hide a broken fence.
  strong: { maxStalenessMs: 3000, isStrong: true, commitWindowMs: 0 },
  wrapped: { maxStalenessMs: 1500 },
  memoized: { maxStalenessMs: 1500 },
  ledger: { maxStalenessMs: 3000 },
  vault: { maxStalenessMs: 3000, isStrong: true },
  // Seldom written, so a value that a restart brings back is still there to be read.
  lasting: { maxStalenessMs: 15_000 },
  tenanted: { maxStalenessMs: 1500 },
  shared: { maxStalenessMs: 800 },
  copied: { maxStalenessMs: 800 },
  large: { maxStalenessMs: 1000 },
  // The most that any release allows.
  deployed: { maxStalenessMs: 2500 },
  proved: { maxStalenessMs: 400 },
  provedByTag: { maxStalenessMs: 400 },
  builtOnProved: { maxStalenessMs: 2500 },
}

export type ResourceName = keyof typeof resources
export const RESOURCES: Record<ResourceName, ResourceTerms> = resources

/** Far below the budgets, or the bound would hide a near copy that is trusted for too long. */
export const INVALIDATION_LAG_MS = 250
export const COMMIT_WINDOW_MS = 300
export const SESSION = { idleMs: 400, absoluteMs: 1200 }
export const LIMIT = { limit: 4, perMs: 500 }
export const LOCK_TTL_MS = 300

export const ms = (milliseconds: number) => ({ milliseconds })
