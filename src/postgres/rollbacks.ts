// A rolled-back change leaves no row in the change table, yet a loader on its connection may have seen it.
//
// So each poll asks how the transactions and savepoints since the last one have ended. Most that abort have changed
// no followed table. One counts only while a transaction runs that may have drawn a number whose row is not to be seen.
import { oldestOf, type PgSnapshot } from './snapshot.js'
import type { Outcomes, OutcomesQuery } from './sql/poll.js'

/** A cursor lists this many open transactions and savepoints. While older ones run, any poll may hide a rollback. */
const MAX_OPEN = 200

/** What a poll leaves for the next, to find rollbacks by. Each time is the `askedAt` of a poll. */
export interface Trail {
  readonly askedAt: number
  /** The last number that a trigger had drawn, and the first transaction id that has not been looked at. */
  readonly lastNumber: number
  readonly scanFrom: number
  /** Transactions below this may have changed a followed table unseen. */
  readonly doubtBelow: number
  /** Those below this may be missing from `open`. They began after that time. */
  readonly unlisted: Begun
  readonly open: readonly Begun[]
}

export type Begun = readonly [id: number, after: number]

/** A transaction from `countFrom` on began after `lastNumber` was read, so each of its rows took a later number. */
export const queryOf = ({ lastNumber, scanFrom, doubtBelow, open }: Trail): OutcomesQuery => ({
  lastNumber,
  scanFrom,
  countFrom: Math.max(scanFrom, doubtBelow),
  open: open.map(([id]) => id),
})

/** For a poll that has no earlier one to go by. What is running may have begun at any time. */
export function firstTrail(snapshot: PgSnapshot, { lastNumber, nextId }: Outcomes): Trail {
  return {
    askedAt: 0,
    lastNumber,
    scanFrom: oldestOf(snapshot),
    doubtBelow: nextId,
    unlisted: [0, 0],
    open: [],
  }
}

/** `since` is the snapshot of the poll that left `trail`. */
export function findRollbacks(trail: Trail, since: PgSnapshot, outcomes: Outcomes, askedAt: number) {
  const { lastNumber, nextId, scannedFrom, hasUnseenChange } = outcomes
  const times = new Map(trail.open)
  const dated = (id: number): Begun => [id, times.get(id) ?? trail.askedAt]
  const open = outcomes.open.map(dated)
  const oldest = oldestOf(since)

  const unlisted = open.splice(0, open.length - MAX_OPEN).map(([id, after]): Begun => [id + 1, after])
  if (scannedFrom > trail.scanFrom) unlisted.push([scannedFrom, trail.askedAt])
  if (oldest < trail.unlisted[0]) unlisted.push(trail.unlisted)

  const doubtBelow = hasUnseenChange ? nextId : trail.doubtBelow
  const suspects = oldest < doubtBelow ? [...outcomes.aborted.map(dated), ...unlisted] : []
  const next: Trail = {
    askedAt,
    lastNumber,
    scanFrom: nextId,
    doubtBelow,
    unlisted: [Math.max(0, ...unlisted.map(([below]) => below)), earliestOf(unlisted) ?? 0],
    open,
  }
  return { trail: next, rolledBackSince: earliestOf(suspects) }
}

const earliestOf = (all: readonly Begun[]) =>
  all.length > 0 ? Math.min(...all.map(([, after]) => after)) : undefined
