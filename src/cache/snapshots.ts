import { ANY_TAG, type Found, type Offer } from '../backends/backend.js'
import { KeyError, OptionError, ValueError } from '../errors.js'
import type { TableKey } from '../memory/table.js'
import { describe, describeKind } from '../options.js'
import { freezeInPlace, frozenCopy } from '../values/freeze.js'
import { decodeValue, encodeValue, isTree } from '../values/serializer.js'
import type { Expiry } from './expiry.js'
import { checkTag, MAX_TAGS } from './keys.js'
import type { Meter } from './meter.js'
import type { Settings } from './settings/resource.js'
import { Snapshot } from './snapshot.js'

const MAX_VALUE_BYTES = 8 * 2 ** 20
/** What the round trips around a load add to it. */
const ROUND_TRIPS_MS = 10

/** Where a value came from, as far as that limits how long it may be served. */
export interface Origin {
  readonly startedAt: number
  /** Earlier than the start if what was loaded was already old. */
  readonly since: number
  readonly windowMs: number
  readonly isStale: boolean
  readonly tags: ReadonlySet<string> | undefined
}

/** A new value, as this process keeps it and as the backend is offered it. */
export interface Prepared {
  readonly snapshot: Snapshot
  readonly offer: Offer
}

/** Makes snapshots of what a loader, a write or the backend supplied. Every step may run the user's code. */
export class Snapshots {
  constructor(
    private readonly settings: Settings,
    private readonly isEncoded: boolean,
    private readonly expiry: Expiry,
    private readonly meter: Meter,
  ) {}

  /** Throws if the value cannot be cached. */
  prepare(arg: unknown, key: TableKey, given: unknown, origin: Origin, now: number): Prepared {
    const { settings, isEncoded } = this
    const text = isEncoded ? this.encode(given) : undefined
    const snapshot = new Snapshot(settings.freeze ? this.frozen(given, text) : given, origin.since)
    snapshot.inheritedMs = origin.startedAt - origin.since
    snapshot.windowMs = origin.windowMs
    snapshot.isStale = origin.isStale
    snapshot.bytes = this.sizeOf(snapshot.value, arg)
    if (settings.tags || origin.tags) snapshot.tags = this.tagsOf(arg, snapshot.value, origin.tags)
    const loadMs = now - origin.startedAt + (isEncoded ? ROUND_TRIPS_MS : 0)
    // A stale value keeps its default expiry, which has passed: it serves only as a fallback.
    if (!origin.isStale) this.expiry.plan(snapshot, key, arg, loadMs, now)
    return { snapshot, offer: this.offerOf(snapshot, text && this.unlessOversized(key, text)) }
  }

  /** Undefined if the stored value is corrupt. */
  adopt(arg: unknown, key: TableKey, found: Found, now: number): Snapshot | undefined {
    let snapshot: Snapshot
    try {
      found.decoded ??= this.decode(found.text)
      snapshot = new Snapshot(found.decoded, found.since)
      snapshot.bytes = this.sizeOf(snapshot.value, arg)
    } catch {
      this.meter.badEntry(key)
      return undefined
    }
    snapshot.inheritedMs = found.inheritedMs
    snapshot.windowMs = found.windowMs
    snapshot.isStale = found.isStale
    snapshot.tags = found.tags
    this.expiry.adopt(snapshot, key, found, now)
    snapshot.endWithWindow(found.changedAt)
    return snapshot
  }

  private offerOf(snapshot: Snapshot, text: string | undefined): Offer {
    const { since, inheritedMs, expiresAt, leadMs, windowMs, isStale, tags } = snapshot
    const { budgetMs, graceMs, ttl } = this.settings
    // An expired value still tells the next loader what has been learned about its key.
    const usefulUntil = graceMs > 0 || ttl.strategy === 'learned' ? since + budgetMs + graceMs : expiresAt
    const note = text === undefined ? '' : this.expiry.noteOn(snapshot)
    return { text, since, inheritedMs, expiresAt, usefulUntil, leadMs, windowMs, isStale, tags, note }
  }

  private unlessOversized(key: TableKey, text: string): string | undefined {
    const bytes = text.length * 3 > MAX_VALUE_BYTES ? Buffer.byteLength(text) : 0
    if (bytes <= MAX_VALUE_BYTES) return text
    this.meter.oversized(key, bytes, MAX_VALUE_BYTES)
    return undefined
  }

  private encode(value: unknown): string {
    const { codec, owner } = this.settings
    try {
      return encodeValue(codec && value !== undefined && value !== null ? codec.encode(value) : value)
    } catch (error) {
      throw error instanceof ValueError ? new ValueError(`${owner}: ${error.message}`) : error
    }
  }

  private decode(text: string): unknown {
    const { codec, freeze } = this.settings
    const plain = decodeValue(text)
    const value = codec && plain !== undefined && plain !== null ? codec.decode(plain) : plain
    return freeze ? freezeInPlace(value) : value
  }

  /** The miss gets what a hit would get. For a tree, a copy is the same as decoding, and takes a third of the time. */
  private frozen(given: unknown, text: string | undefined): unknown {
    if (text === undefined) return frozenCopy(given)
    return isTree(text) && !this.settings.codec ? frozenCopy(given, true) : this.decode(text)
  }

  private sizeOf(value: unknown, arg: unknown): number {
    const { sizeOf, owner } = this.settings
    if (sizeOf === undefined) return 0
    const bytes = sizeOf(value, arg)
    if (Number.isFinite(bytes) && bytes >= 0) return Math.ceil(bytes)
    throw new OptionError(`${owner}: sizeOf must return a number of 0 or more, got ${describe(bytes)}.`)
  }

  private tagsOf(arg: unknown, value: unknown, inherited: ReadonlySet<string> | undefined) {
    const { owner, tags: tagsOption } = this.settings
    const own = tagsOption ? tagsOption(arg, value) : []
    if (!Array.isArray(own))
      throw new OptionError(`${owner}: tags must return an array, got ${describeKind(own)}.`)
    const checked = own.map((tag) => checkTag(owner, tag))
    if (checked.length > MAX_TAGS) {
      throw new KeyError(`${owner}: ${checked.length} tags on one entry are over the limit of ${MAX_TAGS}.`)
    }
    const tags = inherited ? [...new Set([...checked, ...inherited])] : checked
    if (tags.length > MAX_TAGS || inherited?.has(ANY_TAG)) return [ANY_TAG]
    return tags.length > 0 ? tags : undefined
  }
}
