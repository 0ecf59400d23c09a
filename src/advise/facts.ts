import { POLICY_FACTS, type PolicyFacts, type PolicyOptions } from '../cache/settings/policy.js'
import { EVICTION_POLICIES } from '../config/eviction-policies.js'
import { checkFacts } from '../config/facts.js'
import { OptionError } from '../errors.js'
import { checkChoice, checkName, checkOptionNames, describe, parseShare, suggest } from '../options.js'
import { type Duration, formatDuration, parseDuration, parseLifetime } from '../time/duration.js'

/** What you know about one resource. */
export interface AdviceInput
  extends PolicyFacts,
    Pick<PolicyOptions, 'lag' | 'ttl' | 'jitter' | 'staleIfError' | 'keepFor'> {
  /** How old an answer may be. Required, unless the data is `immutable`. */
  readonly maxStaleness?: Duration
  /**
   * `'strong'` if a stale read would be a correctness, financial or safety failure, else `'bounded'`.
   * Required, unless the data is `immutable`.
   */
  readonly consistency?: 'bounded' | 'strong'
  /** The server's `maxmemory-policy`, such as `'allkeys-lru'`. */
  readonly evictionPolicy?: string
  /** The resource's name, for the code to paste. */
  readonly name?: string
}

/** @internal The resource options that bear on the advice. */
export const ADVISED_OPTIONS = [
  'maxStaleness',
  'consistency',
  'lag',
  'ttl',
  'jitter',
  'staleIfError',
  'keepFor',
] as const

/** @internal */
export type Facts = ReturnType<typeof readFacts>

/** @internal Short times are spelled in seconds, as Redis users think of them: `105s`, not `1m45s`. */
export function spell(ms: number): string {
  return ms >= 1000 && ms < 300_000 ? `${ms / 1000}s` : formatDuration(ms)
}

function checkEvictionPolicy(policy: unknown): string | undefined {
  if (policy === undefined) return undefined
  const known = EVICTION_POLICIES.find((name) => name === String(policy).toLowerCase())
  if (known) return known
  throw new OptionError(
    `unknown eviction policy ${describe(policy)}. ${suggest(String(policy), EVICTION_POLICIES)}`,
  )
}

function strategyOf({ ttl }: AdviceInput) {
  if (typeof ttl !== 'object' || ttl === null || !('strategy' in ttl)) return undefined
  checkChoice('ttl.strategy', ttl.strategy, ['heat', 'learned'])
  return ttl
}

function readTimes(input: AdviceInput) {
  const lagMs = parseDuration('lag', input.lag ?? '0s')
  if (input.maxStaleness === undefined) {
    if (input.immutable) return { lagMs, toleranceMs: undefined, ttlMs: undefined }
    throw new OptionError(
      'maxStaleness is required: how old may an answer be? Only you can say, so there is no default.',
    )
  }
  const toleranceMs = parseLifetime('maxStaleness', input.maxStaleness)
  const budgetMs = toleranceMs - lagMs
  if (budgetMs <= 0) {
    throw new OptionError(
      `a lag of ${spell(lagMs)} uses up the whole tolerance of ${spell(toleranceMs)}, so no TTL can keep it. ` +
        'Read from a source with less lag, accept a larger tolerance, or do not cache this.',
    )
  }
  const isFixed = input.ttl !== undefined && !strategyOf(input)
  const ttlMs = isFixed ? parseLifetime('ttl', input.ttl) : budgetMs
  if (ttlMs > budgetMs) {
    throw new OptionError(`a ttl of ${spell(ttlMs)} is over the budget of ${spell(budgetMs)}. Leave it out.`)
  }
  return { lagMs, toleranceMs, ttlMs }
}

/** @internal Checks the input, and turns it into numbers. */
export function readFacts(input: AdviceInput) {
  checkOptionNames('advise', input, [...ADVISED_OPTIONS, ...POLICY_FACTS, 'evictionPolicy', 'name'])
  const facts = checkFacts(input)
  const stated = input.consistency ?? (facts.immutable ? 'bounded' : undefined)
  const consistency = checkChoice('consistency', stated, ['bounded', 'strong'])
  const times = readTimes(input)
  const staleIfErrorMs = parseDuration('staleIfError', input.staleIfError ?? '0s')
  if (consistency === 'strong' && (times.lagMs > 0 || staleIfErrorMs > 0)) {
    throw new OptionError(
      times.lagMs > 0
        ? 'strong consistency is impossible from a source that lags. Read from the primary, and leave out lag.'
        : 'strong consistency never serves a stale value. Leave out staleIfError.',
    )
  }
  const { jitter = 'level' } = input
  return {
    ...facts,
    ...times,
    consistency,
    staleIfErrorMs,
    keepForMs: input.keepFor === undefined ? undefined : parseLifetime('keepFor', input.keepFor),
    jitter: jitter === 'level' || jitter === 'off' ? jitter : parseShare('jitter', jitter),
    strategy: strategyOf(input),
    dropsOnChange: facts.invalidatedOnWrite || consistency === 'strong',
    evictionPolicy: checkEvictionPolicy(input.evictionPolicy),
    name: checkName('name', input.name ?? 'item'),
  } as const
}
