import type { Census, Group } from './census.js'
import { expiryCliffs } from './cliff-findings.js'
import { evictionFindings, type MemoryState } from './eviction-findings.js'
import { type Finding, type PatternSummary, RULES } from './result.js'
import { extendedTtls, overBudget, withoutTtl } from './ttl-findings.js'
import { unitMistakes } from './unit-mistakes.js'

const DEFAULT_CLIFF_KEYS = 500

export interface Circumstances {
  /** Since 1970. */
  startedAtMs: number
  primaries: MemoryState[]
  cliffKeys?: number | undefined
}

function summarize({ pattern, stats, resource }: Group): PatternSummary {
  const { keys, withoutTtl } = stats
  return {
    pattern,
    keys,
    withoutTtl,
    bytes: stats.estimatedBytes(),
    ttl: stats.spread(),
    resource: resource?.name ?? null,
  }
}

/** Ends the census, and applies every rule to it. */
export function judge(
  census: Census,
  { startedAtMs, primaries, cliffKeys = DEFAULT_CLIFF_KEYS }: Circumstances,
) {
  const groups = census.groups()
  const findings: Finding[] = [
    ...groups.flatMap((group) => [
      ...withoutTtl(group),
      ...unitMistakes(group, startedAtMs),
      ...overBudget(group),
      ...extendedTtls(group),
    ]),
    ...expiryCliffs(census.reloads.cliffs(cliffKeys), groups, startedAtMs),
    ...evictionFindings(groups, primaries),
  ]
  findings.sort((a, b) => RULES.indexOf(a.rule) - RULES.indexOf(b.rule) || b.keys - a.keys)
  return { findings, groups, patterns: groups.map(summarize) }
}
