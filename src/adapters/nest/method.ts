import { type Cache, type ColumnValue, type Follow, KeyError, type Resource } from '../../index.js'
import { ArgumentData } from './arguments.js'
import type { Declaration } from './declarations.js'

/** A call's key, as `memoize` would make it. Its named fields are no part of the key, and reach the loader. */
interface Call extends Array<unknown> {
  self: object
  args: unknown[]
  /** What the method gave, if this call ran it. */
  own?: { result: unknown }
}

/** One class's cached method, in one application. */
export class Method {
  readonly resource: Resource<Call, unknown>
  /** Set once a result holds an instance of an unlisted class, which the cache cannot copy. */
  hasUnlistedResults = false
  /** The instance that is known to be its class's only one. */
  soleInstance: object | undefined = undefined
  private readonly data: ArgumentData
  private readonly copies: boolean

  constructor(
    cache: Cache<boolean>,
    readonly name: string,
    readonly declaration: Declaration,
  ) {
    const {
      name: _name,
      scope: _scope,
      key: _key,
      tags,
      ttl,
      sizeOf,
      follows,
      ...options
    } = declaration.options
    this.data = new ArgumentData(name)
    this.copies = options.copy ?? options.freeze !== false
    this.resource = (cache as Cache<true>).resource(name, {
      ...options,
      copy: this.copies,
      // The cache tells one release's loader from another's by its text.
      load: Object.assign((call: Call) => this.load(call), { toString: () => String(declaration.original) }),
      ...(ttl !== undefined && {
        ttl: typeof ttl === 'function' ? (value: unknown, { args }: Call) => ttl(value, args) : ttl,
      }),
      ...(tags && { tags: ({ args, self }: Call, value: unknown) => tags(args, value, self) }),
      ...(follows && { follows: [follows].flat().map((follow) => this.followByCall(follow)) }),
      ...(sizeOf && { sizeOf: (value: unknown, { args }: Call) => sizeOf(value, args) }),
    })
  }

  async call(self: object, args: unknown[]): Promise<unknown> {
    const call = this.callOf(self, args)
    const value = await this.resource.get(call)
    if (!this.hasUnlistedResults || !this.copies) return value
    // One caller could change the instance under another, so each runs the method for itself.
    return call.own ? call.own.result : this.declaration.original.apply(self, args)
  }

  callOf(self: object, args: unknown[]): Call {
    const call = this.keyOf(self, args) as Call
    call.self = self
    call.args = args
    return call
  }

  /** The column's value comes from the arguments, whatever `key` and `scope` make of them. */
  private followByCall(follow: Follow<unknown[], unknown>): Follow<Call, unknown> {
    const { table, column, pick } = follow
    if (column === undefined) return follow
    const loneArgument = (args: unknown[]) => {
      if (args.length === 1) return args[0] as ColumnValue
      throw new KeyError(
        `${this.name}: give feed.rows('${table}', '${column}') a third argument that picks the column's value from the arguments.`,
      )
    }
    return { ...follow, pick: ({ args }, value) => (pick ?? loneArgument)(args, value) }
  }

  private async load(call: Call): Promise<unknown> {
    const { self, args } = call
    const result = await this.declaration.original.apply(self, args)
    call.own = { result }
    // If an argument or the scope has changed since the call, the cache sees another key and keeps nothing.
    call.splice(0, call.length, ...this.keyOf(self, args))
    return result
  }

  private keyOf(self: object, args: unknown[]): unknown[] {
    const { options, parameterTypes } = this.declaration
    const { scope, key: pick } = options
    const key = pick
      ? [this.picked('key', pick(args))]
      : args.map((arg, index) => this.data.of(arg, parameterTypes[index]))
    while (key.length > 0 && key.at(-1) === undefined) key.pop()
    if (typeof scope === 'function') key.unshift({ scope: this.picked('scope', scope(self)) })
    return key
  }

  /** A tenant that is not set yet must not become one that everybody shares. */
  private picked(option: string, value: unknown): unknown {
    if (value !== undefined) return this.data.of(value)
    throw new KeyError(`${this.name}: ${option} gave undefined. Return null if that is meant.`)
  }
}
