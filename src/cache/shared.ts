import { ClosedError, OptionError } from '../errors.js'
import { ignore } from '../ignore.js'
import { warnOf } from '../listeners.js'
import { memoryStore } from '../memory/store.js'
import { checkChoice, checkFunction, checkName, checkOptionNames } from '../options.js'
import { checkStore } from '../store.js'
import { type Clock, checkClock } from '../time/clock.js'
import { parseLifetime } from '../time/duration.js'
import type { Core } from './core.js'
import { Events } from './events.js'
import type { CacheOptions } from './options.js'
import { Namespace } from './redis/namespace.js'
import { TagStamps } from './tags.js'
import type { LoadWrapper } from './types.js'

const OPTION_NAMES = [
  'store',
  'namespace',
  'near',
  'maxInvalidationLag',
  'policy',
  'clock',
  'random',
  'waitUntil',
] satisfies (keyof CacheOptions)[]

/** What the resources of one cache have in common. */
export class Shared {
  readonly clock: Clock
  readonly random: () => number
  private readonly waitUntil: ((work: Promise<unknown>) => void) | undefined
  readonly events = new Events()
  readonly tags: TagStamps
  readonly resources = new Map<string, Core>()
  /** The caches in this process that invalidations must reach directly, this one included. */
  readonly siblings: Set<Shared>
  /** Set on Redis. */
  readonly namespace: Namespace | undefined
  loadWrappers: readonly LoadWrapper[] = []
  isClosed = false

  constructor(options: CacheOptions) {
    checkOptionNames('createCache', options, OPTION_NAMES)
    const { store = memoryStore(), namespace, near = true, maxInvalidationLag, random, waitUntil } = options
    checkStore('createCache: store', store)
    if (namespace !== undefined) checkName('createCache: namespace', namespace)
    if (!checkChoice('createCache: near', near, [true, false]) && maxInvalidationLag !== undefined) {
      throw new OptionError(
        'createCache: maxInvalidationLag is about near copies, and near is false. Remove one.',
      )
    }
    const lagMs = parseLifetime('createCache: maxInvalidationLag', maxInvalidationLag ?? '1s')
    this.clock = checkClock('createCache: clock', options.clock)
    this.random = random === undefined ? () => Math.random() : checkFunction('createCache: random', random)
    this.waitUntil = waitUntil === undefined ? undefined : checkFunction('createCache: waitUntil', waitUntil)
    this.tags = new TagStamps(this.clock)

    if (store.kind === 'memory') {
      this.siblings = store.shared(`cache:${namespace ?? ''}`, () => new Set<Shared>()).add(this)
      return
    }
    if (namespace === undefined) {
      throw new OptionError(
        "createCache: namespace is required on Redis, so that two applications never share entries by accident. Add one, such as namespace: 'shop'.",
      )
    }
    this.siblings = new Set([this])
    this.namespace = new Namespace(this, store.link, namespace, near ? lagMs : 0)
  }

  /** Tells `waitUntil` of work that lasts until the returned function is called. */
  beginBackgroundWork(): () => void {
    let finish = ignore
    if (this.waitUntil === undefined) return finish
    const work = new Promise<void>((resolve) => {
      finish = resolve
    })
    try {
      this.waitUntil(work)
    } catch (error) {
      // Some hosts throw when called outside a request. The work goes on all the same.
      warnOf(error)
    }
    return finish
  }

  checkOpen(): void {
    if (this.isClosed) throw new ClosedError('The cache is closed.')
  }
}
