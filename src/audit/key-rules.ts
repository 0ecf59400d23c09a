import { FENCE_MS } from '../backends/redis/limits.js'
import { LEDGER } from '../backends/redis/protocol.js'
import { DEFAULT_COMMIT_WINDOW } from '../cache/settings/cache.js'
import { type Policy, resolveResource } from '../cache/settings/policy.js'
import { escapeName, unescapeKey } from '../redis/keys.js'
import { parseDuration } from '../time/duration.js'
import { durableOwnerOf } from './durable.js'
import { shapeOf } from './key-shape.js'

const MAX_KNOWN_PATTERNS = 2000

/** What the policy, or our own key layout, says about the keys of one pattern. */
export interface KeyRule {
  pattern: string
  /** What stalebound itself keeps under these keys. */
  own?: 'entries' | 'ledger' | 'metadata' | 'limit' | 'lock' | 'session'
  /** For a cache's entries, and the ledgers of its feeds. */
  cache?: CacheName
  /** The library that keeps its jobs under these keys. */
  library?: string
  resource?: Resource
  isPermanent?: boolean
  isSliding?: boolean
}

export interface CacheName {
  namespace: string
  keyPrefix: string
}

/** What is known of the application whose keys are audited. */
export interface Application {
  policy?: Policy | undefined
  /** Which of the server's caches the policy is for. */
  namespace?: string | undefined
  keyPrefix?: string | undefined
  showsNames?: boolean | undefined
}

const OWN_PATTERN_KEY = /^(.{0,200}?)sb-(limit|lock|session|keyspace):(?:([^:{]{1,600}):)?\{/s
const OWN_CACHE_KEY = /^(.{0,200}?)sb:([^:]{1,600}):\{\w{1,2}\}(?:$|:([^:]{1,600})(:|$))/s

export interface Resource {
  name: string
  budgetMs: number
  lagMs: number
  /** The longest TTL that is in order. */
  limitMs: number
  /** For our own entries, if the policy says how long a feed may keep them. */
  keepForMs?: number | undefined
  isStrong: boolean
  hasJitter: boolean
}

/** `*` stands for any text. No backtracking, so no pattern is slow. */
function matcherFor(pattern: string): (key: string) => boolean {
  const [head = '', ...middle] = pattern.split('*')
  const tail = middle.pop()
  if (tail === undefined) return (key) => key === head
  return (key) => {
    if (!key.startsWith(head) || !key.endsWith(tail)) return false
    let from = head.length
    for (const part of middle) {
      const at = key.indexOf(part, from)
      if (at < 0) return false
      from = at + part.length
    }
    return from <= key.length - tail.length
  }
}

function readResource(policy: Policy, name: string): Resource {
  const {
    maxStaleness,
    lag = '0s',
    staleIfError = '0s',
    consistency,
    jitter,
  } = resolveResource(policy, name) ?? {}
  const lagMs = parseDuration('lag', lag)
  const budgetMs = parseDuration('maxStaleness', maxStaleness) - lagMs
  const limitMs = budgetMs + parseDuration('staleIfError', staleIfError)
  return { name, budgetMs, lagMs, limitMs, isStrong: consistency === 'strong', hasJitter: jitter !== 'off' }
}

const firstField = (text: string) => text.slice(0, text.indexOf(':') + 1)

/** Finds the rule for a key. Of several patterns that match, the one with the most fixed text wins. */
export class KeyRules {
  private readonly resourcesByKeyName = new Map<string, Resource>()
  private readonly knownRules = new Map<string, KeyRule>()
  /** Under `''` are the patterns whose first field is not fixed. They are in every other list too. */
  private readonly byFirstField = new Map<string, { rule: KeyRule; matches(key: string): boolean }[]>()

  constructor(private readonly application: Application) {
    const { policy = {} } = application
    const rules = new Map<string, KeyRule>()
    const add = (patterns: readonly string[] = [], meaning: Partial<KeyRule>) => {
      for (const pattern of patterns) rules.set(pattern, { ...rules.get(pattern), ...meaning, pattern })
    }
    for (const [name, { keys }] of Object.entries(policy.resources ?? {})) {
      const resource = readResource(policy, name)
      const commitWindowMs = parseDuration(
        'commitWindow',
        resolveResource(policy, name)?.commitWindow ?? DEFAULT_COMMIT_WINDOW,
      )
      add(keys, { resource })
      const { keepFor } = resolveResource(policy, name) ?? {}
      const keepForMs = keepFor === undefined ? undefined : parseDuration('keepFor', keepFor)
      const longestMs = resource.limitMs + Math.max(0, (keepForMs ?? 0) - resource.budgetMs)
      this.resourcesByKeyName.set(escapeName(name), {
        ...resource,
        keepForMs,
        // Our own keys remember an invalidation until the source has caught up. In format sb1 they hold fences too.
        limitMs: Math.max(longestMs, FENCE_MS, resource.lagMs + commitWindowMs),
      })
    }
    add(policy.permanent, { isPermanent: true })
    add(policy.sliding, { isSliding: true })
    this.index([...rules.values()])
  }

  ruleFor(key: string): KeyRule | undefined {
    const own = key.includes('sb') ? this.ownRuleFor(key) : undefined
    if (own) return own
    const candidates = this.byFirstField.get(firstField(key)) ?? this.byFirstField.get('')
    return candidates?.find(({ matches }) => matches(key))?.rule ?? this.libraryRuleFor(key)
  }

  private index(rules: KeyRule[]): void {
    const fixedLength = ({ pattern }: KeyRule) => pattern.replaceAll('*', '').length
    const all = rules
      .sort((a, b) => fixedLength(b) - fixedLength(a))
      .map((rule) => ({
        rule,
        matches: matcherFor(rule.pattern),
        field: firstField(rule.pattern.split('*')[0] ?? ''),
      }))
    // A key that two patterns match is still bound by a budget that only the wider one has.
    for (const { rule } of all) {
      rule.resource ??= all.find(
        (wider) => wider.rule.resource && !rule.isPermanent && wider.matches(rule.pattern),
      )?.rule.resource
    }
    for (const field of new Set(all.map((each) => each.field))) {
      this.byFirstField.set(
        field,
        all.filter((each) => each.field === field || each.field === ''),
      )
    }
  }

  private libraryRuleFor(key: string): KeyRule | undefined {
    const owner = durableOwnerOf(key)
    if (owner === undefined) return undefined
    const { library, start } = owner
    const pattern = start === key ? start : `${shapeOf(start)}*`
    return this.knownRule({ pattern, library, isPermanent: true, isSliding: true })
  }

  private ownRuleFor(key: string): KeyRule | undefined {
    const [, keyPrefix = '', namespace, resource, colon] = OWN_CACHE_KEY.exec(key) ?? []
    if (namespace === undefined) {
      const [, prefix = '', kind, name] = OWN_PATTERN_KEY.exec(key) ?? []
      if (kind === undefined) return undefined
      const own = kind === 'keyspace' ? 'metadata' : (kind as KeyRule['own'])
      return this.knownRule({ pattern: `${prefix}sb-${kind}:${name ? `${name}:` : ''}*`, own })
    }
    const partition = `${keyPrefix}sb:${namespace}:{*}`
    if (!colon)
      return this.knownRule({ pattern: resource ? `${partition}:${resource}` : partition, own: 'metadata' })
    const cache = { namespace: unescapeKey(namespace), keyPrefix }
    const isOurs =
      (this.application.namespace ?? cache.namespace) === cache.namespace &&
      (this.application.keyPrefix ?? keyPrefix) === keyPrefix
    return this.knownRule({
      pattern: `${partition}:${resource}:*`,
      own: resource === LEDGER ? 'ledger' : 'entries',
      cache,
      resource: isOurs ? this.resourcesByKeyName.get(resource as string) : undefined,
    })
  }

  /** The first rule with that pattern, since its keys are counted by the rule's identity. */
  private knownRule(rule: KeyRule): KeyRule | undefined {
    const { knownRules } = this
    if (!knownRules.has(rule.pattern) && knownRules.size < MAX_KNOWN_PATTERNS)
      knownRules.set(rule.pattern, rule)
    return knownRules.get(rule.pattern)
  }
}
