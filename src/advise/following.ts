import { DEFAULT_KEEP_FOR_MS } from '../cache/settings/following.js'
import { type Facts, spell } from './facts.js'
import { outdatedShare, predict } from './predict.js'

/** Why to follow the database's changes, in place of a TTL alone. */
export interface FollowingAdvice {
  /** Under the TTL, most entries would be `stale` before they expire, or most `loads` would find no change. */
  because: 'stale' | 'loads'
  /** That, in words, with the option to add. */
  note: string
  /** How often the source would then be asked for the key. Null without `readsPerSecond`. */
  expectedLoadsPerSecond: number | null
}

const MOSTLY = 0.5
const WORTHWHILE_SAVING = 10
const HOW =
  "If the source is PostgreSQL, add follows: feed.rows('TABLE', 'id'), with a feed from stalebound/postgres."

/** @internal */
export function adviseFollowing(facts: Facts, ttlMs: number): FollowingAdvice | null {
  const isChanging = facts.changesEveryMs !== undefined || facts.refreshedEveryMs !== undefined
  if (!isChanging || facts.consistency === 'strong') return null
  const keepForMs = Math.max(ttlMs, facts.keepForMs ?? DEFAULT_KEEP_FOR_MS)
  const { expectedLoadsPerSecond } = predict({ ...facts, dropsOnChange: true }, keepForMs)
  const how = facts.strategy ? `${HOW} It replaces the ttl strategy.` : HOW

  if (!facts.dropsOnChange && outdatedShare(facts, ttlMs) > MOSTLY) {
    const note = `Most entries would be out of date before they expire. A feed drops each one when its row changes, whoever writes. ${how}`
    return { because: 'stale', note, expectedLoadsPerSecond }
  }
  const saving = (predict(facts, ttlMs).expectedLoadsPerSecond ?? 0) / (expectedLoadsPerSecond ?? 1)
  if (saving < WORTHWHILE_SAVING) return null
  const note = `Most loads would find nothing changed. While a feed proves that, an entry stays for up to ${spell(keepForMs)} under the same bound, with about ${Number(saving.toPrecision(2))} times fewer loads. ${how}`
  return { because: 'loads', note, expectedLoadsPerSecond }
}
