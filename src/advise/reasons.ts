import { type Facts, spell } from './facts.js'
import { outdatedShare } from './predict.js'

/** One way in which a cache comes to disagree with its source. */
export interface Cause {
  /** The source changes and the cache is never told; updates reach the cache late; nodes disagree. */
  cause: 'never-told' | 'told-late' | 'nodes-disagree'
  /** Null where the facts do not say. */
  applies: boolean | null
  /** Why, and what limits it. */
  note: string
}

/** Above this share of entries outdated before they expire, a TTL alone serves many stale reads. */
const OFTEN = 0.2

/** @internal Whether the data changes so often, for this TTL, that writes should drop entries too. */
export function changesOften(facts: Facts, ttlMs: number): boolean {
  return outdatedShare(facts, ttlMs) > OFTEN
}

/** @internal */
export function justify(facts: Facts): string {
  const { toleranceMs, ttlMs, lagMs } = facts
  const strategy = facts.strategy?.strategy
  const immutable =
    'The data never changes, so a TTL adds no freshness: it only frees the memory of keys that are no longer read.'
  if (toleranceMs === undefined)
    return `${immutable} Choose it by the memory you have, and put a version in the key.`
  if (facts.immutable) return `${immutable} The ${spell(ttlMs)} here can be as long as memory allows.`
  if (facts.consistency === 'strong') {
    return (
      'A TTL alone is refused: however short it is, a read between a change and the expiry gets the old value, ' +
      'and here that is a correctness, financial or safety failure. Send every change through a write that ' +
      `fences and drops the entry. The TTL of ${spell(ttlMs)} is only the backstop for a change that gets past it.`
    )
  }
  const budgetMs = toleranceMs - lagMs
  return [
    `An answer may be ${spell(toleranceMs)} old, and a stale read is no correctness, financial or safety failure.`,
    lagMs > 0 && `The source is already up to ${spell(lagMs)} behind, which leaves ${spell(budgetMs)}.`,
    ttlMs < budgetMs &&
      `The stated ttl of ${spell(ttlMs)} is within that, and costs more loads than it must.`,
    strategy &&
      `The ${strategy} strategy picks each key's TTL up to ${spell(ttlMs)}; the figures are for that cap.`,
    ttlMs === budgetMs && !strategy && `${spell(ttlMs)} is the longest TTL that keeps this promise.`,
    facts.staleIfErrorMs > 0 && `While loads fail, an answer may be ${spell(facts.staleIfErrorMs)} older.`,
  ]
    .filter(Boolean)
    .join(' ')
}

/** @internal */
export function lagAdjustment({ toleranceMs, lagMs, immutable }: Facts): string {
  if (toleranceMs !== undefined && lagMs > 0) {
    return `${spell(toleranceMs)} tolerance - ${spell(lagMs)} lag = ${spell(toleranceMs - lagMs)}`
  }
  return immutable ? 'None.' : 'None given. If loads read a replica or another region, its lag must come off.'
}

function neverTold(facts: Facts, ttlMs: number): Omit<Cause, 'cause'> {
  if (facts.consistency === 'strong') {
    return { applies: true, note: 'Any change that bypasses the write is unseen until the backstop expires.' }
  }
  if (facts.invalidatedOnWrite) {
    return { applies: false, note: 'Writes drop the entry. The TTL covers an invalidation that gets lost.' }
  }
  const bound = `A change is unseen for up to ${spell(ttlMs)}.`
  if (!changesOften(facts, ttlMs)) return { applies: true, note: bound }
  const percent = Math.round(outdatedShare(facts, ttlMs) * 100)
  const when = facts.refreshedEveryMs ? 'when each refresh ends' : 'on write'
  return {
    applies: true,
    note: `${bound} About ${percent}% of entries go out of date before they expire, so invalidate ${when} as well.`,
  }
}

function toldLate({ lagMs, invalidatedOnWrite }: Facts): Omit<Cause, 'cause'> {
  if (lagMs > 0) {
    return {
      applies: true,
      note: `A load can return what was true ${spell(lagMs)} ago, so that comes off the TTL.`,
    }
  }
  return invalidatedOnWrite
    ? {
        applies: true,
        note: 'A load that began before a write can store the old value after it, unless fenced.',
      }
    : { applies: false, note: 'No lag was given, so loads are taken to see every change at once.' }
}

function nodesDisagree({ nodes, consistency }: Facts, ttlMs: number): Omit<Cause, 'cause'> {
  if (consistency === 'strong') {
    return {
      applies: false,
      note: 'Provided that all nodes share one store and keep no copies of their own.',
    }
  }
  if (nodes === 1) return { applies: false, note: 'There is one copy.' }
  const effect = `one user can see a new value and then an old one, for up to ${spell(ttlMs)}.`
  return nodes === undefined
    ? { applies: null, note: `If several nodes keep their own copies, ${effect}` }
    : { applies: true, note: `With ${nodes} separate copies, ${effect} A shared store narrows that.` }
}

/** @internal */
export function causes(facts: Facts): Cause[] {
  const { ttlMs } = facts
  if (ttlMs === undefined || facts.immutable) return []
  return [
    { cause: 'never-told', ...neverTold(facts, ttlMs) },
    { cause: 'told-late', ...toldLate(facts) },
    { cause: 'nodes-disagree', ...nodesDisagree(facts, ttlMs) },
  ]
}

const VICTIMS: Record<string, string> = {
  lru: 'the least recently used first',
  lfu: 'the least often used first',
  lrm: 'the least recently modified first',
  random: 'at random',
  ttl: 'those with the least time left first, so short TTLs suffer most',
}

function effectOf({ evictionPolicy: policy, consistency }: Facts): string {
  const isStrong = consistency === 'strong'
  if (policy === undefined) {
    const need = isStrong
      ? ' Strong reads need noeviction, since an evicted fence lets a stale value in.'
      : ''
    return `No policy was given: see maxmemory_policy in INFO memory.${need}`
  }
  if (policy === 'noeviction') {
    return 'Under noeviction these keys stay until they expire, and a full server refuses writes, new entries included.'
  }
  const [scope, order = ''] = policy.split('-')
  const exposed = scope === 'volatile' ? 'keys with a TTL, such as these,' : 'any keys, these included,'
  const harm = isStrong
    ? 'An evicted fence lets a stale value in, so strong reads need noeviction.'
    : 'That costs loads, never freshness.'
  return `Under ${policy} a full server drops ${exposed} before they expire: ${VICTIMS[order]}. ${harm}`
}

/** @internal */
export function evictionNote(facts: Facts): string {
  const difference =
    'A per-key TTL is not the eviction policy: the TTL limits age, and maxmemory-policy decides what goes when memory is full.'
  return `${difference} ${effectOf(facts)}`
}
