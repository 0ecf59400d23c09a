import type { ResourceOptions } from '../cache/options.js'
import { formatDuration, parseDuration } from '../time/duration.js'

/** A set of resource options to try. They are added to `maxStaleness` and a loader. */
export interface Policy {
  name: string
  options: Pick<ResourceOptions<number, number>, 'ttl' | 'jitter' | 'keepFor'>
  /** The resource also follows a feed of the source's changes. */
  follows?: true
}

export const POLICY_NAMES = ['fixed', 'jitter', 'level', 'heat', 'learned', 'follow'] as const
export type PolicyName = (typeof POLICY_NAMES)[number]

const DEFAULT_TARGET = '1%'

export interface PolicySettings {
  budgetMs: number
  targetStaleRatio?: string | undefined
  heatBase?: string | undefined
  heatPerHit?: string | undefined
  keepFor?: string | undefined
}

export function namedPolicy(name: PolicyName, settings: PolicySettings): Policy {
  const partOfBudget = (parts: number) => formatDuration(Math.max(1, settings.budgetMs / parts))
  const { targetStaleRatio = DEFAULT_TARGET } = settings
  const { heatBase = partOfBudget(10), heatPerHit = partOfBudget(100) } = settings
  const options: Record<PolicyName, Policy['options']> = {
    fixed: { jitter: 'off' },
    jitter: { jitter: '10%' },
    level: {},
    heat: { ttl: { strategy: 'heat', base: heatBase, perHit: heatPerHit } },
    learned: { ttl: { strategy: 'learned', targetStaleRatio: targetStaleRatio as `${number}%` } },
    follow: settings.keepFor === undefined ? {} : { keepFor: settings.keepFor },
  }
  return { name, options: options[name], ...(name === 'follow' && { follows: true }) }
}

const ROUND_TTLS = '100ms 250ms 500ms 1s 2s 5s 10s 15s 30s 1m 2m 5m 10m 30m 1h 2h 6h 12h 1d 3d 7d 30d'

/** The TTLs that draw the fixed-TTL curve: round ones below the budget, shortest first, then the budget. */
export function curveTtlsMs(budgetMs: number, points: number): number[] {
  const round = ROUND_TTLS.split(' ').map((ttl) => parseDuration('ttl', ttl))
  return [...round.filter((ttlMs) => ttlMs < budgetMs), budgetMs].filter(
    (_, i, all) => i >= all.length - points,
  )
}

export function fixedTtlPolicy(ttlMs: number): Policy {
  const ttl = formatDuration(ttlMs)
  return { name: `ttl ${ttl}`, options: { ttl } }
}
