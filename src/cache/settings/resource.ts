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
import { formatDuration, parseDuration, parseLifetime } from '../../time/duration.js'
import type { HeatSettings } from '../../ttl/heat.js'
import type { LearnedSettings } from '../../ttl/learned/strategy.js'
import type { HeatTtl, LearnedTtl, ResourceOptions } from '../options.js'

export type AnyResourceOptions = ResourceOptions<unknown, unknown, boolean>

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
] as const satisfies (keyof AnyResourceOptions)[]

export type TtlSettings =
  | { readonly strategy: 'budget' | 'fixed'; readonly ms: number }
  | { readonly strategy: 'function'; readonly ttlOf: (value: unknown, key: unknown) => unknown }
  | HeatSettings
  | LearnedSettings

/** A resource's options, checked, with the defaults filled in and durations in milliseconds. */
export type Settings = Readonly<ReturnType<typeof resolveSettings>>

const DEFAULT_MAX_ENTRIES = 100_000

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
  if (!has('maxStaleness')) {
    throw new OptionError(`${owner}: maxStaleness is required. Say how old an answer may be, such as '60s'.`)
  }
  for (const name of ['lag', 'staleIfError'] as const) {
    if (options.consistency === 'strong' && has(name)) {
      throw new OptionError(
        `${owner}: ${name} allows stale reads, so it cannot go with consistency 'strong'. Remove it.`,
      )
    }
  }
  if (has('maxBytes') !== has('sizeOf')) {
    throw new OptionError(`${owner}: maxBytes and sizeOf go together. Give both, or neither.`)
  }
}

export function resolveSettings(name: string, options: AnyResourceOptions) {
  const owner = `Resource ${JSON.stringify(name)}`
  checkOptionNames(owner, options, RESOURCE_OPTION_NAMES)
  refuseContradictions(owner, options)
  const label = (option: string) => `${owner}: ${option}`
  const optional = <Name extends keyof AnyResourceOptions, Result>(
    option: Name,
    check: (label: string, value: AnyResourceOptions[Name]) => Result,
  ) => (options[option] === undefined ? undefined : check(label(option), options[option]))
  const flag = (text: string, value: unknown) => checkChoice(text, value, [true, false])

  const maxStalenessMs = parseLifetime(label('maxStaleness'), options.maxStaleness)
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
    terms: { budgetMs, fallbackAgeMs: graceMs > 0 ? budgetMs + graceMs : 0, isNested: false },
    load: checkFunction(label('load'), options.load),
    loadMany: optional('loadMany', checkFunction),
    key: optional('key', checkFunction),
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
    loadTimeoutMs: optional('loadTimeout', parseLifetime) ?? 30_000,
    maxConcurrentLoads: optional('maxConcurrentLoads', checkCount) ?? Infinity,
    freeze: optional('freeze', flag) ?? true,
  }
}
