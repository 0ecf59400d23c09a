import { AsyncResource } from 'node:async_hooks'
import { ANY_TAG } from '../../backends/backend.js'
import { LoadTimeoutError, OptionError } from '../../errors.js'
import type { Clock } from '../../time/clock.js'
import { Awaited } from '../../time/deadline-queue.js'
import { type Duration, formatDuration, parseDuration } from '../../time/duration.js'
import { MAX_TAGS } from '../keys.js'
import type { Settings } from '../settings/resource.js'
import type { Snapshot } from '../snapshot.js'
import type { Origin } from '../snapshots.js'
import type { LoadContext } from '../types.js'
import type { Request, Terms } from './request.js'

const MAX_INHERITED_IN_ALL = 10_000

/** How `context.read` reaches a resource's insides. */
export const INNER = Symbol('stalebound.inner')

/** A resource, as another's loader reads it. */
export interface Inner {
  readonly settings: Settings
  readonly clock: Clock
  read(arg: unknown, terms: Terms): Promise<Request>
}

/** What a load needs from the source that runs it. */
export interface Runner {
  readonly settings: Settings
  readonly clock: Clock
  /** Takes the load out of the queue, or gives its place to the next. */
  vacate(load: Load): void
}

/** One call of `load` or `loadMany`, from the queue to its result. */
export class Load extends Awaited implements Origin {
  /** Infinity until it starts. */
  order = Infinity
  startedAt = 0
  skippedMs = 0
  since = 0
  windowMs = 0
  isStale = false
  tags: Set<string> | undefined = undefined
  /** Whether it counts toward `maxConcurrentLoads`. */
  holdsPlace = false
  resolve!: (result: unknown) => void
  reject!: (error: unknown) => void
  /** For `loadMany`, a Map by `mapKey`. */
  readonly result = new Promise<unknown>((resolve, reject) => {
    this.resolve = resolve
    this.reject = reject
  })
  private timeout: LoadTimeoutError | undefined = undefined
  private abort: { readonly controller: AbortController; readonly scope: AsyncResource } | undefined =
    undefined

  constructor(
    private readonly runner: Runner,
    /** The reads that lead its keys' flights. They are all from one call, and so have the same terms. */
    readonly requests: Request[],
    readonly isMany: boolean,
  ) {
    super()
  }

  get hasStarted(): boolean {
    return this.order !== Infinity
  }

  timedOut(): void {
    const { owner, loadTimeoutMs } = this.runner.settings
    const what = this.hasStarted
      ? 'the load did not settle'
      : 'the load was still queued by maxConcurrentLoads'
    this.timeout = new LoadTimeoutError(
      `${owner}: ${what} after ${formatDuration(loadTimeoutMs)} (loadTimeout).`,
    )
    // The timer that all loads share runs in the async context of whichever set it.
    this.abort?.scope.runInAsyncScope(() => this.signal())
    this.reject(this.timeout)
    this.runner.vacate(this)
  }

  /** Made on first use: an AbortSignal costs more than the rest of a miss. */
  signal(): AbortSignal {
    this.abort ??= { controller: new AbortController(), scope: new AsyncResource('stalebound') }
    if (this.timeout) this.abort.controller.abort(this.timeout)
    return this.abort.controller.signal
  }

  aged(duration: Duration): void {
    const ageMs = parseDuration(`${this.runner.settings.owner}: context.aged`, duration)
    this.since = Math.min(this.since, this.startedAt - ageMs)
  }

  async read(resource: unknown, arg: unknown): Promise<unknown> {
    const { settings, clock } = this.runner
    const inner = (resource as { [INNER]?: Inner } | undefined)?.[INNER]
    const label = `${settings.owner}: context.read`
    if (inner === undefined)
      throw new OptionError(`${label} takes a resource from cache.resource(), then a key.`)
    const { name, isStrong, lagMs } = inner.settings
    if (isStrong) {
      throw new OptionError(
        `${label} refuses "${name}": a cached copy of a strong resource would not be strong.`,
      )
    }
    const terms = this.termsFor(inner.settings)
    if (terms.budgetMs <= 0) {
      throw new OptionError(
        `${label}: the lag of "${name}" leaves nothing of the budget. Raise maxStaleness.`,
      )
    }

    // Otherwise loads that read their own resource could fill all its places and wait for each other.
    if (inner.settings === settings) this.runner.vacate(this)
    const answered = await inner.read(arg, terms)
    const snapshot = answered.snapshot as Snapshot
    const clockOffset = inner.clock === clock ? 0 : clock.now() - inner.clock.now() - 1
    // Redis may have dated the value after the wall clock was stepped, and this load began before that.
    const skippedMs = answered.source === 'redis' ? (clock.skippedMs ?? 0) - this.skippedMs : 0
    this.since = Math.min(this.since, snapshot.since + clockOffset - lagMs - skippedMs)
    this.windowMs = Math.max(this.windowMs, lagMs)
    this.isStale ||= answered.isStale
    if (snapshot.tags) this.inherit(snapshot.tags)
    return snapshot.value
  }

  /** The terms of those who lead, less the inner resource's lag, and no looser than its own. */
  private termsFor(inner: Settings): Terms {
    const own = this.runner.settings.budgetMs
    const { terms } = this.requests[0] as Request
    let { budgetMs } = terms
    for (const { replaces } of this.requests) {
      // A refresh that got the same old inner value would be due again at once.
      if (replaces) budgetMs = Math.min(budgetMs, Math.max(own - 2 * replaces.leadMs, own / 2))
    }
    const isTightened = terms.budgetMs < own && !terms.isNested
    const oldestMs = isTightened ? 0 : Math.max(terms.budgetMs, terms.fallbackAgeMs)
    return {
      budgetMs: Math.min(inner.budgetMs, budgetMs - inner.lagMs),
      fallbackAgeMs: Math.min(inner.terms.fallbackAgeMs, oldestMs - inner.lagMs),
      isNested: true,
    }
  }

  /** Each key of a batch takes on all the batch's tags. Where that is too many, any tag will drop them. */
  private inherit(tags: readonly string[]): void {
    this.tags ??= new Set()
    for (const tag of tags) this.tags.add(tag)
    const isTooMany =
      this.tags.size > MAX_TAGS || this.tags.size * this.requests.length > MAX_INHERITED_IN_ALL
    if (isTooMany || this.tags.has(ANY_TAG)) this.tags = new Set([ANY_TAG])
  }
}

/** Getters, so that a loader can destructure what it needs and pays for nothing else. */
export class Context implements LoadContext {
  readonly #load: Load

  constructor(load: Load) {
    this.#load = load
  }

  get signal(): AbortSignal {
    return this.#load.signal()
  }

  get read(): LoadContext['read'] {
    return (resource, key) => this.#load.read(resource, key) as Promise<never>
  }

  get aged(): LoadContext['aged'] {
    return (duration) => this.#load.aged(duration)
  }
}
