// Turns the reply to a poll into what the cache is told.
import type { FeedChange, FeedGap, FeedReport, FeedTarget, FeedType } from '../follow/feed.js'
import { type Cursor, cursorText, sealOf } from './cursor.js'
import { findRollbacks, firstTrail } from './rollbacks.js'
import { isAhead, type PgSnapshot, parseSnapshot } from './snapshot.js'
import { typeOf } from './spelling.js'
import type { LogStatus, TargetStatus } from './sql/poll.js'
import type { Answer } from './statements.js'

const RESETS = {
  foreign: 'The cursor is not from this run of this database.',
  full: 'The change table was full, since nothing had polled for a while or changes came too fast.',
  pruned: 'The change table has been pruned since the last poll.',
  altered:
    'The table was truncated or altered, its trigger changed, the server restarted, or it has only now begun to be followed.',
}

/** Why the change table may lack a commit between the two snapshots, if it may. */
function findLoss(since: PgSnapshot | undefined, now: PgSnapshot, log: LogStatus | null): string | undefined {
  if (since === undefined || log === null || isAhead(since, now)) return RESETS.foreign
  if (log.isFull || isAhead(now, since, Number(log.unloggedBelow))) return RESETS.full
  return isAhead(parseSnapshot(log.pruned), since) ? RESETS.pruned : undefined
}

function changesOf({ table, column }: FeedTarget, status: TargetStatus): FeedChange[] {
  if (!status.hasChanged) return []
  if (status.values === null) return [{ table }]
  const values = [...new Set(status.values.flat())]
  if (values.length === 0) return [{ table, column }]
  return values.map((value) => ({ table, column, value }))
}

/** `since` is undefined on a first poll, and `'unreadable'` if its text was no cursor. */
export function reportOf(
  { source, reply, problem }: Answer,
  targets: readonly FeedTarget[],
  since: Cursor | 'unreadable' | undefined,
  askedAt: number,
): FeedReport {
  if (reply === undefined) {
    const gaps = targets.map((target) => gapOf(target, 'uncovered', problem))
    return { source, cursor: 'none', changes: [], gaps }
  }
  const snapshot = parseSnapshot(reply.snapshot)
  const cursor = since === 'unreadable' ? undefined : since
  const loss = findLoss(cursor?.snapshot, snapshot, reply.log)
  const seals: string[] = []
  const gaps: FeedGap[] = []
  const types: FeedType[] = []
  const changes: FeedChange[][] = []
  /** A column's changes are its table's too. To report the table as well would end the proof of all its rows. */
  const toldByColumn = new Set<string>()

  const statuses = targets.map((target, i) => ({ target, status: reply.targets[i] as TargetStatus }))
  statuses.sort((a, b) => Number(a.target.column === undefined) - Number(b.target.column === undefined))
  for (const { target, status } of statuses) {
    if (status.problem !== null) {
      gaps.push(gapOf(target, 'uncovered', status.problem))
      continue
    }
    const seal = sealOf([source, reply.log?.fingerprint, target.table, target.column, status.fingerprint])
    seals.push(seal)
    if (status.printer !== null) types.push({ ...target, type: typeOf(status.printer, status.labels) })
    if (since === undefined || (target.column === undefined && toldByColumn.has(target.table))) continue
    const reset = loss ?? (cursor?.seals.includes(seal) ? undefined : RESETS.altered)
    if (reset !== undefined) {
      gaps.push(gapOf(target, 'reset', reset))
      continue
    }
    changes.push(changesOf(target, status))
    toldByColumn.add(target.table)
  }
  const { trail, rolledBackSince } =
    cursor && loss === undefined
      ? findRollbacks(cursor.trail, cursor.snapshot, reply.outcomes, askedAt)
      : { trail: firstTrail(snapshot, reply.outcomes), rolledBackSince: undefined }
  return {
    source,
    cursor: cursorText({ snapshot, seals, trail }),
    changes: changes.flat(),
    gaps,
    types,
    rolledBackSince,
  }
}

function gapOf({ table, column }: FeedTarget, reason: FeedGap['reason'], message: string): FeedGap {
  return { table, ...(column !== undefined && { column }), reason, message }
}
