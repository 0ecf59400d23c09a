import { ManualClock } from '../time/manual-clock.js'
import { curveTtlsMs, fixedTtlPolicy, type Policy } from './policies.js'
import { seededRandom } from './random.js'
import { type PolicyResult, Run, type Setting } from './run.js'
import { Source } from './source.js'
import { TraceError, type TraceEvent } from './trace.js'

export interface SimulateOptions {
  budgetMs: number
  policies: readonly Policy[]
  /** Also runs up to this many round TTLs, from the budget downward, for `curve`. Twelve reach from 1h to 1s. */
  curvePoints?: number | undefined
  /** A model of changes, on top of any in the events: each key changes at random, this far apart on average. */
  changesEveryMs?: number | undefined
  /** Tells the caches of each write. By default they are told only of each `invalidate`. */
  invalidateOnWrite?: boolean | undefined
  /** By default nothing is evicted. */
  maxEntries?: number | undefined
  /** Loads this early in the trace are left out of peaks and timelines, but not out of totals. */
  warmUpMs?: number | undefined
  seed?: number | undefined
  onProgress?: ((reads: number, elapsedMs: number) => void) | undefined
}

export interface CurvePoint extends PolicyResult {
  ttlMs: number
}

export interface Simulation {
  budgetMs: number
  durationMs: number
  warmUpMs: number
  reads: number
  writes: number
  keys: number
  changesEveryMs: number | null
  policies: PolicyResult[]
  /** Fixed TTLs with the default levelling, shortest first. Empty unless asked for. */
  curve: CurvePoint[]
}

const READS_PER_PROGRESS = 8192

class Replay implements Setting {
  readonly clock = new ManualClock(0)
  readonly source: Source
  readonly budgetMs: number
  readonly warmUpMs: number
  readonly maxEntries: number | undefined
  readonly background: Promise<unknown>[] = []
  startMs = 0
  isFirstRead = false
  /** The clock counts from here: the whole second of the first event. */
  private originMs: number | undefined = undefined
  private readonly wasRead: boolean[] = []
  private readonly ttlsMs: number[]
  private readonly runs: Run[]
  private reads = 0
  private writes = 0

  constructor(private readonly options: SimulateOptions) {
    const { budgetMs, policies, seed = 1 } = options
    this.budgetMs = budgetMs
    this.warmUpMs = options.warmUpMs ?? 0
    this.maxEntries = options.maxEntries
    // Three streams from one seed: a workload takes it as it is.
    this.source = new Source(seededRandom(~seed), options.changesEveryMs)
    this.ttlsMs = curveTtlsMs(budgetMs, options.curvePoints ?? 0)
    this.runs = [...policies, ...this.ttlsMs.map(fixedTtlPolicy)].map(
      (policy) => new Run(policy, this, seededRandom(seed ^ 0x5555_5555)),
    )
  }

  async play(events: Iterable<TraceEvent>): Promise<void> {
    const { clock, source, runs, wasRead } = this
    for (const { timeMs, op, key, count = 1 } of events) {
      this.moveTo(timeMs)
      // A feed's poll that has come due runs now. One stands for all since the last event, as nothing changed between.
      if (this.background.length > 0) await Promise.all(this.background.splice(0))
      const id = source.idOf(key)
      if (id === wasRead.length) wasRead.push(false)
      if (op !== 'read') {
        this.writes += count
        source.change(id)
        const isTold = op === 'invalidate' || this.options.invalidateOnWrite
        if (isTold) for (const run of runs) await run.resource.invalidate(id)
        continue
      }
      const version = source.versionOf(id, clock.now())
      for (let i = 0; i < count; i++) {
        this.isFirstRead = !wasRead[id]
        wasRead[id] = true
        for (const run of runs) run.judge(await run.resource.getEntry(id), version)
        if (this.background.length > 0) await Promise.all(this.background.splice(0))
        this.isFirstRead = false
        if (++this.reads % READS_PER_PROGRESS === 0) this.options.onProgress?.(this.reads, clock.now())
      }
    }
  }

  result(): Simulation {
    const { budgetMs, warmUpMs, reads, writes } = this
    const { changesEveryMs = null, policies } = this.options
    const areChangesKnown = writes > 0 || changesEveryMs !== null
    const results = this.runs.map((run) => run.result(areChangesKnown))
    return {
      budgetMs,
      durationMs: this.clock.now() - this.startMs,
      warmUpMs,
      reads,
      writes,
      keys: this.source.keys,
      changesEveryMs,
      // Without changes, a feed would seem to save every load.
      policies: results.slice(0, policies.length).filter(({ follows }) => areChangesKnown || !follows),
      curve: this.ttlsMs.map((ttlMs, i) => ({ ...(results[policies.length + i] as PolicyResult), ttlMs })),
    }
  }

  async close(): Promise<void> {
    await Promise.all(this.runs.map((run) => run.cache.close()))
  }

  private moveTo(timeMs: number): void {
    if (this.originMs === undefined) {
      this.originMs = Math.floor(timeMs / 1000) * 1000
      this.startMs = timeMs - this.originMs
    }
    const elapsedMs = timeMs - this.originMs
    if (elapsedMs === this.clock.now()) return
    if (!(elapsedMs > this.clock.now())) throw new TraceError(`The event at ${timeMs} ms is out of order.`)
    this.clock.moveTo(elapsedMs)
  }
}

/**
 * Replays events, in time order, through the real cache once per policy, with loads that take no time.
 * An asynchronous source gives them in batches.
 */
export async function simulate(
  events: Iterable<TraceEvent> | AsyncIterable<Iterable<TraceEvent>>,
  options: SimulateOptions,
): Promise<Simulation> {
  const replay = new Replay(options)
  try {
    for await (const batch of Symbol.iterator in events ? [events] : events) await replay.play(batch)
    return replay.result()
  } finally {
    await replay.close()
  }
}
