import { OptionError } from '../errors.js'
import { mapKey } from '../memory/key-index.js'
import type { TableKey } from '../memory/table.js'
import { checkFunction, checkOptionNames } from '../options.js'
import type { Clock } from '../time/clock.js'
import { formatDuration, parseLifetime } from '../time/duration.js'
import { checkKeyList, keyOf } from './keys.js'
import type { Copies, Copy } from './local/copies.js'
import type { Meter } from './meter.js'
import { abortable, checkSignal } from './read/abort.js'
import { INNER, type Inner } from './read/load.js'
import type { LoadBatch } from './read/load-batch.js'
import type { Reader } from './read/reader.js'
import { Request, type Terms } from './read/request.js'
import type { Settings } from './settings/resource.js'
import type { Snapshot } from './snapshot.js'
import type { Status } from './status.js'
import type { Entry, Explanation, ReadOptions, Resource, ResourceStats } from './types.js'
import type { Writer } from './write/writer.js'

const READ_OPTION_NAMES = ['maxStaleness', 'signal'] satisfies (keyof ReadOptions)[]
const DONE = Promise.resolve()

/** A resource's public methods, and the synchronous hit. */
export class CachedResource implements Resource<unknown, unknown> {
  readonly name: string
  // Truly private, so that logging a resource prints no cached value.
  readonly #settings: Settings
  readonly #clock: Clock
  readonly #copies: Copies
  readonly #reader: Reader
  readonly #writer: Writer
  readonly #status: Status
  readonly #meter: Meter
  readonly #checkOpen: () => void

  constructor(
    settings: Settings,
    clock: Clock,
    copies: Copies,
    reader: Reader,
    writer: Writer,
    status: Status,
    meter: Meter,
    checkOpen: () => void,
  ) {
    this.name = settings.name
    this.#settings = settings
    this.#clock = clock
    this.#copies = copies
    this.#reader = reader
    this.#writer = writer
    this.#status = status
    this.#meter = meter
    this.#checkOpen = checkOpen
  }

  get [INNER](): Inner {
    const read = async (arg: unknown, terms: Terms) => {
      const request = this.#request(arg, keyOf(this.#settings, arg), terms, this.#clock.now())
      await this.#reader.read(request, undefined, true)
      return request
    }
    return { settings: this.#settings, clock: this.#clock, read }
  }

  get(arg: unknown, options?: ReadOptions): Promise<unknown> {
    try {
      const key = keyOf(this.#settings, arg)
      const terms = this.#termsOf(options)
      const copy = this.#copies.table.row(key)
      const now = this.#clock.now()
      if (copy !== undefined && this.#hits(copy, arg, terms, now, undefined))
        return Promise.resolve(copy.value)
      const reading = this.#reader.read(this.#request(arg, key, terms, now), undefined, copy !== undefined)
      return abortable(reading, options?.signal)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async getEntry(arg: unknown, options?: ReadOptions): Promise<Entry<unknown>> {
    const key = keyOf(this.#settings, arg)
    const terms = this.#termsOf(options)
    const copy = this.#copies.table.row(key)
    const now = this.#clock.now()
    if (copy !== undefined && this.#hits(copy, arg, terms, now, undefined)) {
      return this.#entry(copy.value, now - copy.since, terms, 'memory', false)
    }
    const request = this.#request(arg, key, terms, now)
    const value = await abortable(this.#reader.read(request, undefined, copy !== undefined), options?.signal)
    const ageMs = Math.max(0, this.#clock.now() - (request.snapshot as Snapshot).since)
    return this.#entry(value, ageMs, terms, request.source, request.isStale)
  }

  async getMany(args: readonly unknown[], options?: ReadOptions): Promise<unknown[]> {
    const keys = this.#keysOf(args)
    const terms = this.#termsOf(options)
    const now = this.#clock.now()
    const batch = this.#reader.newBatch()
    const values = new Array<unknown>(keys.length)
    const readings: Promise<unknown>[] = []
    const positions: number[] = []
    for (let i = 0; i < keys.length; i++) {
      const key = keys[i] as TableKey
      const copy = this.#copies.table.row(key)
      if (copy !== undefined && this.#hits(copy, args[i], terms, now, batch)) {
        values[i] = copy.value
      } else {
        const request = new Request(args[i], key, terms, now, this.#clock)
        batch?.expect(request)
        readings.push(this.#reader.read(request, batch, copy !== undefined))
        positions.push(i)
      }
    }
    if (readings.length === 0) return values
    const read = await abortable(Promise.all(readings), options?.signal)
    for (let i = 0; i < read.length; i++) values[positions[i] as number] = read[i]
    return values
  }

  invalidate(arg: unknown): Promise<void> {
    try {
      return this.#writer.invalidate([this.#keyOf(arg)]) ?? DONE
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async invalidateMany(args: readonly unknown[]): Promise<void> {
    await this.#writer.invalidate(this.#distinctKeysOf(args))
  }

  async clear(): Promise<void> {
    this.#checkOpen()
    await this.#writer.clear()
  }

  write<Result>(arg: unknown, change: () => Result | PromiseLike<Result>): Promise<Result> {
    try {
      return this.#writer.write([this.#keyOf(arg)], this.#checkChange(change))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async writeMany<Result>(args: readonly unknown[], change: () => Result | PromiseLike<Result>) {
    return await this.#writer.write(this.#distinctKeysOf(args), this.#checkChange(change))
  }

  async writeThrough<Result>(arg: unknown, change: () => Result | PromiseLike<Result>): Promise<Result> {
    return await this.#writer.write([this.#keyOf(arg)], this.#checkChange(change), { arg })
  }

  set(arg: unknown, value: unknown): Promise<void> {
    const { isStrong, owner } = this.#settings
    try {
      if (!isStrong) return this.#writer.set(this.#keyOf(arg), arg, value) ?? DONE
      throw new OptionError(
        `${owner}: a strong resource refuses set(). Change the source inside writeThrough().`,
      )
    } catch (error) {
      return Promise.reject(error)
    }
  }

  stats(): ResourceStats {
    return this.#status.stats()
  }

  explain(arg: unknown): Explanation {
    return this.#status.explain(arg)
  }

  /** Whether the copy can be served with nothing more to decide. If so, the hit is counted. */
  #hits(copy: Copy, arg: unknown, terms: Terms, now: number, batch: LoadBatch | undefined): boolean {
    const ageMs = now - copy.since
    if (now >= copy.freshUntil || ageMs >= terms.budgetMs || !this.#copies.use(copy, now)) return false
    const { key, snapshot } = copy
    const wantsCheck = snapshot?.tracker?.hit(ageMs, now)
    this.#meter.hit(key, 'memory', ageMs)
    if (snapshot && wantsCheck) this.#reader.refresh(arg, key, snapshot, batch, now)
    return true
  }

  #request(arg: unknown, key: TableKey, terms: Terms, now: number): Request {
    this.#checkOpen()
    return new Request(arg, key, terms, now, this.#clock)
  }

  #entry(value: unknown, ageMs: number, terms: Terms, source: Request['source'], stale: boolean) {
    const remainingMs = stale ? 0 : Math.max(0, terms.budgetMs - ageMs)
    const entry: Entry<unknown> = { value, ageMs, remainingMs, source, stale }
    if (this.#settings.isStrong) entry.strong = true
    return entry
  }

  #termsOf(options: ReadOptions | undefined): Terms {
    return options === undefined ? this.#settings.terms : this.#checkedTermsOf(options)
  }

  #checkedTermsOf(options: ReadOptions): Terms {
    const { owner, lagMs, budgetMs, terms, maxStalenessLabel } = this.#settings
    checkOptionNames(owner, options, READ_OPTION_NAMES)
    checkSignal(owner, options.signal)
    if (options.maxStaleness === undefined) return terms
    const askedMs = parseLifetime(maxStalenessLabel, options.maxStaleness) - lagMs
    if (askedMs <= 0) {
      throw new OptionError(
        `${owner}: this call's maxStaleness must be more than the lag of ${formatDuration(lagMs)}.`,
      )
    }
    return { budgetMs: Math.min(askedMs, budgetMs), fallbackAgeMs: 0, isNested: false }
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

  #checkChange<Change>(change: Change): Change {
    return typeof change === 'function'
      ? change
      : checkFunction(`${this.#settings.owner}: a write's change`, change)
  }
}
