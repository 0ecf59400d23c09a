import { LoadTimeoutError, OptionError } from '../errors.js'
import { Awaited } from '../time/deadline-queue.js'
import { type Duration, formatDuration, parseDuration } from '../time/duration.js'
import type { Core } from './core.js'
import type { Flight } from './flight.js'
import { ANY_TAG, MAX_TAGS } from './keys.js'
import type { LoadContext } from './options.js'
import type { Answer, Terms } from './read.js'

/** Where a value came from, as far as that limits how long it may be served. */
export interface Provenance {
  readonly startedAt: number
  /** Earlier than the start if what was loaded was already old. */
  readonly since: number
  readonly lagMs: number
  readonly isStale: boolean
  readonly tags: ReadonlySet<string> | undefined
}

const MAX_INHERITED_IN_ALL = 10_000

/** How `context.read` reaches a resource's insides. */
export const CORE = Symbol('stalebound.core')

/** One call of `load` or `loadMany`, from the queue to its result. */
export class Load extends Awaited implements Provenance {
  startedAt = 0
  skippedMs = 0
  since = 0
  lagMs = 0
  isStale = false
  tags: Set<string> | undefined = undefined
  hasStarted = false
  /** Whether it counts toward `maxConcurrentLoads`. */
  holdsPlace = false
  timeout: LoadTimeoutError | undefined = undefined
  private limits: { budgetMs: number; oldestMs: number } | undefined = undefined
  private controller: AbortController | undefined = undefined

  constructor(
    private readonly core: Core,
    readonly flights: Flight[],
    readonly isMany: boolean,
  ) {
    super()
  }

  get first(): Flight {
    return this.flights[0] as Flight
  }

  timedOut(): void {
    const { owner, loadTimeoutMs } = this.core.settings
    const what = this.hasStarted
      ? 'the load did not settle'
      : 'the load was still queued by maxConcurrentLoads'
    this.timeout = new LoadTimeoutError(
      `${owner}: ${what} after ${formatDuration(loadTimeoutMs)} (loadTimeout).`,
    )
    this.controller?.abort(this.timeout)
    this.core.source.fail(this, this.timeout)
  }

  /** Made on first use: an AbortSignal costs more than the rest of a miss. */
  signal(): AbortSignal {
    this.controller ??= new AbortController()
    if (this.timeout) this.controller.abort(this.timeout)
    return this.controller.signal
  }

  aged(duration: Duration): void {
    const ageMs = parseDuration(`${this.core.settings.owner}: context.aged`, duration)
    this.since = Math.min(this.since, this.startedAt - ageMs)
  }

  async read(resource: unknown, arg: unknown): Promise<unknown> {
    const inner = (resource as { [CORE]?: Core } | undefined)?.[CORE]
    const label = `${this.core.settings.owner}: context.read`
    if (inner === undefined)
      throw new OptionError(`${label} takes a resource from cache.resource(), then a key.`)
    const { name, isStrong, lagMs } = inner.settings
    if (isStrong) {
      throw new OptionError(
        `${label} refuses "${name}": a cached copy of a strong resource would not be strong.`,
      )
    }
    const terms = this.termsFor(inner)
    if (terms.budgetMs <= 0) {
      throw new OptionError(
        `${label}: the lag of "${name}" leaves nothing of the budget. Raise maxStaleness.`,
      )
    }

    // Otherwise loads that read their own resource could fill all its places and wait for each other.
    if (inner === this.core) inner.source.vacate(this)
    const { snapshot, isStale } = (await inner.reader.read(arg, inner.keyOf(arg), terms)) as Answer
    const clockOffset = inner.clock === this.core.clock ? 0 : this.core.clock.now() - inner.clock.now() - 1
    // Redis may have dated the value after the wall clock was stepped, and this load began before that.
    const skippedMs = inner.tier ? (this.core.clock.skippedMs ?? 0) - this.skippedMs : 0
    this.since = Math.min(this.since, snapshot.since + clockOffset - lagMs - skippedMs)
    this.lagMs = Math.max(this.lagMs, lagMs)
    this.isStale ||= isStale
    if (snapshot.tags) this.inherit(snapshot.tags)
    return snapshot.value
  }

  /** The strictest terms of those who wait, less the inner resource's lag, and no looser than its own. */
  private termsFor({ settings, terms }: Core): Terms {
    this.limits ??= this.strictestLimits()
    return {
      budgetMs: Math.min(settings.budgetMs, this.limits.budgetMs - settings.lagMs),
      fallbackAgeMs: Math.min(terms.fallbackAgeMs, this.limits.oldestMs - settings.lagMs),
      isNested: true,
      wantsAnswer: true,
    }
  }

  /** Whoever joins later with stricter ones is sent round again. */
  private strictestLimits() {
    const { terms } = this.core
    let { budgetMs } = terms
    let oldestMs = Math.max(budgetMs, terms.fallbackAgeMs)
    for (const { reads, replaces } of this.flights) {
      // A refresh that got the same old inner value would be due again at once.
      if (replaces)
        budgetMs = Math.min(budgetMs, Math.max(terms.budgetMs - 2 * replaces.leadMs, terms.budgetMs / 2))
      for (const read of reads) {
        budgetMs = Math.min(budgetMs, read.terms.budgetMs)
        const isTightened = read.terms.budgetMs < terms.budgetMs && !read.terms.isNested
        oldestMs = Math.min(
          oldestMs,
          isTightened ? 0 : Math.max(read.terms.budgetMs, read.terms.fallbackAgeMs),
        )
      }
    }
    return { budgetMs, oldestMs }
  }

  /** Each key of a batch takes on all the batch's tags. Where that is too many, any tag will drop them. */
  private inherit(tags: readonly string[]): void {
    this.tags ??= new Set()
    for (const tag of tags) this.tags.add(tag)
    const isTooMany = this.tags.size > MAX_TAGS || this.tags.size * this.flights.length > MAX_INHERITED_IN_ALL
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
