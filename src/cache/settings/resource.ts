import { OptionError } from '../../errors.js'
import { MAX_TABLE_ENTRIES } from '../../memory/table.js'
import {
  checkChoice,
  checkCount,
  checkFunction,
  checkName,
  checkOptionNames,
  parseShare,
} from '../../options.js'
import { formatDuration, MAX_DURATION_MS, parseDuration, parseLifetime } from '../../time/duration.js'
import type { HeatSettings } from '../../ttl/heat.js'
import type { LearnedSettings } from '../../ttl/learned/strategy.js'
import { Classes } from '../../values/classes.js'
import type { HeatTtl, LearnedTtl, ResourceOptions } from '../options.js'
import { type CacheSettings, INHERITED_OPTION_NAMES, resolveInherited } from './cache.js'
import { resolveFollowing } from './following.js'

export type AnyResourceOptions = ResourceOptions<unknown, unknown, boolean, boolean>

const RESOURCE_OPTION_NAMES = [
  'maxStaleness',
  'load',
  'loadMany',
  'key',
  'lag',
  'consistency',
  'ttl',
  'jitter',
  'refreshAhead',
  'staleIfError',
  'tags',
  'version',
  'codec',
  'maxEntries',
  'maxBytes',
  'sizeOf',
  'loadTimeout',
  'maxConcurrentLoads',
  'freeze',
  'copy',
  'maxBatchSize',
  'batch',
  'follows',
  'keepFor',
  'verify',
  ...INHERITED_OPTION_NAMES,
] as const satisfies (keyof AnyResourceOptions)[]

export type TtlSettings =
  | { readonly strategy: 'budget' | 'fixed'; readonly ms: number }
  | { readonly strategy: 'function'; readonly ttlOf: (value: unknown, key: unknown) => unknown }
  | HeatSettings
  | LearnedSettings

/** A resource's options, checked, with the defaults filled in and durations in milliseconds. */
export type Settings = Readonly<ReturnType<typeof resolveSettings>>

/** What `wrap` and `memoize` set, and users cannot. */
export interface Internals {
  readonly keyPart?: (arg: unknown) => unknown
  /** The user's function that `load` calls. */
  readonly loaderOf?: (arg: unknown) => unknown
  /** Whether `tags` gives each call's own, whatever the value. */
  readonly hasTagsByCall?: boolean
}

/** The name of the resource that holds the entries of `wrap`. */
export const WRAPPED = '(wrap)'

const DEFAULT_MAX_ENTRIES = 100_000
const DEFAULT_MAX_BATCH_SIZE = 1000

function withinBudget(label: string, duration: unknown, budgetMs: number): number {
  const ms = parseLifetime(label, duration)
  if (ms <= budgetMs) return ms
  throw new OptionError(
    `${label} is ${formatDuration(ms)}, over the budget of ${formatDuration(budgetMs)} (maxStaleness − lag). ` +
      'Shorten it, or raise maxStaleness.',
  )
}

function resolveTtl(label: string, ttl: AnyResourceOptions['ttl'], budgetMs: number): TtlSettings {
  if (ttl === undefined) return { strategy: 'budget', ms: budgetMs }
  if (typeof ttl === 'function') return { strategy: 'function', ttlOf: ttl }
  if (typeof ttl !== 'object' || ttl === null || !('strategy' in ttl)) {
    return { strategy: 'fixed', ms: withinBudget(label, ttl, budgetMs) }
  }
  if (checkChoice(`${label}.strategy`, ttl.strategy, ['heat', 'learned']) === 'heat') {
    checkOptionNames(label, ttl, ['strategy', 'base', 'perHit'])
    const { base, perHit } = ttl as HeatTtl
    return {
      strategy: 'heat',
      baseMs: Math.min(budgetMs, parseLifetime(`${label}.base`, base)),
      perHitMs: parseLifetime(`${label}.perHit`, perHit),
    }
  }
  checkOptionNames(label, ttl, ['strategy', 'targetStaleRatio', 'changesEvery', 'fingerprint'])
  const { targetStaleRatio = '1%', changesEvery, fingerprint } = ttl as LearnedTtl
  return {
    strategy: 'learned',
    target: parseShare(`${label}.targetStaleRatio`, targetStaleRatio),
    changesEveryMs:
      changesEvery === undefined ? undefined : parseLifetime(`${label}.changesEvery`, changesEvery),
    fingerprint: fingerprint === undefined ? undefined : checkFunction(`${label}.fingerprint`, fingerprint),
  }
}

function resolveJitter(label: string, jitter: unknown): 'level' | 'off' | number {
  if (jitter === 'level' || jitter === 'off') return jitter
  if (typeof jitter === 'string' && jitter.endsWith('%')) return parseShare(label, jitter)
  return checkChoice(label, jitter, ['level', 'off', '10%']) as never
}

function refuseContradictions(owner: string, options: AnyResourceOptions): void {
  const has = (name: keyof AnyResourceOptions) => options[name] !== undefined
  if (!has('maxStaleness') && (has('load') || has('loadMany'))) {
    throw new OptionError(`${owner}: maxStaleness is required. Say how old an answer may be, such as '60s'.`)
  }
  for (const name of ['lag', 'staleIfError'] as const) {
    if (options.consistency === 'strong' && has(name)) {
      throw new OptionError(
        `${owner}: ${name} allows stale reads, so it cannot go with consistency 'strong'. Remove it.`,
      )
    }
  }
  if ((has('batch') || has('maxBatchSize')) && !has('loadMany')) {
    throw new OptionError(`${owner}: batch and maxBatchSize are about loadMany, and there is none.`)
  }
  if (options.copy === true && options.freeze === false) {
    throw new OptionError(
      `${owner}: copy gives each read its own value, and freeze: false shares one. Remove one.`,
    )
  }
  if (has('maxBytes') !== has('sizeOf')) {
    throw new OptionError(`${owner}: maxBytes and sizeOf go together. Give both, or neither.`)
  }
}

export function resolveSettings(
  name: string,
  options: AnyResourceOptions,
  cache: CacheSettings,
  internals: Internals = {},
) {
  const owner = name === WRAPPED ? 'cache.wrap' : `Resource ${JSON.stringify(name)}`
  checkOptionNames(owner, options, RESOURCE_OPTION_NAMES)
  refuseContradictions(owner, options)
  const label = (option: string) => `${owner}: ${option}`
  const optional = <Name extends keyof AnyResourceOptions, Result>(
    option: Name,
    check: (label: string, value: AnyResourceOptions[Name]) => Result,
  ) => (options[option] === undefined ? undefined : check(label(option), options[option]))
  const flag = (text: string, value: unknown) => checkChoice(text, value, [true, false])

  const maxStalenessMs = optional('maxStaleness', parseLifetime) ?? MAX_DURATION_MS
  const lagMs = optional('lag', parseDuration) ?? 0
  if (lagMs >= maxStalenessMs) {
    throw new OptionError(
      `${owner}: a lag of ${formatDuration(lagMs)} leaves nothing of maxStaleness ` +
        `(${formatDuration(maxStalenessMs)}). Raise maxStaleness, or load from a source with less lag.`,
    )
  }
  const budgetMs = maxStalenessMs - lagMs
  const graceMs = optional('staleIfError', parseDuration) ?? 0
  const maxBytes = optional('maxBytes', checkCount)
  const loadMany = optional('loadMany', checkFunction)
  // A `load` that is there but undefined is a bad import, not a wish to have none.
  const load =
    'load' in options && !loadMany
      ? checkFunction(label('load'), options.load)
      : optional('load', checkFunction)
  const key = optional('key', checkFunction)
  const loadTimeoutMs = optional('loadTimeout', parseLifetime) ?? 30_000
  const inherited = resolveInherited(owner, options, cache)
  const { follows, keepForMs, verify } = resolveFollowing(owner, options, budgetMs)

  return {
    name,
    owner,
    maxStalenessLabel: label('maxStaleness'),
    maxStalenessMs,
    lagMs,
    budgetMs,
    isStrong:
      optional('consistency', (text, value) => checkChoice(text, value, ['bounded', 'strong'])) === 'strong',
    ttl: resolveTtl(label('ttl'), options.ttl, budgetMs),
    jitter: optional('jitter', resolveJitter) ?? 'level',
    refreshAhead: optional('refreshAhead', flag) ?? true,
    graceMs,
    /** The terms of a `get` without options. */
    terms: { budgetMs, graceMs },
    /** The longest that a value is of use. */
    lifeMs: keepForMs + graceMs,
    follows,
    /** The budget, unless it follows a feed. */
    keepForMs,
    verify,
    /** The longest from a claim to the end of its load, which may wait for its turn for as long as it may run. */
    holdMs: 2 * loadTimeoutMs,
    /** How long after an invalidation the source may still show the old data. */
    windowMs: inherited.commitWindowMs + lagMs,
    /** Where its invalidations reach. */
    home: { store: cache.store, namespace: cache.namespace },
    nearLagMs: inherited.nearLagMs,
    commitWindowMs: inherited.commitWindowMs,
    isEnabled: inherited.isEnabled,
    reportsInvalidationErrors: inherited.reportsInvalidationErrors,
    classList: inherited.classList,
    classes: new Classes(label('classes'), inherited.classList),
    load,
    loadMany,
    sharesBatches: optional('batch', flag) ?? (loadMany !== undefined && !load && !key),
    maxBatchSize: optional('maxBatchSize', checkCount) ?? (load ? Infinity : DEFAULT_MAX_BATCH_SIZE),
    key,
    keyPart: internals.keyPart,
    loaderOf: internals.loaderOf,
    hasTagsByCall: internals.hasTagsByCall ?? false,
    tags: optional('tags', checkFunction),
    version:
      optional('version', (text, value) => checkName(text, Number.isFinite(value) ? String(value) : value)) ??
      '',
    codec: optional('codec', (text, codec) => {
      checkFunction(`${text}.encode`, codec?.encode)
      checkFunction(`${text}.decode`, codec?.decode)
      return codec
    }),
    maxEntries:
      optional('maxEntries', (text, value) => checkCount(text, value, MAX_TABLE_ENTRIES)) ??
      (maxBytes === undefined ? DEFAULT_MAX_ENTRIES : MAX_TABLE_ENTRIES),
    maxBytes,
    sizeOf: optional('sizeOf', checkFunction),
    loadTimeoutMs,
    maxConcurrentLoads: optional('maxConcurrentLoads', checkCount) ?? Infinity,
    freeze: optional('freeze', flag) ?? true,
    copy: optional('copy', flag) ?? false,
  }
}
