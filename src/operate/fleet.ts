import type { Counts } from '../backends/overview.js'
import { type NoProofReason, worstOf } from '../follow/feed.js'
import { REPORT_EVERY_MS, REPORT_LIFE_MS, type ResourceReport } from './boards.js'
import { readBypasses } from './bypass.js'
import type { Visit } from './visit.js'

/** An instance whose next report is this late has fallen idle, or has gone. */
const IDLE_AFTER_MS = 1.5 * REPORT_EVERY_MS

/** From each instance's latest report. A figure that nothing was measured for is `null`. */
export interface Recent {
  readonly readsPerSecond: number
  readonly nearHitRatio: number | null
  readonly redisHitRatio: number | null
  readonly loadsPerSecond: number
  readonly meanLoadMs: number | null
  readonly errorsPerSecond: number
  readonly oldestAgeMs: number | null
}

/** The counts are those of the reporting instances, since each started. */
export interface ResourceFigures extends Counts {
  readonly budgetMs: number
  readonly bypassedMs: number
  readonly measuredStaleRatio: number | null
  /** Of the active instance that is worst off. Both are `null` unless it follows a feed. */
  readonly proofAgeMs: number | null
  readonly noProofReason: string | null
  readonly recent: Recent
}

export interface Instance {
  readonly host: string
  readonly pid: number
  readonly reportedAgoMs: number
  readonly readsPerSecond: number
}

export interface Fleet {
  readonly namespace: string
  readonly readAt: string
  /** How many have reported within a report's life. */
  readonly instances: number
  /** The busiest first. */
  readonly resources: Record<string, ResourceFigures>
  readonly reporters: readonly Instance[]
}

/** One resource in one report, with what turns its recent counts into rates. */
interface Part extends ResourceReport {
  readonly perSecond: number
}

const NO_COUNTS: Counts = {
  hits: 0,
  redisHits: 0,
  misses: 0,
  loads: 0,
  loadMs: 0,
  loadErrors: 0,
  staleServed: 0,
  verified: 0,
  verifiedStale: 0,
  mismatches: 0,
}

function sum(parts: readonly Part[], which: 'total' | 'recent', weightOf = (_: Part) => 1): Counts {
  const counts = { ...NO_COUNTS }
  for (const part of parts)
    for (const name of Object.keys(counts) as (keyof Counts)[])
      counts[name] += part[which][name] * weightOf(part)
  return counts
}

const readsIn = ({ hits, misses }: Counts) => hits + misses
const ratesOf = (parts: readonly Part[]) => sum(parts, 'recent', ({ perSecond }) => perSecond)
const shareOf = (part: number, whole: number) => (whole > 0 ? part / whole : null)

function proofOf(parts: readonly Part[]) {
  const following = parts.filter(
    ({ proofAgeMs, noProofReason }) => (proofAgeMs ?? noProofReason) !== undefined,
  )
  if (following.length === 0) return { proofAgeMs: null, noProofReason: null }
  const active = following.filter(({ perSecond }) => perSecond > 0)
  const { proofAgeMs, reason } = worstOf(
    active.map(({ proofAgeMs, noProofReason }) => ({
      proofAgeMs,
      reason: noProofReason as NoProofReason | undefined,
      message: undefined,
    })),
  )
  return { proofAgeMs: proofAgeMs ?? null, noProofReason: reason ?? null }
}

function figuresOf(parts: readonly Part[], registeredBudgetMs: number, bypassedMs: number): ResourceFigures {
  const [total, recent, rates] = [sum(parts, 'total'), sum(parts, 'recent'), ratesOf(parts)]
  const reads = readsIn(recent)
  // During a deploy the budgets may differ, so the age is shown against that of the instance that served it.
  const [nearest] = parts.toSorted((a, b) => b.oldestAgeMs / b.budgetMs - a.oldestAgeMs / a.budgetMs)
  return {
    ...total,
    budgetMs: nearest?.budgetMs ?? registeredBudgetMs,
    bypassedMs,
    measuredStaleRatio: shareOf(total.verifiedStale, total.verified),
    ...proofOf(parts),
    recent: {
      readsPerSecond: readsIn(rates),
      nearHitRatio: shareOf(recent.hits - recent.redisHits, reads),
      redisHitRatio: shareOf(recent.redisHits, reads),
      loadsPerSecond: rates.loads,
      meanLoadMs: shareOf(recent.loadMs, recent.loads),
      errorsPerSecond: rates.loadErrors,
      oldestAgeMs: nearest && reads > 0 ? nearest.oldestAgeMs : null,
    },
  }
}

/** Adds up the instances' reports. A registered resource that none of them has read is there with zeros. */
export async function readFleet(visit: Visit): Promise<Fleet> {
  const [registry, posts, bypasses] = await Promise.all([
    visit.readRegistry(),
    visit.readReports(),
    readBypasses(visit.partitions),
  ])
  const byResource = new Map<string, Part[]>([...registry.keys()].map((name) => [name, []]))
  const reporters = posts.map(({ remainingMs, content: { host, pid, periodMs, resources } }): Instance => {
    const reportedAgoMs = Math.max(0, REPORT_LIFE_MS - remainingMs)
    const perSecond = reportedAgoMs < IDLE_AFTER_MS ? 1000 / periodMs : 0
    const parts = resources.map((resource) => ({ ...resource, perSecond }))
    for (const part of parts) byResource.set(part.name, [...(byResource.get(part.name) ?? []), part])
    return { host, pid, reportedAgoMs, readsPerSecond: readsIn(ratesOf(parts)) }
  })
  const resources = [...byResource]
    .map(([name, parts]) => {
      return [name, figuresOf(parts, registry.get(name)?.budgetMs ?? 0, bypasses.get(name) ?? 0)] as const
    })
    .sort(([a, ofA], [b, ofB]) => ofB.recent.readsPerSecond - ofA.recent.readsPerSecond || (a < b ? -1 : 1))
  return {
    namespace: visit.name,
    readAt: new Date().toISOString(),
    instances: reporters.length,
    resources: Object.fromEntries(resources),
    reporters: reporters.sort((a, b) => b.readsPerSecond - a.readsPerSecond),
  }
}
