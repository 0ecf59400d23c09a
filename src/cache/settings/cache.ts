import { memoryStore } from '../../backends/memory/store.js'
import { OptionError } from '../../errors.js'
import { checkChoice, checkFunction, checkName, checkOptionNames } from '../../options.js'
import { notAStore } from '../../store.js'
import { checkClock } from '../../time/clock.js'
import { parseLifetime } from '../../time/duration.js'
import type { CacheOptions } from '../options.js'
import { checkPolicy } from './policy.js'

const OPTION_NAMES = [
  'store',
  'namespace',
  'near',
  'maxInvalidationLag',
  'afterFailover',
  'policy',
  'clock',
  'random',
  'waitUntil',
] satisfies (keyof CacheOptions)[]

/** A cache's options, checked, with the defaults filled in. */
export type CacheSettings = Readonly<ReturnType<typeof resolveCacheSettings>>

export function resolveCacheSettings(options: CacheOptions) {
  checkOptionNames('createCache', options, OPTION_NAMES)
  const {
    store = memoryStore(),
    namespace,
    near = true,
    maxInvalidationLag,
    afterFailover = 'drop',
  } = options
  const { policy, random = () => Math.random(), waitUntil } = options
  if (typeof store?.openBackend !== 'function') throw notAStore('createCache: store')
  if (!checkChoice('createCache: near', near, [true, false]) && maxInvalidationLag !== undefined) {
    throw new OptionError(
      'createCache: maxInvalidationLag is about near copies, and near is false. Remove one.',
    )
  }
  return {
    store,
    namespace: namespace === undefined ? undefined : checkName('createCache: namespace', namespace),
    /** `maxInvalidationLag`, or 0 without near copies. */
    nearLagMs: near ? parseLifetime('createCache: maxInvalidationLag', maxInvalidationLag ?? '1s') : 0,
    afterFailover: checkChoice('createCache: afterFailover', afterFailover, ['drop', 'keep']),
    policy: policy === undefined ? undefined : checkPolicy(policy),
    clock: checkClock('createCache: clock', options.clock),
    random: checkFunction('createCache: random', random),
    waitUntil: waitUntil === undefined ? undefined : checkFunction('createCache: waitUntil', waitUntil),
  }
}
