import { formatDuration } from '../time/duration.js'
import type { Group } from './census.js'
import type { Cliff } from './forecast.js'
import type { Finding } from './result.js'

/** A pattern is named if it holds this much of a cliff. */
const NOTABLE_SHARE = 0.1

/** One pattern's part in one cliff. */
interface Share {
  cliff: Cliff
  pattern: string
  isOwn: boolean
  keys: number
}

function shareOf(cliff: Cliff, { pattern, own, stats }: Group): Share[] {
  const { firstSecond, lastSecond, usualPerSecond } = cliff
  let keys = 0
  for (let second = firstSecond; second <= lastSecond; second++) keys += stats.expiries.get(second) ?? 0
  if (keys === 0) return []
  const usual =
    Math.min(usualPerSecond, stats.evenRateAt(firstSecond * 1000)) * (lastSecond - firstSecond + 1)
  const isNotable = keys - usual >= cliff.keys * NOTABLE_SHARE + 4 * Math.sqrt(usual)
  return isNotable ? [{ cliff, pattern, isOwn: own !== undefined, keys }] : []
}

function toFinding({ cliff, pattern, isOwn, keys }: Share, cliffs: number, startedAtMs: number): Finding {
  const inMs = cliff.firstSecond * 1000
  const spanMs = (cliff.lastSecond + 1) * 1000 - inMs
  const at = new Date(startedAtMs + inMs).toISOString()
  const when = `${formatDuration(inMs)} after the audit began (${at.slice(0, 19).replace('T', ' ')} UTC)`
  const others = cliffs > 1 ? ` This is the largest of ${cliffs} cliffs.` : ''
  return {
    rule: 'expiry-cliff',
    pattern,
    keys,
    message: `These keys all expire within ${formatDuration(spanMs)}, ${when}, so their reloads can reach the source together.${others}`,
    fix: isOwn
      ? "Leave the resource's jitter at 'level', its default."
      : 'Take a random 10% or more off each TTL. Never add to it, or answers get older than you allowed.',
    at,
    inMs,
    spanMs,
  }
}

/** One finding for each pattern, about its largest cliff. A cliff that no pattern stands out in goes under `*`. */
export function expiryCliffs(cliffs: Cliff[], groups: Group[], startedAtMs: number): Finding[] {
  const byPattern = new Map<string, { largest: Share; count: number }>()
  for (const cliff of cliffs) {
    const shares = groups.flatMap((group) => shareOf(cliff, group))
    if (shares.length === 0) shares.push({ cliff, pattern: '*', isOwn: false, keys: cliff.keys })
    for (const share of shares) {
      const { largest = share, count = 0 } = byPattern.get(share.pattern) ?? {}
      byPattern.set(share.pattern, { largest: share.keys > largest.keys ? share : largest, count: count + 1 })
    }
  }
  return [...byPattern.values()].map(({ largest, count }) => toFinding(largest, count, startedAtMs))
}
