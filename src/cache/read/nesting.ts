import type { Shelf } from '../../backends/backend.js'
import { ANY_TAG, clearTag, keyTag, resourcesAmong } from '../../backends/tags.js'
import { DependencyError, OptionError } from '../../errors.js'
import type { Clock } from '../../time/clock.js'
import type { Meter } from '../meter.js'
import type { Settings } from '../settings/resource.js'
import type { Snapshot } from '../snapshot.js'
import { Load } from './load.js'
import type { LoadBatch } from './load-batch.js'
import type { Reader } from './reader.js'
import type { Request, Terms } from './request.js'

const MAX_DEPTH = 200

const longestLifeOf = ({ lifeMs, holdMs }: Settings) => lifeMs + holdMs

/** How a read inside a loader counts: on its own budget, on the tighter of the two (`context.read`), or not at all. */
export type Tracking = 'own' | 'tighter' | 'none'

/** One resource's reads from inside loaders, whose values then depend on its own. */
export class Nesting {
  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly shelfOf: (resource: string) => Shelf,
    private readonly reader: Reader,
    private readonly meter: Meter,
  ) {}

  async read(
    outer: Load,
    request: Request,
    batch: LoadBatch | undefined,
    tracking: Tracking,
  ): Promise<unknown> {
    const { name, owner } = this.settings
    const asked = request.terms
    const slackMs =
      tracking === 'own'
        ? Math.max(0, asked.budgetMs + this.settings.lagMs - outer.runner.settings.budgetMs)
        : 0
    try {
      if (outer.depth >= MAX_DEPTH) {
        throw new DependencyError(
          `${owner}: loaders are nested more than ${MAX_DEPTH} deep. Is there a cycle?`,
        )
      }
      request.parent = outer
      outer.reads.add(request)
      this.vacatePlaces(outer)
      if (tracking === 'none') {
        const value = await this.reader.read(request, batch, true)
        this.limitProof(outer, request, request.snapshot as Snapshot)
        return value
      }

      request.isTracked = true
      request.terms = this.termsWithin(outer, asked, slackMs, tracking)
      request.wantsNewLoad ||= outer.runner.settings.isStrong && !this.settings.isStrong
      // Before the read, since a loader that catches its failure has depended on it too.
      outer.inherit([keyTag(name, request.key), clearTag(name)])
      const expecting = this.expectDependants(outer)
      if (!(expecting instanceof Promise ? await expecting : expecting)) outer.keepAtMost('local')

      const value = await this.reader.read(request, batch, true)
      if (request.committed instanceof Promise) await request.committed
      const tags = request.snapshot?.tags
      if (tags && outer.keeping !== 'nowhere') {
        // The outer value may outlive this one, and so the word that this one left with its own sources.
        for (const source of resourcesAmong(tags)) {
          const expected = this.shelfOf(source).expectDependants(longestLifeOf(outer.runner.settings))
          if (!(expected instanceof Promise ? await expected : expected)) outer.keepAtMost('local')
        }
      }
      if (outer.isRunning)
        this.passOutward(outer, request, slackMs, tracking === 'own' ? asked.budgetMs : Infinity)
      return value
    } catch (error) {
      // The loader may make do without this value, and no feed tells when it could have it again.
      outer.provableTo = -Infinity
      throw error
    } finally {
      outer.reads.delete(request)
      batch?.excuse(request)
    }
  }

  /** For an untracked read: a proof must not keep the outer value for longer than the inner one's own bound. */
  limitProof(outer: Load, request: Request, snapshot: Snapshot): void {
    const leftMs = request.boundOf(snapshot) - this.clock.now()
    outer.provableTo = Math.min(outer.provableTo, outer.startedAt + leftMs - outer.runner.settings.budgetMs)
  }

  /** Otherwise loads that read their own resource could fill all its places and wait for each other. */
  private vacatePlaces(outer: Load): void {
    if (this.settings.maxConcurrentLoads === Infinity) return
    for (let load: unknown = outer; load instanceof Load; load = load.requests[0]?.parent) {
      if (load.runner.settings === this.settings) load.runner.vacate(load)
    }
  }

  private expectDependants(outer: Load) {
    const { settings } = outer.runner
    if (
      settings.home.store === this.settings.home.store &&
      settings.home.namespace === this.settings.home.namespace
    ) {
      return this.shelfOf(this.settings.name).expectDependants(longestLifeOf(settings))
    }
    outer.keepAtMost('nowhere')
    this.meter.warn(
      'FOREIGN_DEPENDENCY',
      `${settings.owner} is not cached, since its loader reads ${JSON.stringify(this.settings.name)} from another ` +
        'store or namespace, whose invalidations cannot reach it. Declare both on one cache, or read with { track: false }.',
    )
    return true
  }

  /** An inner value may be older than the outer's budget by `slackMs`, which is what its own budget has more. */
  private termsWithin(outer: Load, asked: Terms, slackMs: number, tracking: Tracking): Terms {
    const { name, isStrong, lagMs } = this.settings
    const { budgetMs: ownMs } = outer.runner.settings
    let leadingMs = ownMs
    let oldestMs = Infinity
    for (const { terms, replaces, isTracked } of outer.requests) {
      // A refresh that got the same old inner value would be due again at once.
      const refreshMs = replaces ? Math.max(ownMs - 2 * replaces.leadMs, ownMs / 2) : Infinity
      leadingMs = Math.min(leadingMs, terms.budgetMs, refreshMs)
      if (terms.budgetMs < ownMs && !isTracked) oldestMs = 0
      else if (tracking === 'tighter') oldestMs = Math.min(oldestMs, terms.budgetMs + terms.graceMs - lagMs)
    }
    const budgetMs = Math.min(asked.budgetMs, leadingMs - lagMs + slackMs)
    if (tracking === 'tighter' && (isStrong || budgetMs <= 0)) {
      const why = isStrong
        ? ` refuses "${name}": a cached copy of a strong resource would not be strong.`
        : `: the lag of "${name}" leaves nothing of the budget. Raise maxStaleness.`
      throw new OptionError(`${outer.owner}: context.read${why}`)
    }
    const fallbackAgeMs = asked.graceMs > 0 ? Math.min(oldestMs, asked.budgetMs + asked.graceMs) : 0
    return { budgetMs: Math.max(1, budgetMs), graceMs: Math.max(0, fallbackAgeMs - budgetMs) }
  }

  private passOutward(outer: Load, request: Request, slackMs: number, budgetMs: number): void {
    const { clock } = outer.runner
    const snapshot = request.snapshot as Snapshot
    const clockOffset = clock === this.clock ? 0 : clock.now() - this.clock.now() - 1
    // The value may have been dated after the wall clock was stepped, and the outer load began before that.
    // A date from this process includes the step only as far as it is later than the outer load's.
    const laterMs = Math.max(
      0,
      snapshot.since + Math.max(0, snapshot.inheritedMs) + clockOffset - outer.startedAt,
    )
    const skippedMs = Math.min(
      (clock.skippedMs ?? 0) - outer.skippedMs,
      request.source === 'redis' ? Infinity : laterMs,
    )
    const shift = clockOffset - skippedMs
    const currentAt = snapshot.since + shift - this.settings.lagMs + slackMs
    outer.since = Math.min(outer.since, currentAt)
    outer.provableTo = Math.min(outer.provableTo, currentAt)
    outer.boundUntil = Math.min(
      outer.boundUntil,
      snapshot.boundUntil + shift,
      snapshot.since + budgetMs + shift,
    )
    outer.endsAt = Math.min(outer.endsAt, snapshot.endsAt + shift)
    // Its sources are too many to name, so they cannot be told of a longer life than its own.
    const knownUntil = snapshot.since + shift + longestLifeOf(this.settings)
    if (snapshot.tags?.[0] === ANY_TAG && knownUntil < outer.since + outer.runner.settings.lifeMs)
      outer.endsAt = Math.min(outer.endsAt, knownUntil)
    outer.isStale ||= request.isStale
    outer.keepAtMost(snapshot.keeping)
    if (snapshot.tags) outer.inherit(snapshot.tags)
  }
}
