/** The longest that an application is taken to spend on a load, between its miss and its set. */
const REFILL_WINDOW_MS = 10_000

export const REFILLS = 'refills after a miss'

/**
 * In the trace of a cache server, a set that follows a miss only refills the cache. Any other set means
 * that the source changed. This tells them apart: each miss explains one set.
 */
export class Refills {
  private recent = new Map<string, { misses: number; lastMs: number }>()
  private older = this.recent
  private rotatedMs = -Infinity

  missed(key: string, timeMs: number, count = 1): void {
    // Two generations keep memory to the misses of the last moments.
    if (timeMs - this.rotatedMs > REFILL_WINDOW_MS) {
      this.older = this.recent
      this.recent = new Map()
      this.rotatedMs = timeMs
    }
    this.recent.set(key, { misses: (this.open(key, timeMs)?.misses ?? 0) + count, lastMs: timeMs })
  }

  /** The server has the key, so earlier misses are settled. */
  hit(key: string): void {
    this.recent.delete(key)
    this.older.delete(key)
  }

  /** Whether a set is a refill. If so, it uses up one miss. */
  take(key: string, timeMs: number): boolean {
    const open = this.open(key, timeMs)
    return open !== undefined && open.misses-- > 0
  }

  private open(key: string, timeMs: number) {
    const entry = this.recent.get(key) ?? this.older.get(key)
    return entry && entry.misses > 0 && timeMs - entry.lastMs <= REFILL_WINDOW_MS ? entry : undefined
  }
}
