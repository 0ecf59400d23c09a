import type { Clock } from '../../time/clock.js'

const IDS_PER_GENERATION = 20_000

/**
 * The foreign ids that this process has met lately. Redis may evict the mark that says an id was used. But a
 * request that saves after a logout has read its session here, so its id is still known to be used.
 */
export class RecentIds {
  /** When each id may be forgotten. */
  private newer = new Map<string, number>()
  private older = new Map<string, number>()

  constructor(
    private readonly clock: Clock,
    private readonly lifetimeMs: number,
  ) {}

  add(id: string): void {
    if (this.newer.set(id, this.clock.now() + this.lifetimeMs).size < IDS_PER_GENERATION) return
    this.older = this.newer
    this.newer = new Map()
  }

  has(id: string): boolean {
    return (this.newer.get(id) ?? this.older.get(id) ?? -Infinity) > this.clock.now()
  }
}
