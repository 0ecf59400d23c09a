import { escapeKey, unescapeKey } from '../../redis/keys.js'
import { ANY_TAG } from '../keys.js'
import type { Snapshot } from '../snapshot.js'
import type { Lease } from './lease.js'
import { FORMAT } from './lua-head.js'

const TAG_SEPARATOR = '\u0001'
const STORED_ANY_TAG = '\u0002'

/** Reads tab-separated fields without making a string of each. */
class Fields {
  isMalformed = false

  constructor(
    private readonly line: string,
    public at: number,
  ) {}

  number(): number {
    const { line } = this
    let { at } = this
    let number = 0
    for (let digit = line.charCodeAt(at) - 48; digit >= 0 && digit <= 9; digit = line.charCodeAt(++at) - 48) {
      number = number * 10 + digit
    }
    if (at === this.at || line.charCodeAt(at) !== 9) this.isMalformed = true
    this.at = at + 1
    return number
  }

  text(): string {
    const from = this.at
    const end = this.skip()
    return end > from ? this.line.slice(from, end) : ''
  }

  skip(): number {
    const end = this.line.indexOf('\t', this.at)
    if (end < 0) this.isMalformed = true
    this.at = end + 1
    return end
  }
}

/** One partition's head. The epoch is empty if there is none. */
export interface Head {
  readonly epoch: string
  readonly seq: number
  readonly lastClear: number
  readonly lastTag: number
}

export function parseHead(text: unknown): Head {
  if (typeof text === 'string' && text.startsWith(`${FORMAT}\t`)) {
    const fields = new Fields(text, FORMAT.length + 1)
    const head = {
      epoch: fields.text(),
      seq: fields.number(),
      lastClear: fields.number(),
      lastTag: fields.number(),
    }
    if (!fields.isMalformed) return head
  }
  return { epoch: '', seq: 0, lastClear: 0, lastTag: 0 }
}

/** A stored value's line. Times are on the server's clock. */
export class StoredValue {
  readonly epoch: string
  readonly stamp: number
  readonly grantedMicros: number
  readonly expiresAt: number
  private readonly joinedTags: string
  readonly inheritedMs: number
  readonly since: number
  readonly leadMs: number
  readonly isStale: boolean
  /** What the TTL strategy left for other processes. */
  readonly note: string
  readonly encoded: string
  readonly isMalformed: boolean

  /** `from` is where the epoch starts. */
  constructor(text: string, from: number, end: number) {
    const fields = new Fields(text, from)
    this.epoch = fields.text()
    this.stamp = fields.number()
    this.grantedMicros = fields.number()
    this.expiresAt = fields.number()
    this.joinedTags = fields.text()
    this.inheritedMs = fields.number()
    this.since = Math.floor(this.grantedMicros / 1000) - this.inheritedMs
    this.leadMs = fields.number()
    this.isStale = fields.number() === 1
    this.note = fields.text()
    this.encoded = text.slice(fields.at, end)
    this.isMalformed = fields.isMalformed || fields.at >= end
  }

  /** Finds a version's value in a key's whole string. `name` is a line break, the line's name and a tab. */
  static find(state: string, name: string): StoredValue | undefined {
    const start = state.startsWith(`${FORMAT}\n`) ? state.indexOf(name) : -1
    if (start < 0) return undefined
    const afterUntil = state.indexOf('\t', start + name.length) + 1
    return new StoredValue(state, afterUntil, state.indexOf('\n', afterUntil))
  }

  get tags(): string[] | undefined {
    if (this.joinedTags === STORED_ANY_TAG) return [ANY_TAG]
    return this.joinedTags === '' ? undefined : this.joinedTags.split(TAG_SEPARATOR).map(unescapeKey)
  }

  /** Whether the head alone shows that it is valid. Otherwise only a script can tell. */
  isVouchedForBy(head: Head): boolean {
    const { stamp } = this
    return (
      this.epoch === head.epoch &&
      stamp >= head.lastClear &&
      (this.joinedTags === '' || stamp >= head.lastTag)
    )
  }
}

/**
 * A key's whole state with just this value. `name` is as for `find`. The load began after its lease was
 * granted, so dating it from the grant errs toward older, and needs no comparison between two machines' clocks.
 */
export function formatOffer(
  name: string,
  { grant, grantedMicros }: Lease,
  snapshot: Snapshot,
  loadStartedAt: number,
  keepMs: number,
  note: string,
  encoded: string,
): string {
  const agedMs = Math.ceil(loadStartedAt - snapshot.since)
  const since = Math.floor(grantedMicros / 1000) - agedMs
  const ttlMs = Math.floor(Math.max(0, snapshot.expiresAt - snapshot.since))
  const tags =
    snapshot.tags?.[0] === ANY_TAG
      ? STORED_ANY_TAG
      : (snapshot.tags?.map(escapeKey).join(TAG_SEPARATOR) ?? '')
  const { leadMs, isStale } = snapshot
  const until = since + Math.max(ttlMs, keepMs)
  // Without a value, the script only checks the lease against the tags.
  const body = encoded && `${agedMs}\t${leadMs}\t${isStale ? 1 : 0}\t${note}\t${encoded}`
  return `${FORMAT}${name}${Math.max(0, until)}\t${grant}\t${Math.max(0, since + ttlMs)}\t${tags}\t${body}\n`
}
