import { KeyError } from '../errors.js'
import type { TableKey } from '../memory/table.js'
import { describe } from '../options.js'
import type { Clock } from '../time/clock.js'
import { Entries } from './entries.js'
import { Expiry } from './expiry.js'
import { toTableKey } from './keys.js'
import { Meter } from './meter.js'
import type { Terms } from './read.js'
import { Reader } from './reader.js'
import { RedisTier } from './redis/tier.js'
import type { Settings } from './settings.js'
import type { Shared } from './shared.js'
import { Snapshots } from './snapshots.js'
import { Source } from './source.js'
import { Writer } from './writer.js'

/** The parts of one resource, wired together. */
export class Core {
  readonly clock: Clock
  /** The terms of a `get` without options. */
  readonly terms: Terms
  readonly meter: Meter
  readonly entries: Entries
  readonly expiry: Expiry
  readonly snapshots: Snapshots
  readonly source: Source
  readonly reader: Reader
  readonly writer: Writer
  readonly tier: RedisTier | undefined
  private readonly alone = [this]

  constructor(
    readonly shared: Shared,
    readonly settings: Settings,
  ) {
    const { budgetMs, graceMs } = settings
    this.clock = shared.clock
    this.terms = {
      budgetMs,
      fallbackAgeMs: graceMs > 0 ? budgetMs + graceMs : 0,
      isNested: false,
      wantsAnswer: false,
    }
    this.meter = new Meter(settings.name, shared.events.emit)
    this.entries = new Entries(settings, this.clock, shared.tags, this.meter)
    this.expiry = new Expiry(settings, this.clock, shared.random)
    this.snapshots = new Snapshots(this)
    this.source = new Source(this)
    this.reader = new Reader(this, shared.namespace !== undefined)
    this.writer = new Writer(this)
    this.tier = shared.namespace && new RedisTier(this, shared.namespace)
    shared.tags.outlive(settings.maxStalenessMs + graceMs + settings.loadTimeoutMs)
  }

  keyOf(arg: unknown): TableKey {
    const { key, owner } = this.settings
    if (key === undefined) return toTableKey(owner, arg)
    const text = key(arg)
    if (typeof text === 'string' || typeof text === 'number') return toTableKey(owner, text)
    throw new KeyError(`${owner}: the \`key\` option must return a string, got ${describe(text)}.`)
  }

  matches(arg: unknown, key: TableKey): boolean {
    try {
      return this.keyOf(arg) === key
    } catch {
      return false
    }
  }

  /** This resource, and its namesakes in other caches on the same memory store and namespace. */
  twins(): Core[] {
    const { siblings } = this.shared
    if (siblings.size <= 1) return this.alone
    return [...siblings].flatMap(({ resources }) => resources.get(this.settings.name) ?? [])
  }
}
