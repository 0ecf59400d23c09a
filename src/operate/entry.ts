import type { Found } from '../backends/backend.js'
import { Operation, type Partition } from '../backends/redis/partition.js'
import { type ShownHold, timeOf, versionOfSuffix } from '../backends/redis/protocol.js'
import { ANY_TAG, isUsersTag, keysAmong } from '../backends/tags.js'
import { keyText } from '../cache/keys.js'
import { Snapshot } from '../cache/snapshot.js'
import { StoreError } from '../errors.js'
import type { TableKey } from '../memory/table.js'
import { systemClock } from '../time/clock.js'
import type { KnownResource, Visit } from './visit.js'

/** What Redis has for one key under one `version`. Times are `null` without a value. */
export interface EntryState {
  readonly version: string
  /** A `following` value is past its TTL, and is served while a feed proves it. Nobody serves an `invalidated` one. */
  readonly state: 'cached' | 'following' | 'expired' | 'invalidated' | 'missing'
  /** Since its load, whatever a feed has proved. */
  readonly ageMs: number | null
  /** Negative once it has expired. */
  readonly expiresInMs: number | null
  /** For how much longer a feed's proof can keep it. */
  readonly provableForMs: number | null
  readonly bytes: number | null
  readonly tags: readonly string[]
  /** It has too many tags to keep, so any `invalidateTag` drops it. */
  readonly hasEveryTag: boolean
  /** The entries that its loader read. A long key is hashed. */
  readonly builtFrom: readonly { resource: string; key: string }[]
  /** Whether `staleIfError` supplied a part of it. */
  readonly isStale: boolean
  /** A load that is running. */
  readonly lease: { readonly ageMs: number } | null
  /** A write that is running. Its writer renews the fence. */
  readonly fence: { readonly remainingMs: number } | null
  /** The value as it is stored. */
  readonly text: string | undefined
}

const NO_VALUE = {
  ageMs: null,
  expiresInMs: null,
  provableForMs: null,
  bytes: null,
  tags: [],
  hasEveryTag: false,
  builtFrom: [],
  isStale: false,
  text: undefined,
}

/** When it ends by its TTL, and at the latest under a proof. */
function endsOf(found: Found, { terms }: KnownResource): [number, number] {
  const snapshot = new Snapshot(undefined, found.since)
  snapshot.expiresAt = Math.min(found.expiresAt, found.boundUntil)
  snapshot.inheritedMs = found.inheritedMs
  snapshot.windowMs = found.windowMs
  snapshot.endAt(found.endsAt)
  snapshot.applyWindow(found.changedAt, terms ?? { commitWindowMs: found.windowMs, isStrong: false })
  const provableUntil = (found.proof?.provableTo ?? -Infinity) + (terms?.budgetMs ?? 0)
  return [
    Math.max(snapshot.expiresAt, found.since),
    Math.min(provableUntil, found.boundUntil, snapshot.endsAt),
  ]
}

function describeValue(found: Found, resource: KnownResource) {
  const { since, text, isStale, tags = [] } = found
  const now = systemClock.now()
  const [expiresInMs = 0, provableForMs = 0] = endsOf(found, resource).map((end) => Math.floor(end - now))
  const state: EntryState['state'] = expiresInMs > 0 ? 'cached' : provableForMs > 0 ? 'following' : 'expired'
  return {
    state,
    ageMs: Math.ceil(now - since),
    expiresInMs,
    provableForMs: provableForMs > 0 ? provableForMs : null,
    bytes: Buffer.byteLength(text),
    tags: tags.filter((tag) => tag !== ANY_TAG && isUsersTag(tag)),
    hasEveryTag: tags.includes(ANY_TAG),
    builtFrom: keysAmong(tags).map(([name, key]) => ({ resource: name, key: keyText(key) })),
    isStale,
    text,
  }
}

async function readVersion(visit: Visit, resource: KnownResource, key: TableKey, version: string) {
  const shelf = visit.shelf(resource, version)
  const lane = shelf.laneIn(visit.namespace.partitionOf(key) as Partition)
  const showHold = new Operation(lane.subject, lane.redisKey(key), ['showHold'])
  const [reply, peek] = await Promise.all([lane.partition.submit(showHold), shelf.peek(key)])
  if (peek.kind === 'unavailable') throw new StoreError('Redis did not give the entry.')
  const [leaseId, fencedMs] = showHold.result as unknown as ShownHold
  const entry: EntryState = {
    version,
    ...(peek.kind === 'found'
      ? describeValue(peek, resource)
      : { state: peek.id > 0 ? 'invalidated' : 'missing', ...NO_VALUE }),
    lease: leaseId > 0 ? { ageMs: Math.max(0, reply.now - timeOf(leaseId)) } : null,
    fence: fencedMs > 0 ? { remainingMs: fencedMs } : null,
  }
  return { entry, otherVersions: reply.otherVersions.map(versionOfSuffix) }
}

const ORDER = ['cached', 'following', 'expired', 'invalidated', 'missing']

/** Those that tell the most come first. */
export function byInterest(a: EntryState, b: EntryState): number {
  const rank = ({ state, lease, fence }: EntryState) => ORDER.indexOf(state) - (lease || fence ? 0.5 : 0)
  return rank(a) - rank(b) || (a.ageMs ?? 0) - (b.ageMs ?? 0)
}

/** The key under each of the resource's live versions, judged as a reader would judge it. */
export async function readEntry(visit: Visit, resource: KnownResource, key: TableKey) {
  const { entry, otherVersions } = await readVersion(visit, resource, key, '')
  const others = await Promise.all(otherVersions.map((version) => readVersion(visit, resource, key, version)))
  return [...others.map((other) => other.entry), entry].sort(byInterest) as [EntryState, ...EntryState[]]
}
