import { codeTag } from '../backends/tags.js'
import { OptionError } from '../errors.js'
import { checkFunction, checkOptionNames, describe, describeKind } from '../options.js'
import type { WrapOptions } from './options.js'
import type { CachedResource } from './resource.js'
import { type AnyFollow, checkFollows } from './settings/following.js'
import type { AnyResourceOptions, Internals } from './settings/resource.js'
import { codeOf, isInDevelopment } from './singleton.js'
import type { LoadContext, ReadOptions } from './types.js'

type AnyWrapOptions = WrapOptions<unknown, boolean>

/** One call of `wrap`, as the argument of the resource behind it. */
interface Call {
  readonly key: unknown
  readonly load: (context: LoadContext) => unknown
  readonly tags: readonly string[]
  readonly ttl: AnyWrapOptions['ttl']
  readonly follows: readonly AnyFollow[]
}

/** The options that make a declaration. The others belong to the call. */
const DECLARED = [
  'maxStaleness',
  'staleIfError',
  'lag',
  'jitter',
  'refreshAhead',
  'loadTimeout',
  'copy',
  'ttl',
  'keepFor',
  'verify',
] as const
const OPTION_NAMES = [...DECLARED, 'follows', 'tags', 'signal', 'track'] satisfies (keyof AnyWrapOptions)[]
/** Programs have a few sets of options. One that computes them gets its declarations made again. */
const MAX_BRANCHES = 2000
const NO_TAGS: readonly string[] = []

const INTERNALS: Internals = {
  keyPart: (call) => (call as Call).key,
  loaderOf: (call) => (call as Call).load,
  hasTagsByCall: true,
}
const load = (call: unknown, context: LoadContext) => (call as Call).load.call(undefined, context)
const tags = (call: unknown) => (call as Call).tags
const ttlOf = (value: unknown, call: unknown) => ((call as Call).ttl as (value: unknown) => never)(value)

/** A key of `wrap` is a name such as `'product:1'`. Taken for the column's value, it would match no change. */
function checkPicks(follows: readonly AnyFollow[]): void {
  const bare = follows.find(({ column, pick }) => column !== undefined && pick === undefined)
  if (bare === undefined) return
  throw new OptionError(
    `cache.wrap: its key is not a column's value. Give feed.rows(${JSON.stringify(bare.table)}, ${JSON.stringify(bare.column)}) a third argument that names the value, as in () => id.`,
  )
}

/** Each call has its own functions, so the declaration's pass on to those. */
function followsByCall(follows: readonly AnyFollow[]): AnyFollow[] {
  return follows.map((follow, i) => ({
    ...follow,
    pick: follow.pick && ((call, value) => (call as Call).follows[i]?.pick?.((call as Call).key, value)),
  }))
}

/** Equal options lead to the same branch. Building a name of them for each call would cost more than a hit does. */
class Branch {
  resource: CachedResource | undefined = undefined
  readonly next = new Map<unknown, Branch>()
}

/** `cache.wrap`: each set of options is a declaration of one resource, and all share its entries. */
export class Wraps {
  private root = new Branch()
  private branchCount = 0
  private first: CachedResource | undefined = undefined

  constructor(
    private readonly declare: (options: AnyResourceOptions, internals: Internals) => CachedResource,
    private readonly isSingleton: boolean,
  ) {}

  wrap(key: unknown, loader: Call['load'], options: AnyWrapOptions): Promise<unknown> {
    checkFunction('cache.wrap: the second argument', loader)
    if (typeof options !== 'object') {
      throw new OptionError(
        `cache.wrap: expected options such as { maxStaleness: '60s' }, got ${describe(options)}.`,
      )
    }
    checkOptionNames('cache.wrap', options, OPTION_NAMES)
    const { tags: given = NO_TAGS, ttl, signal, track } = options
    if (!Array.isArray(given))
      throw new OptionError(`cache.wrap: tags must be an array, got ${describeKind(given)}.`)
    // A module that calls `wrap` may be saved without the cache's own being evaluated again.
    const own = this.isSingleton && isInDevelopment() ? [...given, codeTag(codeOf([loader]))] : given
    const follows = checkFollows('cache.wrap', options.follows)
    const call: Call = { key, load: loader, tags: own, ttl, follows }
    const readOptions: ReadOptions | undefined =
      signal === undefined && track === undefined ? undefined : { signal, track }
    return this.declarationFor(options, follows).get(call, readOptions)
  }

  invalidate(key: unknown): Promise<void> {
    return (this.first ?? this.declarationFor({ maxStaleness: '1m' }, [])).invalidate({ key })
  }

  private declarationFor(options: AnyWrapOptions, follows: readonly AnyFollow[]): CachedResource {
    if (this.branchCount > MAX_BRANCHES) {
      this.root = new Branch()
      this.branchCount = 0
    }
    let branch = this.root
    for (const option of DECLARED) {
      const value = options[option]
      if (value === undefined) continue
      if (option !== 'maxStaleness') branch = this.step(branch, option)
      if (typeof value === 'object') branch = this.step(this.step(branch, Object), JSON.stringify(value))
      else branch = this.step(branch, typeof value === 'function' ? Function : value)
    }
    for (const { feed, table, column, pick } of follows)
      branch = this.step(this.step(this.step(this.step(branch, feed.id), table), column), !pick)
    branch.resource ??= this.newDeclaration(options, follows)
    return branch.resource
  }

  private step({ next }: Branch, part: unknown): Branch {
    let branch = next.get(part)
    if (branch === undefined) {
      branch = new Branch()
      next.set(part, branch)
      this.branchCount++
    }
    return branch
  }

  private newDeclaration(options: AnyWrapOptions, follows: readonly AnyFollow[]): CachedResource {
    if (typeof options.ttl === 'object' && options.ttl !== null && 'strategy' in options.ttl) {
      throw new OptionError(
        'cache.wrap: a TTL strategy needs a resource. Use cache.resource or cache.memoize.',
      )
    }
    checkPicks(follows)
    const resource = this.declare(
      {
        ...Object.fromEntries(DECLARED.map((option) => [option, options[option]])),
        ...(typeof options.ttl === 'function' && { ttl: ttlOf }),
        ...(follows.length > 0 && { follows: followsByCall(follows) }),
        load,
        tags,
      },
      INTERNALS,
    )
    this.first ??= resource
    return resource
  }
}
