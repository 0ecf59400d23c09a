/** Short, so that others take over within 2 s from a holder that died. Renewed while the load runs. */
export const LEASE_MS = 1700
/** How long a fence outlives a writer that died. */
export const FENCE_MS = 10_000
export const RENEW_EVERY_MS = 450
/** When fences may have been lost, strong resources count as fenced until their writers have renewed them. */
export const REFENCE_MS = 3000
/** Even a value that expired while it loaded stays a moment, for those who began to wait in time. */
export const SHORTEST_STAY_MS = 250
/** A partition remembers its changes for at least this long. */
export const SHORTEST_MEMORY_MS = 60_000
/** A smaller step back of the server's clock passes for noise. */
export const CLOCK_TOLERANCE_MS = 20
/** How long one reading of the server's clock is used to date values. */
export const READING_LIFE_MS = 1000
/** In each partition. Past it, the oldest marks are merged into one that stands for every tag. */
export const MAX_MARKS = 50_000
/** Of one resource. One more drops the values of all the others. */
export const MAX_VERSIONS = 8
export const LOG_LENGTH = 1024
/** A longer notice is only published. Whoever misses it drops all near copies of the partition. */
export const MAX_LOGGED_BYTES = 16_384
