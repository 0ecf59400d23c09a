import { isDeepStrictEqual } from 'node:util'
import type { Found, Offer } from '../backends/backend.js'
import { ANY_TAG, isUsersTag } from '../backends/tags.js'
import { KeyError, OptionError, ValueError } from '../errors.js'
import type { TableKey } from '../memory/table.js'
import { describe, describeKind } from '../options.js'
import { type Kept, ValueRules } from '../values/rules.js'
import type { Expiry } from './expiry.js'
import type { Following } from './following.js'
import { checkTag, MAX_TAGS } from './keys.js'
import type { Meter } from './meter.js'
import type { Settings } from './settings/resource.js'
import { type Keeping, Snapshot } from './snapshot.js'

const MAX_VALUE_BYTES = 8 * 2 ** 20
/** What the round trips around a load add to it. */
const ROUND_TRIPS_MS = 10
/** Up to this many tags are quicker to search in an array than in a Set. */
const FEW_TAGS = 8

/** Where a value came from, as far as that limits how long it may be served. */
export interface Origin {
  readonly startedAt: number
  /** Earlier than the start if what was loaded was already old. */
  readonly since: number
  readonly boundUntil: number
  readonly endsAt: number
  /** No feed can prove it current at any later time, as when a part of it came from another cache. */
  readonly provableTo: number
  readonly windowMs: number
  readonly keeping: Keeping
  readonly isStale: boolean
  readonly tags: ReadonlySet<string> | undefined
}

/** The origin of a value that a writer supplied. It is committed, so no window applies. */
export function vouched(since: number): Origin {
  return {
    startedAt: since,
    since,
    boundUntil: Infinity,
    endsAt: Infinity,
    provableTo: -Infinity,
    windowMs: 0,
    keeping: 'anywhere',
    isStale: false,
    tags: undefined,
  }
}

/** A new value, as this process keeps it and as the backend is offered it. */
export interface Prepared {
  readonly snapshot: Snapshot
  readonly offer: Offer
}

/** Makes snapshots of what a loader, a write or the backend supplied. Every step may run the user's code. */
export class Snapshots {
  private readonly rules: ValueRules

  constructor(
    private readonly settings: Settings,
    private readonly isEncoded: boolean,
    private readonly expiry: Expiry,
    private readonly following: Following | undefined,
    private readonly meter: Meter,
  ) {
    const { classes, freeze, codec } = settings
    this.rules = new ValueRules({ classes, freeze, codec, isEncoded })
  }

  /**
   * Throws if the value cannot be served. `moreTags` are added to its own. With `mayBeInWindow` jitter leaves it
   * at least its window, since an earlier expiry would cost a third load.
   */
  prepare(
    arg: unknown,
    key: TableKey,
    given: unknown,
    origin: Origin,
    now: number,
    moreTags?: ReadonlySet<string>,
    mayBeInWindow = false,
  ): Prepared {
    const { settings, isEncoded, following } = this
    const kept = this.admit(given)
    const snapshot = this.snapshotOf(kept, arg, origin.since)
    snapshot.inheritedMs = origin.startedAt - origin.since
    snapshot.boundUntil = origin.boundUntil
    snapshot.windowMs = origin.windowMs
    snapshot.keeping = origin.keeping
    snapshot.isStale = origin.isStale
    const label = following?.labelOf(arg, key, kept.value)
    const taken = label ? [...label.tags, ...(origin.tags ?? [])] : origin.tags
    if (settings.tags || taken || moreTags) snapshot.tags = this.tagsOf(arg, kept.value, taken, moreTags)
    const loadMs = now - origin.startedAt + (isEncoded ? ROUND_TRIPS_MS : 0)
    this.expiry.plan(snapshot, key, arg, loadMs, mayBeInWindow ? origin.windowMs : 0, now)
    if (following) {
      const isProvable = label?.isComplete && !origin.isStale && origin.provableTo >= origin.since
      const provableTo = isProvable ? this.expiry.lastProofFor(origin.startedAt, now) : -Infinity
      following.attach(snapshot, arg, key, Math.min(provableTo, origin.provableTo))
    }
    snapshot.endAt(origin.endsAt)
    const text =
      snapshot.keeping === 'anywhere' && kept.text ? this.unlessOversized(key, kept.text) : undefined
    if (isEncoded && text === undefined && snapshot.keeping === 'anywhere') snapshot.keeping = 'nowhere'
    return { snapshot, offer: this.offerOf(snapshot, text) }
  }

  /** Undefined if the stored value is corrupt. */
  adopt(arg: unknown, key: TableKey, found: Found, now: number): Snapshot | undefined {
    let snapshot: Snapshot
    try {
      found.decoded ??= this.rules.decode(found.text)
      snapshot = this.snapshotOf(found.decoded as Kept, arg, found.since)
    } catch {
      this.meter.badEntry(key)
      return undefined
    }
    snapshot.inheritedMs = found.inheritedMs
    snapshot.boundUntil = found.boundUntil
    snapshot.windowMs = found.windowMs
    snapshot.isStale = found.isStale
    snapshot.tags = found.tags
    this.expiry.adopt(snapshot, key, found, now)
    snapshot.endAt(found.endsAt)
    snapshot.applyWindow(found.changedAt, this.settings)
    this.following?.adopt(snapshot, arg, key, found)
    return snapshot
  }

  /** Whether the value has each tag that this call would give it. If not, `invalidateTag` would miss it. */
  hasOwnTags(arg: unknown, value: unknown, tags: readonly string[] = []): boolean {
    if (this.following?.reaches(tags) === false) return false
    let own: unknown
    try {
      own = this.settings.tags?.(arg, value) ?? []
    } catch {
      // The load that follows reports it.
    }
    if (!Array.isArray(own)) return false
    if (own.length <= FEW_TAGS) return own.every((tag) => tags.includes(tag)) || tags[0] === ANY_TAG
    const present = new Set(tags)
    return own.every((tag) => present.has(tag)) || present.has(ANY_TAG)
  }

  /** Whether a loader's result is the same data as a value that is kept. */
  isSame(kept: unknown, given: unknown): boolean {
    return isDeepStrictEqual(kept, this.rules.admit(given).value)
  }

  /** What one caller gets. */
  handOut(value: unknown, needsHandOut: boolean): unknown {
    if (this.settings.copy) return this.rules.mutableCopy(value)
    return needsHandOut ? this.rules.handOut(value) : value
  }

  private admit(given: unknown): Kept {
    const { owner } = this.settings
    let kept: Kept
    try {
      kept = this.rules.admit(given)
    } catch (error) {
      throw error instanceof ValueError ? new ValueError(`${owner}: ${error.message}`) : error
    }
    if (kept.unlisted) {
      const { path, kind } = kept.unlisted
      this.meter.warn(
        'UNLISTED_CLASS',
        `${owner}: ${path} is an instance of ${kind}. On Redis such a value is served uncached, and in process ` +
          `all callers share the instance. Add classes: [${kind}] to the resource or the cache.`,
      )
    }
    return kept
  }

  private snapshotOf({ value, bytes, needsHandOut }: Kept, arg: unknown, since: number): Snapshot {
    const snapshot = new Snapshot(value, since)
    snapshot.needsHandOut = needsHandOut
    snapshot.bytes = this.settings.sizeOf ? this.sizeOf(value, arg) : bytes
    return snapshot
  }

  private offerOf(snapshot: Snapshot, text: string | undefined): Offer {
    const { since, inheritedMs, expiresAt, boundUntil, endsAt, leadMs, windowMs, isStale, tags } = snapshot
    const { followed } = snapshot
    const { budgetMs, ttl } = this.settings
    // An expired value still tells the next loader what has been learned about its key.
    const usefulUntil = Math.max(snapshot.usefulUntil, ttl.strategy === 'learned' ? since + budgetMs : since)
    const note = text === undefined ? '' : this.expiry.noteOn(snapshot)
    return {
      text,
      since,
      inheritedMs,
      expiresAt,
      boundUntil,
      endsAt,
      usefulUntil,
      leadMs,
      windowMs,
      isStale,
      tags,
      note,
      proof: followed && followed.provableTo > since ? followed : undefined,
    }
  }

  private unlessOversized(key: TableKey, text: string): string | undefined {
    const bytes = text.length * 3 > MAX_VALUE_BYTES ? Buffer.byteLength(text) : 0
    if (bytes <= MAX_VALUE_BYTES) return text
    this.meter.oversized(key, bytes, MAX_VALUE_BYTES)
    return undefined
  }

  private sizeOf(value: unknown, arg: unknown): number {
    const { sizeOf, owner } = this.settings
    const bytes = sizeOf?.(value, arg) as number
    if (Number.isFinite(bytes) && bytes >= 0) return Math.ceil(bytes)
    throw new OptionError(`${owner}: sizeOf must return a number of 0 or more, got ${describe(bytes)}.`)
  }

  private tagsOf(arg: unknown, value: unknown, inherited?: Iterable<string>, more?: ReadonlySet<string>) {
    const { owner, tags: tagsOption } = this.settings
    const own = tagsOption ? tagsOption(arg, value) : []
    if (!Array.isArray(own))
      throw new OptionError(`${owner}: tags must return an array, got ${describeKind(own)}.`)
    const checked = own.map((tag) => checkTag(owner, tag))
    if (checked.length > MAX_TAGS) {
      throw new KeyError(`${owner}: ${checked.length} tags on one entry are over the limit of ${MAX_TAGS}.`)
    }
    const tags =
      inherited || more
        ? [...new Set([...checked, ...(inherited ?? []), ...[...(more ?? [])].filter(isUsersTag)])]
        : checked
    if (tags.length > MAX_TAGS || tags.includes(ANY_TAG)) return [ANY_TAG]
    return tags.length > 0 ? tags : undefined
  }
}
