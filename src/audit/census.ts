import { isDeepStrictEqual } from 'node:util'
import { Forecast } from './forecast.js'
import { type Application, type CacheName, type KeyRule, KeyRules } from './key-rules.js'
import { KeyStats } from './key-stats.js'
import { PatternTree } from './pattern-tree.js'

/** The keys of one pattern. */
export interface Group extends KeyRule {
  stats: KeyStats
  /** Its cache follows a feed, which would explain its TTLs. Only values tell which resources do. */
  mayFollow?: boolean
}

/** Counts keys by pattern and by when they expire. It holds no key. */
export class Census {
  readonly forecast = new Forecast()
  /** Only the keys whose expiry can send a load to the source. */
  readonly reloads = new Forecast()
  private readonly tree: PatternTree
  private elapsedMs = 0
  private readonly rules: KeyRules
  private readonly statsByRule = new Map<KeyRule, KeyStats>()

  constructor(application: Application = {}) {
    this.rules = new KeyRules(application)
    this.tree = new PatternTree(application.showsNames)
  }

  /** `ttlMs` is negative for a key without one, and was read `elapsedMs` into the audit. */
  add(key: string, ttlMs: number, elapsedMs: number): KeyStats {
    const rule = this.rules.ruleFor(key)
    const stats = this.statsUnder(rule, key)
    stats.add(ttlMs)
    this.elapsedMs = elapsedMs
    if (ttlMs < 0) return stats
    const resource = rule?.resource
    if (resource && ttlMs > resource.limitMs) {
      const times = ttlMs / resource.budgetMs
      if (!rule.own && times >= 890 && times <= 1000) stats.thousandfold++
      else stats.overBudget++
    }
    this.forecast.add(elapsedMs + ttlMs)
    // A queue's keys cause no reloads. Our cache spreads its reloads itself, and they need not fall when Redis drops the key.
    if (rule?.library || (rule?.own && resource?.hasJitter !== false)) return stats
    const second = this.reloads.add(elapsedMs + ttlMs)
    if (second !== undefined) stats.addExpiry(second, this.reloads)
    return stats
  }

  /** Known once the count has ended. */
  get hasHiddenNames(): boolean {
    return this.tree.hasHiddenNames
  }

  /** Where a key was counted. Valid until the next call of any method. */
  statsFor(key: string): KeyStats {
    return this.statsUnder(this.rules.ruleFor(key), key)
  }

  /** The caches that have a resource of the policy. It can be for only one of them. */
  cachesOfPolicy(): CacheName[] {
    const caches = [...this.statsByRule.keys()].flatMap(({ cache, resource }) =>
      cache && resource ? [cache] : [],
    )
    const byName = new Map(caches.map((cache) => [`${cache.namespace} ${cache.keyPrefix}`, cache]))
    return [...byName].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, cache]) => cache)
  }

  /** Ends the count. The largest group comes first. */
  groups(): Group[] {
    const found = [...this.tree.finish()].map(([pattern, stats]) => ({ pattern, stats }))
    const isAmbiguous = this.cachesOfPolicy().length > 1
    const declared = [...this.statsByRule].map(([rule, stats]) => ({
      ...rule,
      resource: isAmbiguous && rule.cache ? undefined : rule.resource,
      mayFollow: this.mayFollow(rule, stats),
      stats,
    }))
    return [...declared, ...found].sort(
      (a, b) => b.stats.keys - a.stats.keys || (a.pattern < b.pattern ? -1 : 1),
    )
  }

  /** A feed's ledger outlives the entries that follow it, give or take the time between reading their TTLs. */
  private mayFollow({ cache, resource }: KeyRule, { longestMs }: KeyStats): boolean {
    if (cache === undefined || resource === undefined || resource.keepForMs !== undefined) return false
    return [...this.statsByRule].some(
      ([rule, ledgers]) =>
        rule.own === 'ledger' &&
        isDeepStrictEqual(rule.cache, cache) &&
        longestMs <= ledgers.longestMs + this.elapsedMs,
    )
  }

  private statsUnder(rule: KeyRule | undefined, key: string): KeyStats {
    if (rule === undefined) return this.tree.statsFor(key)
    let stats = this.statsByRule.get(rule)
    if (stats === undefined) {
      stats = new KeyStats()
      this.statsByRule.set(rule, stats)
    }
    return stats
  }
}
