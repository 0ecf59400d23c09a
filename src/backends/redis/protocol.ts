// The only file that knows what goes over the wire: the names of keys, the stored strings, the script's request
// and reply, and the published messages. The Lua takes its side of these from here.
import { keyFromText, type TableKey } from '../../memory/key-index.js'
import { escapeKey, escapeName, unescapeKey } from '../../redis/keys.js'
import { digest } from '../../values/digest.js'
import type { Notice, Offer, Stage } from '../backend.js'

/** Opens each stored string. A reader treats any other format as a miss. */
export const FORMAT = 'sb2'
const VERSION_MARK = '%v'
const LONGEST_MARK = 64

// Names

export const channelOf = (keyPrefix: string, namespace: string) => `${keyPrefix}sb:${escapeName(namespace)}`

/** The head keeps the name that it had in format sb1, so that each format sees the other's invalidations. */
export function partitionKeys(channel: string, hashTag: string) {
  const head = `${channel}:${hashTag}`
  return { head, state: `${head}:state`, marks: `${head}:marks`, log: `${head}:log` }
}

/** A value's key is this, the user's key, and the version's suffix. */
export const resourcePrefix = (head: string, resource: string) => `${head}:${escapeName(resource)}:`

/** No escaped name of a resource starts like this. */
export const LEDGER = '%ledger'

export const ledgerKey = (head: string, name: string) => `${head}:${LEDGER}:${name}`

export const versionSuffix = (version: string) => version && VERSION_MARK + escapeName(version)

export const versionOfSuffix = (suffix: string) => unescapeKey(suffix.slice(VERSION_MARK.length))

/** Starts the name of a resource's field in the state, which is there for as long as any of its values is valid. */
export const PROFILE = 'resource:'

/** A tag's name among the marks. A long one is hashed, so that the number of marks bounds their size. */
export function markOf(tag: string): string {
  const name = escapeKey(tag)
  if (name.length <= LONGEST_MARK) return `:${name}`
  return `#${digest(name)}`
}

/** What follows the run's number in a mark's score, unless the change is pending. */
export const FRACTION = { open: '.25', committed: '.5' }

export const isCommitted = (score: number) => score % 1 === Number(FRACTION.committed)

// Stored strings

/** Reads fields that each end in a space, without making a string of each number. */
class Fields {
  isMalformed: boolean
  at = FORMAT.length + 1

  constructor(private readonly line: string) {
    this.isMalformed = !line.startsWith(`${FORMAT} `)
  }

  number(): number {
    const { line } = this
    let { at } = this
    let number = 0
    for (let digit = line.charCodeAt(at) - 48; digit >= 0 && digit <= 9; digit = line.charCodeAt(++at) - 48) {
      number = number * 10 + digit
    }
    if (at === this.at || line.charCodeAt(at) !== 32) this.isMalformed = true
    this.at = at + 1
    return number
  }

  text(end = ' '): string {
    const from = this.at
    this.at = this.line.indexOf(end, from) + 1
    if (this.at === 0) this.isMalformed = true
    return this.at > from + 1 ? this.line.slice(from, this.at - 1) : ''
  }
}

/** What a plain read learns about a partition. The numbers are those of the runs that made the last changes. */
export interface Head {
  /** Empty if there is no head. */
  readonly epoch: string
  readonly seq: number
  readonly lastClear: number
  readonly lastTag: number
}

export function parseHead(text: unknown): Head {
  const fields = new Fields(typeof text === 'string' ? text : '')
  const head = {
    epoch: fields.text(),
    seq: fields.number(),
    lastClear: fields.number(),
    lastTag: fields.number(),
  }
  return fields.isMalformed ? { epoch: '', seq: 0, lastClear: 0, lastTag: 0 } : head
}

/** How much of a stored string holds its `epoch`, `id` and `changedAt`. */
export const START_LENGTH = 48

/** What few values have. Their times count from `since`. */
type Extras = Partial<
  Pick<Offer, 'tags' | 'note' | 'inheritedMs' | 'isStale'> & {
    boundMs: number
    endMs: number
    proofId: string
  }
>
const NO_EXTRAS: Extras = {}

/** As JSON, since parsing that copies its strings. A slice would keep the whole stored string in memory. */
function parseExtras(json: string): Extras | undefined {
  try {
    const extras = JSON.parse(json)
    const { tags = [], note = '', inheritedMs = 0, boundMs = 0, endMs = 0, proofId = '' } = extras
    const areTexts = [note, proofId, ...tags].every((text) => typeof text === 'string') && Array.isArray(tags)
    return areTexts && [inheritedMs, boundMs, endMs].every(Number.isFinite) ? extras : undefined
  } catch {
    return undefined
  }
}

/** Values that have the same tags, or follow the same plan, often come in a row. */
let last = { json: '', extras: NO_EXTRAS as Extras | undefined }

function extrasOf(json: string): Extras | undefined {
  if (json !== last.json) last = { json, extras: parseExtras(json) }
  return last.extras
}

function formatExtras({ tags, note, inheritedMs, isStale, since, boundUntil, endsAt, proof }: Offer): string {
  if (!tags && !note && !inheritedMs && !isStale && boundUntil === Infinity && endsAt === Infinity) return ''
  const after = (time: number) => (time === Infinity ? undefined : Math.floor(time - since))
  return JSON.stringify({
    tags,
    note: note || undefined,
    inheritedMs: inheritedMs || undefined,
    isStale: isStale || undefined,
    boundMs: after(boundUntil),
    endMs: after(endsAt),
    proofId: proof?.proofId,
  })
}

/**
 * A key's string: `sb2 epoch id changedAt since ttlMs leadMs windowMs provableMs loadMs extras`, a line break, and
 * the value. Times are on the server's clock. A tombstone has the epoch `-`, and ends after `changedAt`.
 */
export class StoredValue {
  readonly epoch: string
  readonly id: number
  readonly changedAt: number
  /** Whether it is neither a value nor a tombstone, by its start. */
  readonly isForeign: boolean
  readonly since: number
  readonly ttlMs: number
  readonly leadMs: number
  readonly windowMs: number
  /** These two are 0 unless it has a `proofId`. Among the extras, they would make each value's differ. */
  readonly provableMs: number
  readonly loadMs: number
  /** Undefined if the string is not a whole value. */
  readonly extras: Extras | undefined
  readonly text: string

  constructor(stored: string) {
    const fields = new Fields(stored)
    this.epoch = fields.text()
    this.id = fields.number()
    this.changedAt = fields.number()
    this.isForeign = fields.isMalformed
    this.since = fields.number()
    this.ttlMs = fields.number()
    this.leadMs = fields.number()
    this.windowMs = fields.number()
    this.provableMs = fields.number()
    this.loadMs = fields.number()
    const extras = fields.text('\n')
    this.extras = fields.isMalformed ? undefined : extras === '' ? NO_EXTRAS : extrasOf(extras)
    this.text = stored.slice(fields.at)
  }
}

/** All of a key's string from `changedAt` on. The script puts the epoch and the id before it. */
export function formatValue(offer: Offer, since: number, changedAt: number): string {
  const { text, leadMs, windowMs, proof } = offer
  if (text === undefined) return ''
  const ttlMs = Math.floor(Math.max(0, offer.expiresAt - offer.since))
  const ofProof = proof ? `${Math.floor(Math.max(0, proof.provableTo - offer.since))} ${proof.loadMs}` : '0 0'
  return `${changedAt} ${Math.max(0, since)} ${ttlMs} ${leadMs} ${windowMs} ${ofProof} ${formatExtras(offer)}\n${text}`
}

/** A ledger's string: `sb2 epoch id`, a space, and the page's text. One from another epoch counts as none. */
export function parsePage(stored: string | null | undefined, head: Head): { id: number; text: string } {
  const fields = new Fields(stored ?? '')
  const [epoch, id] = [fields.text(), fields.number()]
  return fields.isMalformed || epoch !== head.epoch
    ? { id: 0, text: '' }
    : { id, text: stored?.slice(fields.at) ?? '' }
}

// The script's request

/** What a run is told, before its operations. */
export interface Preamble {
  readonly channel: string
  readonly client: string
  /** Empty if its identity is hidden. */
  readonly server: string
  readonly keepsEntries: boolean
  /** Unless the server's clock has stepped back, it shows at least `earliest` for as long as this epoch lasts. */
  readonly knownEpoch: string
  readonly earliest: number
}

/** The resource that a run is about. Names are escaped, and `version` is the suffix of its keys. */
export interface Subject {
  readonly resource: string
  readonly version: string
  readonly isStrong: boolean
  readonly lifeMs: number
  readonly holdMs: number
  readonly windowMs: number
  hasTags: boolean
}

export const NO_SUBJECT: Subject = {
  resource: '',
  version: '',
  isStrong: false,
  lifeMs: 0,
  holdMs: 0,
  windowMs: 0,
  hasTags: false,
}

const PREAMBLE_FIELDS = ['channel', 'client', 'server', 'keepsEntries', 'knownEpoch', 'earliest'] as const
const SUBJECT_FIELDS = ['resource', 'version', 'isStrong', 'lifeMs', 'holdMs', 'windowMs', 'hasTags'] as const
export const REQUEST_FIELDS = [...PREAMBLE_FIELDS, ...SUBJECT_FIELDS]

/** An operation and its arguments. `till` is when a value's key expires. */
export type Step =
  | [verb: 'claim', refusedValue: number, refusedLease: number]
  | [verb: 'commit', epoch: string, id: number, till: string]
  | [verb: 'abandon', epoch: string, id: number, mayRecur: boolean]
  | [verb: 'renew', epoch: string, id: number]
  | [verb: 'invalidate', earlierMs: number]
  | [verb: 'swap', id: number, till: string]
  | [verb: 'set', deadline: number, till: string]
  | [verb: 'fence', token: string, earlierMs: number, wantsLease: boolean]
  | [verb: 'lift', token: string, earlierMs: number]
  | [verb: 'clear']
  | [verb: 'mark', member: string, escapedTag: string, stage: Stage, commitWindowMs: number]
  | [verb: 'depend', ms: number]
  | [verb: 'sync']
  | [verb: 'bypass', ms: number]
  | [verb: 'listBypasses']
  | [verb: 'showHold']

export const markStep = (tag: string, stage: Stage, commitWindowMs: number): Step => [
  'mark',
  markOf(tag),
  escapeKey(tag),
  stage,
  commitWindowMs,
]

/** The script's first argument. The texts of `commit`, `set` and `swap` follow it as arguments of their own. */
export function formatRequest(
  preamble: Preamble,
  subject: Subject,
  steps: readonly { step: Step }[],
): string {
  const request: unknown[] = []
  for (const field of PREAMBLE_FIELDS) request.push(preamble[field])
  for (const field of SUBJECT_FIELDS) request.push(subject[field])
  for (const { step } of steps) for (const word of step) request.push(word)
  return JSON.stringify(request)
}

// The script's reply

export const RESULT = { refused: 0, done: 1, stored: 2, fenced: 3, full: 4 } as const

/** Besides `RESULT`, a claim may give a lease, as the start of the key's string, or say who is busy. */
export type Result = number | string | [id: number, since: number, remainingMs: number, followsFailure: 0 | 1]

/** The results of `listBypasses` and `showHold`. Without a lease, its id is 0. */
export type Bypasses = [escapedResource: string, remainingMs: number][]
export type ShownHold = [leaseId: number, fencedMs: number]

export interface Reply {
  readonly head: Head
  /** The server's time, in milliseconds. */
  readonly now: number
  /** The run's number, which is the id of the leases that it granted. */
  readonly clock: number
  readonly previousSeq: number
  /** 1 if the run found that another server had last written the partition. */
  readonly serverChanges: number
  /** Values with ids up to this are from an earlier server. */
  readonly serverSince: number
  readonly clearedAt: number
  /** The times of the resource's changes up to this number were not kept for its window. */
  readonly unknownBefore: number
  /** The longest window of the resource's readers. */
  readonly sharedWindowMs: number
  /** For how much longer values may be built from the resource's. */
  readonly dependantsMs: number
  /** The suffixes of the resource's other live versions. */
  readonly otherVersions: readonly string[]
  readonly results: readonly Result[]
}

/** The results follow these in one flat list, since each list of a reply costs Redis as much as a command. */
export const REPLY_FIELDS = [
  'head',
  'now',
  'clock',
  'previousSeq',
  'serverChanges',
  'serverSince',
  'clearedAt',
  'unknownBefore',
  'sharedWindowMs',
  'dependantsMs',
  'otherVersions',
] as const satisfies (keyof Reply)[]

export function parseReply(raw: unknown): Reply {
  const words = raw as unknown[]
  const reply: Record<string, unknown> = { results: words.slice(REPLY_FIELDS.length) }
  for (let i = 0; i < REPLY_FIELDS.length; i++) reply[REPLY_FIELDS[i] as string] = words[i]
  reply.head = parseHead(reply.head)
  reply.otherVersions = (reply.otherVersions as string).split('\t').slice(0, -1)
  return reply as unknown as Reply
}

/** The time in a run's number, in milliseconds. */
export const timeOf = (id: number) => Math.floor(id / 1000)

// Published messages

export const WAKE = 'wake'

/** One run's invalidations. */
export interface Announcement {
  readonly epoch: string
  readonly previousSeq: number
  readonly seq: number
  readonly client: string
  readonly changes: readonly string[]
}

export type Message = { readonly headKey: string } & (Announcement | { readonly wokenKeys: string[] })

export function parseMessage(message: string): Message {
  const parts = message.split('\t')
  const [headKey = '', epoch = '', previousSeq, seq, client = ''] = parts
  if (epoch === WAKE) return { headKey, wokenKeys: parts.slice(2).map((name) => headKey + name) }
  return {
    headKey,
    epoch,
    previousSeq: Number(previousSeq),
    seq: Number(seq),
    client,
    changes: parts.slice(5),
  }
}

export function parseChange(change: string): Notice {
  // A tag is remembered, and as a slice it would keep the whole message in memory.
  if (change[0] === 't') return { type: 'tag', tag: structuredClone(unescapeKey(change.slice(1))) }
  if (change[0] === 'c') return { type: 'clear', resource: unescapeKey(change.slice(1)) }
  const colon = change.indexOf(':', 1)
  const end = change.indexOf(VERSION_MARK, colon)
  const key: TableKey = keyFromText(unescapeKey(change.slice(colon + 1, end < 0 ? undefined : end)))
  return { type: 'key', resource: unescapeKey(change.slice(1, colon)), key }
}
