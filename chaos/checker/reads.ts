import { type Commit, type Invalidation, MS, type Read, type Row } from '../history.js'
import { INVALIDATION_LAG_MS, RESOURCES } from '../terms.js'
import { Recent } from './recent.js'
import { DATA_LOSS, inMs, ROUNDING, type Verdicts } from './verdicts.js'

/** A writer whose `change` commits later than this after the call has stalled, and may have lost its fence. */
const STALL = 5000 * MS

/** Holds each value read to the bound, to the invalidations before it and, if strong, to the source. */
export class ReadRules {
  private readonly invalidations = new Recent<Invalidation>()
  private readonly sets = new Recent<Invalidation>()
  private readonly commits = new Recent<Commit>()

  constructor(private readonly verdicts: Verdicts) {}

  noteInvalidation(event: Invalidation): void {
    for (const target of event.targets) this.invalidations.add(target, event)
    if (event.method === 'set' && event.id) this.sets.add(event.id, event)
  }

  noteCommit(event: Commit): void {
    for (const target of event.targets) this.commits.add(target, event)
  }

  check(read: Read): void {
    read.keys.forEach((key, index) => {
      const row = read.rows[index]
      this.verdicts.applied('value')
      if (row?.resource === read.resource && row.key === key) this.checkRow(read, row)
      else this.verdicts.broken('value', `The answer for key ${key} is not that key's.`, [read])
    })
  }

  private checkRow(read: Read, row: Row): void {
    let { version, asOf = version } = row
    if (row.setBy) {
      // A set has no load. It is as old as the call, and may take effect at any time until it resolves.
      const [set] = this.sets.since(row.setBy, 0)
      if (set === undefined) return
      asOf = set.calledAt ?? set.end
      version = set.end
    }
    const target = `${read.resource}:${row.key}`
    this.checkBound(read, read.start - asOf)
    this.verdicts.applied('invalidation')
    this.checkInvalidations(read, row, target, version)
    this.checkInvalidations(read, row, read.resource, version)
    if (row.tag) this.checkInvalidations(read, row, `#${row.tag}`, row.tagVersion ?? version)
    if (RESOURCES[read.resource].isStrong) this.checkCommits(read, row, target)
  }

  private checkBound(read: Read, age: number): void {
    const { maxStalenessMs, lagMs = 0, staleIfErrorMs = 0 } = RESOURCES[read.resource]
    const { tightMs, entry } = read
    const graceMs = entry?.stale && tightMs === undefined ? staleIfErrorMs : 0
    const allowed = (Math.min(maxStalenessMs, tightMs ?? Infinity) - lagMs + graceMs) * MS
    this.verdicts.applied('bound')
    if (age > allowed + ROUNDING) {
      this.verdicts.broken('bound', `The value was ${inMs(age)} old, and ${inMs(allowed)} is allowed.`, [
        read,
      ])
    } else if (entry && age > entry.ageMs * MS + ROUNDING) {
      this.verdicts.broken('bound', `The value was ${inMs(age)} old, more than its entry says.`, [read])
    }
  }

  private checkInvalidations(read: Read, row: Row, target: string, version: number): void {
    for (const call of this.invalidations.since(target, version)) {
      if (call.end >= read.start) return
      if (call.cutoff <= version || (row.writtenBy && row.writtenBy === call.id)) continue
      const late = read.start - call.end
      const mayBeNear =
        read.hasNearCopies &&
        read.by !== call.by &&
        read.entry?.source !== 'redis' &&
        !RESOURCES[read.resource].isStrong
      const excuse =
        mayBeNear && late <= INVALIDATION_LAG_MS * MS + ROUNDING
          ? 'near copy'
          : this.verdicts.during(call, ['two primaries'])
      const message = `A read began ${inMs(late)} after ${call.method} of ${target} resolved, and got an older value.`
      if (this.verdicts.broken('invalidation', message, [call, read], excuse)) return
    }
  }

  private checkCommits(read: Read, row: Row, target: string): void {
    this.verdicts.applied('strong')
    for (const commit of this.commits.since(target, row.version + 1)) {
      if (commit.end >= read.start) return
      if (commit.id === row.writtenBy) continue
      const excuse =
        commit.end - commit.start > STALL ? 'stalled writer' : this.verdicts.during(commit, DATA_LOSS)
      const message = `A strong read began ${inMs(read.start - commit.end)} after ${target} changed, and missed it.`
      if (this.verdicts.broken('strong', message, [commit, read], excuse)) return
    }
  }
}
