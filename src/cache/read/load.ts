import { AsyncResource } from 'node:async_hooks'
import { ANY_TAG } from '../../backends/tags.js'
import { LoadTimeoutError } from '../../errors.js'
import type { Clock } from '../../time/clock.js'
import { Awaited } from '../../time/deadline-queue.js'
import { type Duration, formatDuration, parseDuration } from '../../time/duration.js'
import { MAX_TAGS } from '../keys.js'
import type { Settings } from '../settings/resource.js'
import type { Keeping } from '../snapshot.js'
import type { Origin } from '../snapshots.js'
import type { Parent, Request } from './request.js'

const MAX_INHERITED_IN_ALL = 10_000

/** What a load needs from the source that runs it. */
export interface Runner {
  readonly settings: Settings
  readonly clock: Clock
  /** Ends a load that has timed out. */
  end(load: Load): void
  /** Gives the load's place under `maxConcurrentLoads` to the next. */
  vacate(load: Load): void
}

/** One call of `load` or `loadMany`, from the queue to its result, and all that its value takes on meanwhile. */
export class Load extends Awaited implements Origin, Parent {
  /** Infinity until it starts. */
  order = Infinity
  isRunning = false
  /** Whether it counts toward `maxConcurrentLoads`. */
  holdsPlace = false
  startedAt = 0
  skippedMs = 0
  since = 0
  boundUntil = Infinity
  endsAt = Infinity
  provableTo = Infinity
  windowMs = 0
  keeping: Keeping = 'anywhere'
  isStale = false
  tags: Set<string> | undefined = undefined
  resolve!: (result: unknown) => void
  reject!: (error: unknown) => void
  /** For `loadMany`, a Map from each request to its value. */
  readonly result = new Promise<unknown>((resolve, reject) => {
    this.resolve = resolve
    this.reject = reject
  })
  private unanswered: Set<Request> | undefined = undefined
  private knownDepth = 0
  private timeout: LoadTimeoutError | undefined = undefined
  private abort: { readonly controller: AbortController; readonly scope: AsyncResource } | undefined =
    undefined

  constructor(
    readonly runner: Runner,
    /** The reads that lead its keys' flights. */
    readonly requests: Request[],
    /** `'shared'` is a call of `loadMany` for several callers, which runs in the async context of none. */
    readonly kind: 'one' | 'many' | 'shared',
  ) {
    super()
  }

  get hasStarted(): boolean {
    return this.order !== Infinity
  }

  get owner(): string {
    return this.runner.settings.owner
  }

  get depth(): number {
    this.knownDepth ||=
      1 + this.requests.reduce((deepest, { parent }) => Math.max(deepest, parent?.depth ?? 0), 0)
    return this.knownDepth
  }

  get reads(): Set<Request> {
    this.unanswered ??= new Set()
    return this.unanswered
  }

  /** Whether its loader has begun a read that has not been answered. */
  get isReading(): boolean {
    return this.unanswered !== undefined && this.unanswered.size > 0
  }

  valueFor(request: Request, result: unknown): unknown {
    return this.kind === 'one' ? result : (result as Map<Request, unknown>).get(request)
  }

  timedOut(): void {
    const what = this.hasStarted
      ? 'the load did not settle'
      : 'the load was still queued by maxConcurrentLoads'
    const limit = formatDuration(this.runner.settings.loadTimeoutMs)
    this.timeout = new LoadTimeoutError(`${this.owner}: ${what} after ${limit} (loadTimeout).`)
    // The timer that all loads share runs in the async context of whichever set it.
    this.abort?.scope.runInAsyncScope(() => this.signal())
    this.reject(this.timeout)
    this.runner.end(this)
  }

  /** Made on first use: an AbortSignal costs more than the rest of a miss. */
  signal(): AbortSignal {
    this.abort ??= { controller: new AbortController(), scope: new AsyncResource('stalebound') }
    if (this.timeout) this.abort.controller.abort(this.timeout)
    return this.abort.controller.signal
  }

  aged(duration: Duration): void {
    const ageMs = parseDuration(`${this.owner}: context.aged`, duration)
    this.since = Math.min(this.since, this.startedAt - ageMs)
    this.provableTo = -Infinity
  }

  /** Each key of a batch takes on all the batch's tags. Where that is too many, any tag will drop them. */
  inherit(tags: readonly string[]): void {
    if (this.tags?.has(ANY_TAG)) return
    this.tags ??= new Set()
    for (const tag of tags) this.tags.add(tag)
    const isTooMany =
      this.tags.size > MAX_TAGS || this.tags.size * this.requests.length > MAX_INHERITED_IN_ALL
    if (isTooMany || this.tags.has(ANY_TAG)) this.tags = new Set([ANY_TAG])
  }

  keepAtMost(keeping: Keeping): void {
    if (keeping !== 'anywhere' && this.keeping !== 'nowhere') this.keeping = keeping
  }
}
