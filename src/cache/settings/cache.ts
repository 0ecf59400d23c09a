import { memoryStore } from '../../backends/memory/store.js'
import { OptionError } from '../../errors.js'
import { checkChoice, checkFunction, checkName, checkOptionNames } from '../../options.js'
import { notAStore } from '../../store.js'
import { checkClock } from '../../time/clock.js'
import { parseDuration, parseLifetime } from '../../time/duration.js'
import { Classes, type ClassOption } from '../../values/classes.js'
import type { CacheOptions, InheritedOptions } from '../options.js'
import { checkPolicy } from './policy.js'

export const DEFAULT_COMMIT_WINDOW = '3s'

export const INHERITED_OPTION_NAMES = [
  'maxInvalidationLag',
  'commitWindow',
  'classes',
  'enabled',
  'onInvalidationError',
] as const satisfies (keyof InheritedOptions)[]

const OPTION_NAMES = [
  'store',
  'namespace',
  'singleton',
  'near',
  'afterFailover',
  'policy',
  'clock',
  'random',
  'waitUntil',
  ...INHERITED_OPTION_NAMES,
] satisfies (keyof CacheOptions)[]

interface Inherited {
  /** `maxInvalidationLag`, or 0 without near copies. */
  readonly nearLagMs: number
  readonly commitWindowMs: number
  readonly classList: readonly ClassOption[]
  readonly isEnabled: boolean
  readonly reportsInvalidationErrors: boolean
}

export function resolveInherited(owner: string, options: InheritedOptions, from: Inherited): Inherited {
  const { maxInvalidationLag, commitWindow, classes, enabled = true, onInvalidationError } = options
  if (from.nearLagMs === 0 && maxInvalidationLag !== undefined) {
    throw new OptionError(`${owner}: maxInvalidationLag is about near copies, and near is false. Remove one.`)
  }
  new Classes(`${owner}: classes`, classes)
  return {
    nearLagMs:
      maxInvalidationLag === undefined
        ? from.nearLagMs
        : parseLifetime(`${owner}: maxInvalidationLag`, maxInvalidationLag),
    commitWindowMs:
      commitWindow === undefined
        ? from.commitWindowMs
        : parseDuration(`${owner}: commitWindow`, commitWindow),
    classList: [...from.classList, ...(classes ?? [])],
    // A cache that is switched off has no resource that is on.
    isEnabled: checkChoice(`${owner}: enabled`, enabled, [true, false]) && from.isEnabled,
    reportsInvalidationErrors:
      onInvalidationError === undefined
        ? from.reportsInvalidationErrors
        : checkChoice(`${owner}: onInvalidationError`, onInvalidationError, ['reject', 'report']) ===
          'report',
  }
}

/** A cache's options, checked, with the defaults filled in. */
export type CacheSettings = Readonly<ReturnType<typeof resolveCacheSettings>>

export function resolveCacheSettings(options: CacheOptions) {
  checkOptionNames('createCache', options, OPTION_NAMES)
  const { store = memoryStore(), namespace, singleton, near = true, afterFailover = 'drop' } = options
  const { policy, random = () => Math.random(), waitUntil } = options
  if (typeof store?.openBackend !== 'function') throw notAStore('createCache: store')
  const nearLagMs = checkChoice('createCache: near', near, [true, false]) ? 1000 : 0
  const defaults = {
    nearLagMs,
    commitWindowMs: parseDuration('commitWindow', DEFAULT_COMMIT_WINDOW),
    classList: [],
    isEnabled: true,
    reportsInvalidationErrors: false,
  }
  return {
    ...resolveInherited('createCache', options, defaults),
    store,
    namespace: namespace === undefined ? undefined : checkName('createCache: namespace', namespace),
    singleton: singleton === undefined ? undefined : checkName('createCache: singleton', singleton),
    afterFailover: checkChoice('createCache: afterFailover', afterFailover, ['drop', 'keep']),
    policy: policy === undefined ? undefined : checkPolicy(policy),
    clock: checkClock('createCache: clock', options.clock),
    random: checkFunction('createCache: random', random),
    waitUntil: waitUntil === undefined ? undefined : checkFunction('createCache: waitUntil', waitUntil),
  }
}
