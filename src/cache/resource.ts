import { OptionError } from '../errors.js'
import { mapKey } from '../memory/hash.js'
import type { TableKey } from '../memory/table.js'
import { checkFunction, checkOptionNames } from '../options.js'
import { formatDuration, parseLifetime } from '../time/duration.js'
import { abortable, checkSignal } from './abort.js'
import { Gathering } from './caller.js'
import type { Core } from './core.js'
import type { Entries } from './entries.js'
import { checkKeyList } from './keys.js'
import { CORE } from './load.js'
import { LoadBatch } from './load-batch.js'
import type { ReadOptions } from './options.js'
import { type Answer, Read, type Terms } from './read.js'
import { explain, statsOf } from './status.js'
import type { Entry, Explanation, Resource, ResourceStats } from './types.js'

const READ_OPTION_NAMES = ['maxStaleness', 'signal'] satisfies (keyof ReadOptions)[]
const DONE = Promise.resolve()

/** A resource's public methods, and the hit path, which allocates nothing. */
export class CachedResource implements Resource<unknown, unknown> {
  readonly name: string
  readonly #core: Core
  readonly #table: Entries['table']

  constructor(core: Core) {
    this.name = core.settings.name
    this.#core = core
    this.#table = core.entries.table
  }

  get [CORE](): Core {
    return this.#core
  }

  get(arg: unknown, options?: ReadOptions): Promise<unknown> {
    const core = this.#core
    const table = this.#table
    try {
      const key = core.keyOf(arg)
      const terms = options === undefined ? core.terms : this.#termsOf(options)
      // The clock is read while the processor is still fetching the row.
      const isPresent = table.seek(key)
      const now = core.clock.now()
      const ageMs = isPresent ? this.#hitAge(now, terms) : -1
      if (ageMs < 0) return abortable(core.reader.read(arg, key, terms, now, !isPresent), options?.signal)
      const value = table.resolved()
      this.#countHit(arg, key, ageMs, now, undefined)
      return value
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async getEntry(arg: unknown, options?: ReadOptions): Promise<Entry<unknown>> {
    const core = this.#core
    const key = core.keyOf(arg)
    const terms = options === undefined ? core.terms : this.#termsOf(options)
    const now = core.clock.now()
    const isPresent = this.#table.seek(key)
    const hitAgeMs = isPresent ? this.#hitAge(now, terms) : -1
    if (hitAgeMs >= 0) {
      const { value } = this.#table
      this.#countHit(arg, key, hitAgeMs, now, undefined)
      return this.#marked({
        value,
        ageMs: hitAgeMs,
        remainingMs: terms.budgetMs - hitAgeMs,
        source: 'memory',
        stale: false,
      })
    }
    const { budgetMs, fallbackAgeMs } = terms
    const reading = core.reader.read(
      arg,
      key,
      { budgetMs, fallbackAgeMs, isNested: false, wantsAnswer: true },
      now,
      !isPresent,
    )
    const { snapshot, source, isStale } = (await abortable(reading, options?.signal)) as Answer
    const ageMs = Math.max(0, core.clock.now() - snapshot.since)
    const remainingMs = isStale ? 0 : Math.max(0, terms.budgetMs - ageMs)
    return this.#marked({ value: snapshot.value, ageMs, remainingMs, source, stale: isStale })
  }

  async getMany(args: readonly unknown[], options?: ReadOptions): Promise<unknown[]> {
    const core = this.#core
    const keys = this.#keysOf(args)
    const terms = options === undefined ? core.terms : this.#termsOf(options)
    const now = core.clock.now()
    const batch = core.settings.loadMany && new LoadBatch(core.source)
    const values = new Array<unknown>(keys.length)
    let gathering: Gathering | undefined
    for (let i = 0; i < keys.length; i++) {
      const key = keys[i] as TableKey
      const isPresent = this.#table.seek(key)
      const ageMs = isPresent ? this.#hitAge(now, terms) : -1
      if (ageMs >= 0) {
        values[i] = this.#table.value
        this.#countHit(args[i], key, ageMs, now, batch)
      } else {
        gathering ??= new Gathering(values, batch)
        core.reader.start(new Read(core.shared, args[i], key, terms, now, gathering, i), now, !isPresent)
      }
    }
    if (gathering) await abortable(gathering.complete(), options?.signal)
    return values
  }

  invalidate(arg: unknown): Promise<void> {
    try {
      return this.#core.writer.invalidate([this.#keyOf(arg)]) ?? DONE
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async invalidateMany(args: readonly unknown[]): Promise<void> {
    await this.#core.writer.invalidate(this.#distinctKeysOf(args))
  }

  async clear(): Promise<void> {
    this.#core.shared.checkOpen()
    await this.#core.writer.clear()
  }

  write<Result>(arg: unknown, change: () => Result | PromiseLike<Result>): Promise<Result> {
    try {
      return this.#core.writer.write([this.#keyOf(arg)], this.#checkChange(change))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async writeMany<Result>(args: readonly unknown[], change: () => Result | PromiseLike<Result>) {
    return await this.#core.writer.write(this.#distinctKeysOf(args), this.#checkChange(change))
  }

  async writeThrough<Result>(arg: unknown, change: () => Result | PromiseLike<Result>): Promise<Result> {
    return await this.#core.writer.writeThrough(this.#keyOf(arg), arg, this.#checkChange(change))
  }

  set(arg: unknown, value: unknown): Promise<void> {
    const { isStrong, owner } = this.#core.settings
    try {
      if (!isStrong) return this.#core.writer.set(this.#keyOf(arg), arg, value) ?? DONE
      throw new OptionError(
        `${owner}: a strong resource refuses set(). Change the source inside writeThrough().`,
      )
    } catch (error) {
      return Promise.reject(error)
    }
  }

  stats(): ResourceStats {
    return statsOf(this.#core)
  }

  explain(arg: unknown): Explanation {
    return explain(this.#core, arg)
  }

  /** The selected entry's age, if it can be served with nothing more to decide. Else -1. */
  #hitAge(now: number, terms: Terms): number {
    const ageMs = this.#table.useIfFresh(now, terms.budgetMs)
    const details = this.#table.extra
    return details === undefined || this.#core.entries.isUntroubled(details, now) ? ageMs : -1
  }

  /** Comes after the selected entry has been read, since listeners may use the table. */
  #countHit(arg: unknown, key: TableKey, ageMs: number, now: number, batch: LoadBatch | undefined): void {
    const core = this.#core
    const toCheck = this.#table.extra?.tracker?.hit(ageMs, now) && core.entries.find(key, now)
    core.meter.hit(key, 'memory', ageMs)
    if (toCheck) core.reader.refresh(arg, key, toCheck, batch?.refreshes, now)
  }

  #marked(entry: Entry<unknown>): Entry<unknown> {
    if (this.#core.settings.isStrong) entry.strong = true
    return entry
  }

  #termsOf(options: ReadOptions): Terms {
    const { settings, terms } = this.#core
    const { owner, lagMs, budgetMs } = settings
    checkOptionNames(owner, options, READ_OPTION_NAMES)
    checkSignal(owner, options.signal)
    if (options.maxStaleness === undefined) return terms
    const askedMs = parseLifetime(settings.maxStalenessLabel, options.maxStaleness) - lagMs
    if (askedMs <= 0) {
      throw new OptionError(
        `${owner}: this call's maxStaleness must be more than the lag of ${formatDuration(lagMs)}.`,
      )
    }
    return { budgetMs: Math.min(askedMs, budgetMs), fallbackAgeMs: 0, isNested: false, wantsAnswer: false }
  }

  #keyOf(arg: unknown): TableKey {
    this.#core.shared.checkOpen()
    return this.#core.keyOf(arg)
  }

  #keysOf(args: readonly unknown[]): TableKey[] {
    const core = this.#core
    core.shared.checkOpen()
    checkKeyList(core.settings.owner, args)
    const keys = new Array<TableKey>(args.length)
    for (let i = 0; i < args.length; i++) keys[i] = core.keyOf(args[i])
    return keys
  }

  #distinctKeysOf(args: readonly unknown[]): TableKey[] {
    const keys = this.#keysOf(args)
    return keys.length <= 1 ? keys : [...new Map(keys.map((key) => [mapKey(key), key])).values()]
  }

  #checkChange<Change>(change: Change): Change {
    return typeof change === 'function'
      ? change
      : checkFunction(`${this.#core.settings.owner}: a write's change`, change)
  }
}
