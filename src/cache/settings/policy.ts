import { isDeepStrictEqual } from 'node:util'
import { OptionError } from '../../errors.js'
import { checkOptionNames, describe, parseShare, suggest } from '../../options.js'
import { type Duration, parseDuration } from '../../time/duration.js'
import { parseVerify } from './following.js'

/** The resource options that are plain data, and so can live in a policy. */
export interface PolicyOptions {
  /** How old an answer may be. */
  readonly maxStaleness?: Duration
  /** How far the source trails the truth. */
  readonly lag?: Duration
  /** `'strong'` where a stale read is a correctness, financial or safety failure. */
  readonly consistency?: 'bounded' | 'strong'
  /** A lifetime shorter than the budget, or a strategy that picks one per key. */
  readonly ttl?:
    | Duration
    | { readonly strategy: 'heat'; readonly base: Duration; readonly perHit: Duration }
    | { readonly strategy: 'learned'; readonly targetStaleRatio?: string; readonly changesEvery?: Duration }
  /** `'level'`, a share such as `'10%'`, or `'off'`. */
  readonly jitter?: string
  /** Whether a read shortly before the expiry reloads in the background. */
  readonly refreshAhead?: boolean
  /** How far past the budget a value may be served while loads fail. */
  readonly staleIfError?: Duration
  /** Versions keep separate values, for rolling deploys. */
  readonly version?: string | number
  /** The most entries kept in process. */
  readonly maxEntries?: number
  /** The most bytes kept in process, as counted by the `sizeOf` given in code. */
  readonly maxBytes?: number
  /** How long a load may take. */
  readonly loadTimeout?: Duration
  /** The most loads that run at once. */
  readonly maxConcurrentLoads?: number
  /** Whether the cache keeps deep-frozen copies. */
  readonly freeze?: boolean
  /** How long after an invalidation its change may still be committed. */
  readonly commitWindow?: Duration
  /** How long a near copy may outlive another instance's invalidation. */
  readonly maxInvalidationLag?: Duration
  /** With `false`, reads go to the source. */
  readonly enabled?: boolean
  /** For a resource that follows a feed: the longest that a proof keeps an entry. */
  readonly keepFor?: Duration
  /** The share of hits to compare with the source, such as `'1%'`. */
  readonly verify?: string
}

/** What `advise` needs to know about the data. The cache ignores these. */
export interface PolicyFacts {
  /** Why this tolerance is acceptable. It is quoted in the decision record. */
  readonly reason?: string
  /** The mean time between changes of one key at the source. */
  readonly changesEvery?: Duration
  /** The source is rebuilt on a schedule with this period, and changes at no other time. */
  readonly refreshedEvery?: Duration
  /** The value of a key never changes. */
  readonly immutable?: boolean
  /** Reads of one key per second, over all processes. */
  readonly readsPerSecond?: number
  /** Whether each change at the source also drops the cached entry. */
  readonly invalidatedOnWrite?: boolean
  /** How many nodes keep a copy of their own. */
  readonly nodes?: number
}

/** Options and facts that several resources share. */
export interface PolicyClass extends PolicyOptions, PolicyFacts {}

/** One resource of a policy. What it sets itself replaces what its class sets. */
export interface PolicyResource extends PolicyClass {
  /** The name of an entry of `classes`. */
  readonly class?: string
  /** For `audit`: patterns such as `product:*` for Redis keys that other code writes for this resource. */
  readonly keys?: readonly string[]
}

/** A team's tolerances as plain data. `loadPolicy` in `stalebound/config` reads one from YAML or JSON. */
export interface Policy {
  /** Shared options, by class name. */
  readonly classes?: Readonly<Record<string, PolicyClass>>
  /** Options and facts, by resource name. */
  readonly resources?: Readonly<Record<string, PolicyResource>>
  /** For `audit`: patterns of the keys that may live without a TTL. */
  readonly permanent?: readonly string[]
  /** For `audit --watch`: patterns of the keys whose TTL is extended on purpose. */
  readonly sliding?: readonly string[]
  /** For `advise`: the server's `maxmemory-policy`. */
  readonly evictionPolicy?: string
}

const SECTIONS = ['classes', 'resources', 'permanent', 'sliding', 'evictionPolicy', '$schema']

const OPTIONS = [
  'maxStaleness',
  'lag',
  'consistency',
  'ttl',
  'jitter',
  'refreshAhead',
  'staleIfError',
  'version',
  'maxEntries',
  'maxBytes',
  'loadTimeout',
  'maxConcurrentLoads',
  'freeze',
  'commitWindow',
  'maxInvalidationLag',
  'enabled',
  'keepFor',
  'verify',
] satisfies (keyof PolicyOptions)[]

/** @internal */
export const POLICY_FACTS = [
  'reason',
  'changesEvery',
  'refreshedEvery',
  'immutable',
  'readsPerSecond',
  'invalidatedOnWrite',
  'nodes',
] satisfies (keyof PolicyFacts)[]

function entriesOf<T>(label: string, table: Readonly<Record<string, T>> = {}): [string, T][] {
  if (typeof table === 'object' && table !== null && !Array.isArray(table)) return Object.entries(table)
  throw new OptionError(`${label} must be an object of names, got ${describe(table)}.`)
}

/** @internal Checks the shape and the names. The values are checked when a resource is declared. */
export function checkPolicy(policy: unknown): Policy {
  if (typeof policy === 'string') {
    throw new OptionError(`policy must be data, not a path. Use loadPolicy(path) from 'stalebound/config'.`)
  }
  checkOptionNames('policy', policy, SECTIONS)
  const { classes, resources } = policy as Policy
  for (const [name, shared] of entriesOf('policy.classes', classes)) {
    checkOptionNames(`policy: class ${describe(name)}`, shared, [...OPTIONS, ...POLICY_FACTS])
  }
  for (const [name, resource] of entriesOf('policy.resources', resources)) {
    const known = [...OPTIONS, ...POLICY_FACTS, 'class', 'keys']
    checkOptionNames(`policy: resource ${describe(name)}`, resource, known)
    resolveResource(policy as Policy, name)
  }
  return policy as Policy
}

/** @internal A resource's entry laid over its class, or undefined if the policy does not name it. */
export function resolveResource(policy: Policy, name: string): PolicyResource | undefined {
  const { classes = {}, resources = {} } = policy
  const resource = Object.hasOwn(resources, name) ? resources[name] : undefined
  if (resource?.class === undefined) return resource
  if (!Object.hasOwn(classes, resource.class)) {
    const names = Object.keys(classes)
    const fix = names.length > 0 ? suggest(String(resource.class), names) : 'Define it under "classes".'
    throw new OptionError(`resource ${describe(name)}: unknown class ${describe(resource.class)}. ${fix}`)
  }
  const own = Object.entries(resource).filter(([, value]) => value !== undefined)
  return { ...classes[resource.class], ...Object.fromEntries(own) }
}

const DURATIONS = [
  'maxStaleness',
  'lag',
  'ttl',
  'staleIfError',
  'loadTimeout',
  'commitWindow',
  'maxInvalidationLag',
  'keepFor',
  'base',
  'perHit',
  'changesEvery',
]

/** What a value means, whatever its spelling: `'60s'` and `'1m'` give the same. */
function meaning(owner: string, name: string, value: unknown): unknown {
  if (typeof value === 'function') return value
  if (name === 'version') return String(value)
  if (name === 'verify') return parseVerify(`${owner}: verify`, value)
  if (typeof value === 'object' && value !== null && 'strategy' in value) {
    const fields = Object.entries(value).filter(([, inner]) => inner !== undefined)
    return Object.fromEntries(fields.map(([field, inner]) => [field, meaning(owner, field, inner)]))
  }
  if (DURATIONS.includes(name)) return parseDuration(`${owner}: ${name}`, value)
  return typeof value === 'string' && value.endsWith('%') ? parseShare(`${owner}: ${name}`, value) : value
}

const spell = (value: unknown) => (typeof value === 'object' ? JSON.stringify(value) : describe(value))

/** @internal The options of a resource from its class, its entry and the code, which may not disagree. */
export function applyPolicy(
  policy: Policy | undefined,
  resourceName: string,
  options: Record<string, unknown>,
): Record<string, unknown> {
  if (policy === undefined) return options
  const owner = `resource ${describe(resourceName)}`
  const written = resolveResource(policy, resourceName)
  const merged = { ...options }
  for (const name of OPTIONS) {
    const inPolicy = written?.[name]
    // A class's `keepFor` may serve resources that follow nothing too.
    if (inPolicy === undefined || (name === 'keepFor' && !merged.follows)) continue
    const inCode = merged[name]
    if (inCode === undefined) merged[name] = inPolicy
    else if (!isDeepStrictEqual(meaning(owner, name, inPolicy), meaning(owner, name, inCode))) {
      throw new OptionError(
        `${owner}: ${name} is ${spell(inPolicy)} in the policy but ${spell(inCode)} in the code. Keep one of them.`,
      )
    }
  }
  if (merged.maxStaleness === undefined && (merged.load || merged.loadMany)) {
    const names = Object.keys(policy.resources ?? {})
    const hint =
      written || names.length === 0 ? '' : ` The policy does not name it. ${suggest(resourceName, names)}`
    throw new OptionError(`${owner} has no tolerance: set maxStaleness in the policy or in the code.${hint}`)
  }
  return merged
}
