import { OptionError } from '../errors.js'
import { mapKey } from '../memory/key-index.js'
import type { TableKey } from '../memory/table.js'
import { checkFunction } from '../options.js'
import { checkKeyList, keyOf } from './keys.js'
import { READ_WITHIN } from './read/context.js'
import type { Load } from './read/load.js'
import type { Reads } from './read/reads.js'
import type { Settings } from './settings/resource.js'
import type { Status } from './status.js'
import type { Entry, Explanation, ReadOptions, Resource, ResourceStats } from './types.js'
import type { Writer } from './write/writer.js'

type Change<Result> = () => Result | PromiseLike<Result>

const DONE = Promise.resolve()

/** A resource's public methods. They check their arguments, and reject where those are wrong. */
export class CachedResource implements Resource<unknown, unknown> {
  readonly name: string
  // Truly private, so that logging a resource prints no cached value.
  readonly #settings: Settings
  readonly #reads: Reads
  readonly #writer: Writer
  readonly #status: Status
  readonly #checkOpen: () => void

  constructor(settings: Settings, reads: Reads, writer: Writer, status: Status, checkOpen: () => void) {
    this.name = settings.name
    this.#settings = settings
    this.#reads = reads
    this.#writer = writer
    this.#status = status
    this.#checkOpen = checkOpen
  }

  get(arg: unknown, options?: ReadOptions): Promise<unknown> {
    try {
      return this.#reads.get(arg, options)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  getEntry(arg: unknown, options?: ReadOptions): Promise<Entry<unknown>> {
    return this.#reads.getEntry(arg, options)
  }

  getMany(args: readonly unknown[], options?: ReadOptions): Promise<unknown[]> {
    return attempt(() => this.#reads.getMany(args, this.#keysOf(args), options))
  }

  peek(arg: unknown): Promise<Entry<unknown> | undefined> {
    return this.#reads.peek(arg)
  }

  refresh(arg: unknown): Promise<unknown> {
    return this.#reads.refresh(arg)
  }

  [READ_WITHIN](load: Load, arg: unknown): Promise<unknown> {
    return this.#reads.within(load, arg)
  }

  invalidate(arg: unknown): Promise<void> {
    return attempt(() => this.#writer.invalidate([this.#keyOf(arg)]) ?? DONE)
  }

  invalidateMany(args: readonly unknown[]): Promise<void> {
    return attempt(() => this.#writer.invalidate(this.#distinctKeysOf(args)) ?? DONE)
  }

  async clear(): Promise<void> {
    this.#checkOpen()
    await this.#writer.clear()
  }

  write<Result>(arg: unknown, change: Change<Result>, options?: never): Promise<Result> {
    return attempt(() => this.#writer.write([this.#keyOf(arg)], this.#checkChange(change, options)))
  }

  writeMany<Result>(args: readonly unknown[], change: Change<Result>, options?: never): Promise<Result> {
    return attempt(() => this.#writer.write(this.#distinctKeysOf(args), this.#checkChange(change, options)))
  }

  writeThrough<Result>(arg: unknown, change: Change<Result>, options?: never): Promise<Result> {
    return attempt(() => this.#writer.write([this.#keyOf(arg)], this.#checkChange(change, options), { arg }))
  }

  set(arg: unknown, value: unknown, options?: never): Promise<void> {
    return attempt(() => {
      const { isStrong, owner } = this.#settings
      this.#refuse(options)
      if (!isStrong) return this.#writer.set(this.#keyOf(arg), arg, value) ?? DONE
      throw new OptionError(
        `${owner}: a strong resource refuses set(). Change the source inside writeThrough().`,
      )
    })
  }

  stats(): ResourceStats {
    return this.#status.stats()
  }

  explain(arg: unknown): Explanation {
    return this.#status.explain(arg)
  }

  #keyOf(arg: unknown): TableKey {
    this.#checkOpen()
    return keyOf(this.#settings, arg)
  }

  #keysOf(args: readonly unknown[]): TableKey[] {
    this.#checkOpen()
    checkKeyList(this.#settings.owner, args)
    const keys = new Array<TableKey>(args.length)
    for (let i = 0; i < args.length; i++) keys[i] = keyOf(this.#settings, args[i])
    return keys
  }

  #distinctKeysOf(args: readonly unknown[]): TableKey[] {
    const keys = this.#keysOf(args)
    return keys.length <= 1 ? keys : [...new Map(keys.map((key) => [mapKey(key), key])).values()]
  }

  #checkChange<Given>(change: Given, options: unknown): Given {
    this.#refuse(options)
    return typeof change === 'function'
      ? change
      : checkFunction(`${this.#settings.owner}: a write's change`, change)
  }

  /** Other caches take a TTL there, and ignoring one would keep the value for longer than was meant. */
  #refuse(options: unknown): void {
    if (options === undefined) return
    throw new OptionError(
      `${this.#settings.owner}: set and the writes take no third argument. Give the resource a ttl, which may be a function of the value.`,
    )
  }
}

/** An async function would do the same, with a promise more. */
function attempt<Result>(call: () => Promise<Result>): Promise<Result> {
  try {
    return call()
  } catch (error) {
    return Promise.reject(error)
  }
}
