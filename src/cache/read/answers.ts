import { OverBudgetError } from '../../errors.js'
import { formatDuration } from '../../time/duration.js'
import type { Expiry } from '../expiry.js'
import type { Meter } from '../meter.js'
import type { Settings } from '../settings/resource.js'
import type { Snapshot } from '../snapshot.js'
import type { Snapshots } from '../snapshots.js'
import type { Load } from './load.js'
import type { Fallback, Lookup } from './lookup.js'
import type { AnswerSource, Request } from './request.js'

export function overBudget(owner: string, ageMs: number, budgetMs: number): OverBudgetError {
  return new OverBudgetError(
    `${owner}: what was loaded was already ${formatDuration(ageMs)} old, and the budget is ${formatDuration(budgetMs)}.`,
  )
}

/** Ends reads, and counts each as one hit or one miss. A refresh has no caller, and counts as neither. */
export class Answers {
  constructor(
    private readonly settings: Settings,
    private readonly lookup: Lookup,
    private readonly snapshots: Snapshots,
    private readonly expiry: Expiry,
    private readonly meter: Meter,
  ) {}

  noteMiss(request: Request): void {
    if (request.isMiss) return
    request.isMiss = true
    if (request.replaces) return
    this.lookup.noteMiss()
    this.expiry.track(request.key, request.startedAt)?.missed(request.startedAt)
    this.meter.miss(request.key)
  }

  /** Returns the value. */
  give(request: Request, snapshot: Snapshot, source: AnswerSource, isStale: boolean): unknown {
    if (request.replaces) return undefined
    const { meter } = this
    const ageMs = Math.max(0, request.startedAt - snapshot.since)
    request.snapshot = snapshot
    request.source = source
    request.isStale = isStale
    if (request.isMiss || source === 'load') meter.served(ageMs)
    else {
      if (source === 'redis') meter.redisHits++
      meter.hit(request.key, source, ageMs)
    }
    if (isStale) meter.stale(request.key, ageMs)
    return this.snapshots.handOut(snapshot.value, snapshot.needsHandOut)
  }

  /** For a read that began before the load did. The value may have been old when it was loaded. */
  giveLoaded(request: Request, snapshot: Snapshot, load: Load): unknown {
    const { budgetMs } = request.terms
    if (snapshot.isStale || request.startFor(load) - snapshot.since < budgetMs) {
      return this.give(request, snapshot, 'load', snapshot.isStale)
    }
    return this.fallBack(request, overBudget(this.settings.owner, snapshot.inheritedMs, budgetMs))
  }

  giveFallback(request: Request, { snapshot, source, isUnconfirmed }: Fallback): unknown {
    const isStale = isUnconfirmed || snapshot.isStale || request.asOf >= request.boundOf(snapshot)
    return this.give(request, snapshot, source, isStale)
  }

  /** Answers by `staleIfError` where the read allows it, and otherwise throws the error. */
  async fallBack(request: Request, error: unknown): Promise<unknown> {
    const fallback = request.mayFallBack && (await this.lookup.fallback(request))
    if (!fallback) throw error
    return this.giveFallback(request, fallback)
  }
}
