import type { ChangeFeed } from './change-feed.js'
import { exponential } from './random.js'
import { TraceError } from './trace.js'

/** A `Map` holds no more than 2²⁴ entries, and each key costs memory in every cache. */
export const MAX_KEYS = 10_000_000

/** The truth that caches are judged against: a version per key, which goes up with each change. */
export class Source {
  /** They are told of each change. */
  readonly feeds: ChangeFeed[] = []
  private readonly ids = new Map<string, number>()
  private readonly versions: number[] = []
  private readonly nextChangesMs: number[] = []

  /** With `changesEveryMs`, each key also changes at random times, that far apart on average. */
  constructor(
    private readonly random: () => number,
    private readonly changesEveryMs?: number,
    private readonly maxKeys = MAX_KEYS,
  ) {}

  get keys(): number {
    return this.ids.size
  }

  /** Keys are numbered as they appear, so that the text of each is kept once for all the caches. */
  idOf(key: string): number {
    let id = this.ids.get(key)
    if (id !== undefined) return id
    id = this.ids.size
    if (id >= this.maxKeys) {
      throw new TraceError(
        `The trace has more than ${this.maxKeys} keys. Replay a part of them with --sample or --prefix.`,
      )
    }
    // A copy, since a slice of a line is slower to compare and keeps the line in memory.
    this.ids.set(structuredClone(key), id)
    this.versions.push(0)
    if (this.changesEveryMs !== undefined) this.nextChangesMs.push(-Infinity)
    return id
  }

  change(id: number): void {
    ;(this.versions[id] as number)++
    for (const feed of this.feeds) feed.add(id)
  }

  versionOf(id: number, nowMs: number): number {
    if (this.changesEveryMs !== undefined && (this.nextChangesMs[id] as number) <= nowMs) {
      // Changes that nobody saw count as one, and a Poisson process may start afresh at any moment.
      ;(this.versions[id] as number)++
      const nextMs = nowMs + exponential(this.changesEveryMs, this.random)
      this.nextChangesMs[id] = nextMs
      for (const feed of this.feeds) feed.plan(id, nextMs)
    }
    return this.versions[id] as number
  }
}
