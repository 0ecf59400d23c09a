import { KeyError, OptionError, ValueError } from '../errors.js'
import type { TableKey } from '../memory/table.js'
import { describeKind } from '../options.js'
import { decodeValue, encodeValue, isTree } from '../redis/serializer.js'
import type { Core } from './core.js'
import { freezeInPlace, freezeTree, frozenCopy, frozenTreeCopy } from './freeze.js'
import { ANY_TAG, checkTag, MAX_TAGS } from './keys.js'
import type { Provenance } from './load.js'
import { Snapshot } from './snapshot.js'

/** Turns what a loader or a write returned into what the cache keeps. Every step may run the user's code. */
export class Snapshots {
  constructor(private readonly core: Core) {}

  make(arg: unknown, key: TableKey, loaded: unknown, provenance: Provenance, loadMs: number, now: number) {
    const { settings, tier, entries, expiry } = this.core
    const encoded = tier && this.encode(loaded)
    const value = settings.freeze ? this.frozen(loaded, encoded) : loaded
    const snapshot = new Snapshot(value, provenance.since)
    snapshot.inheritedMs = provenance.startedAt - provenance.since
    snapshot.encoded = encoded
    snapshot.lagMs = provenance.lagMs
    snapshot.isStale = provenance.isStale
    snapshot.bytes = entries.sizeOf(value, arg)
    if (settings.tags || provenance.tags) snapshot.tags = this.tagsOf(arg, value, provenance.tags)
    // A stale value keeps its default expiry, which has passed: it serves only as a fallback.
    if (!provenance.isStale) expiry.plan(snapshot, key, arg, tier ? tier.refreshMs(loadMs) : loadMs, now)
    return snapshot
  }

  decode(encoded: string): unknown {
    const { codec, freeze } = this.core.settings
    const plain = decodeValue(encoded)
    const value = codec && plain !== undefined && plain !== null ? codec.decode(plain) : plain
    if (!freeze) return value
    return isTree(encoded) && !codec ? freezeTree(value) : freezeInPlace(value)
  }

  /** On Redis the miss gets what a hit would get, so the two cannot differ. */
  private frozen(loaded: unknown, encoded: string | undefined): unknown {
    if (encoded === undefined) return frozenCopy(loaded)
    return isTree(encoded) && !this.core.settings.codec ? frozenTreeCopy(loaded) : this.decode(encoded)
  }

  private encode(value: unknown): string {
    const { codec, owner } = this.core.settings
    try {
      return encodeValue(codec && value !== undefined && value !== null ? codec.encode(value) : value)
    } catch (error) {
      throw error instanceof ValueError ? new ValueError(`${owner}: ${error.message}`) : error
    }
  }

  private tagsOf(arg: unknown, value: unknown, inherited: ReadonlySet<string> | undefined) {
    const { owner, tags: tagsOption } = this.core.settings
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
