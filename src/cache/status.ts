import type { Clock } from '../time/clock.js'
import { formatDuration } from '../time/duration.js'
import type { Expiry } from './expiry.js'
import type { Following } from './following.js'
import { keyOf } from './keys.js'
import type { Copies } from './local/copies.js'
import type { Meter } from './meter.js'
import type { Settings } from './settings/resource.js'
import type { Explanation, ResourceStats } from './types.js'

function summarize(facts: Omit<Explanation, 'summary'>): string {
  const { strategy, chosenTtlMs, entry, estimates, staleRatio } = facts
  const lag = facts.lagMs > 0 ? ` (maxStaleness less ${formatDuration(facts.lagMs)} of lag)` : ''
  const sentences = [`The budget is ${formatDuration(facts.budgetMs)}${lag}.`]
  if (estimates) {
    const { readsPerSecond, changesEveryMs } = estimates
    const changes = changesEveryMs ? ` and changes about every ${formatDuration(changesEveryMs)}` : ''
    sentences.push(`The key is read ${readsPerSecond.toPrecision(2)} times a second${changes}.`)
  }
  if (strategy === 'budget') sentences.push('The TTL is the budget.')
  else if (chosenTtlMs === undefined) sentences.push(`The ${strategy} TTL is chosen when the key is loaded.`)
  else sentences.push(`The ${strategy} TTL is ${formatDuration(chosenTtlMs)}.`)
  if (entry?.shortenedByMs) {
    const cause = { level: 'Levelling', off: 'A window after a change' }[facts.jitter as string] ?? 'Jitter'
    sentences.push(`${cause} took off ${formatDuration(entry.shortenedByMs)}.`)
  }
  sentences.push(entry ? `The entry is ${formatDuration(entry.ageMs)} old.` : 'This process holds no entry.')
  if (staleRatio) {
    const doubt = staleRatio.doubt ? `, but that cannot be trusted: ${staleRatio.doubt}` : ''
    sentences.push(`About ${(staleRatio.ratio * 100).toFixed(2)}% of the resource's reads are stale${doubt}.`)
  }
  return sentences.join(' ')
}

/** Tells what this process knows about a resource. */
export class Status {
  constructor(
    private readonly settings: Settings,
    private readonly clock: Clock,
    private readonly copies: Copies,
    private readonly expiry: Expiry,
    private readonly following: Following | undefined,
    private readonly meter: Meter,
  ) {}

  stats(): ResourceStats {
    const { meter, copies, expiry, clock } = this
    const { hits, misses, loads, loadErrors, refreshes, evictions, staleServed, oldestAgeServedMs } = meter
    const estimate = expiry.strategy?.staleEstimate(clock.now())
    const proof = this.following?.status()
    return {
      hits,
      misses,
      hitRatio: hits / (hits + misses || 1),
      loads,
      loadErrors,
      refreshes,
      evictions,
      staleServed,
      oldestAgeServedMs,
      entries: copies.table.size,
      bytes: this.settings.sizeOf ? copies.table.bytes : 0,
      estimatedStaleRatio: estimate?.ratio,
      staleRatioDoubt: estimate?.doubt,
      verified: meter.verifiedHits,
      measuredStaleRatio: meter.verifiedHits > 0 ? meter.staleVerifiedHits / meter.verifiedHits : undefined,
      mismatches: meter.mismatches,
      proofAgeMs: proof?.proofAgeMs,
      noProofReason: proof?.reason,
    }
  }

  explain(arg: unknown): Explanation {
    const { settings, copies, expiry } = this
    const { maxStalenessMs, lagMs, budgetMs, ttl, jitter } = settings
    const key = keyOf(settings, arg)
    const now = this.clock.now()
    const tracker = expiry.known(key, now)
    const found = copies.find(key, now)
    const snapshot = found && now < found.expiryBy(now) ? found : undefined

    let chosenTtlMs: number | undefined
    if (expiry.strategy) chosenTtlMs = tracker?.ttlMs(now)
    else if (snapshot || ttl.strategy !== 'function')
      chosenTtlMs = Math.min(budgetMs, expiry.plainTtlMs(snapshot?.value, arg))
    const ttlMs = snapshot ? snapshot.expiryBy(now) - snapshot.since : 0
    const unshortenedMs = Math.min(budgetMs, Math.max(0, snapshot?.inheritedMs ?? 0) + (chosenTtlMs ?? 0))

    const facts = {
      maxStalenessMs,
      lagMs,
      budgetMs,
      strategy: ttl.strategy,
      chosenTtlMs,
      jitter: typeof jitter === 'number' ? (`${Number((jitter * 100).toPrecision(10))}%` as const) : jitter,
      entry: snapshot && {
        ttlMs,
        shortenedByMs: Math.max(0, unshortenedMs - ttlMs),
        ageMs: now - snapshot.since,
      },
      estimates: tracker?.estimates(now),
      staleRatio: expiry.strategy?.staleEstimate(now),
    }
    return { ...facts, summary: summarize(facts) }
  }
}
