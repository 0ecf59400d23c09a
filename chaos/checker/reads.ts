import { type Commit, type Invalidation, MS, type Read, type Row } from '../history.js'
import { COMMIT_WINDOW_MS, INVALIDATION_LAG_MS, RESOURCES } from '../terms.js'
import { Recent } from './recent.js'
import { ERASURE, inMs, NEW_EPOCH, ROUNDING, type Verdicts } from './verdicts.js'

/** How long a fence stands without its writer. */
const FENCE = 10_000 * MS
/** How long strong reads go to the source after a new epoch, for writers to raise their fences again. */
const REFENCE = 3000 * MS

/** The names under which a row's faults are reported. */
type Rules = Record<'bound' | 'invalidation', string>
const OWN: Rules = { bound: 'bound', invalidation: 'invalidation' }
const INNER: Rules = { bound: 'dependency', invalidation: 'dependency' }

const targetOf = ({ resource, key }: Row) => `${resource}:${key}`
const windowOf = ({ resource }: Row) => (RESOURCES[resource].commitWindowMs ?? COMMIT_WINDOW_MS) * MS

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
    this.checkIsolation(read, row)
    this.checkValue(read, row, OWN)
    if (row.inner) this.checkValue(read, row.inner, INNER)
  }

  /** An inner row is held to its own resource's terms, as if the caller had read it. */
  private checkValue(read: Read, row: Row, rules: Rules): void {
    let { version, asOf = version } = row
    if (row.setBy) {
      // A set has no load. It is as old as the call, and may take effect at any time until it resolves.
      const [set] = this.sets.since(row.setBy, 0)
      if (set === undefined) return
      asOf = set.calledAt ?? set.end
      version = set.end
    }
    const target = targetOf(row)
    const { invalidation } = rules
    // The call's own budget and its entry's age are the outer value's.
    this.checkBound(rules.bound, read, row, read.start - asOf, rules === OWN ? read : {})
    this.verdicts.applied(invalidation)
    this.checkInvalidations(invalidation, read, row, target, version)
    this.checkInvalidations(invalidation, read, row, row.resource, version)
    if (row.tag) this.checkInvalidations(invalidation, read, row, `#${row.tag}`, row.tagVersion ?? version)
    if (RESOURCES[row.resource].isStrong) this.checkCommits(read, row, target)
    else this.checkWindow(read, row, target)
  }

  private checkIsolation(read: Read, row: Row): void {
    const { inside } = read
    for (const part of row.inner ? [row, row.inner] : [row]) {
      if (inside || part.seenIn) this.verdicts.applied('transaction')
      if (part.seenIn && part.seenIn !== inside?.id)
        this.verdicts.broken('transaction', `A row from inside ${part.seenIn} was served outside it.`, [read])
      else if (inside?.changed === targetOf(part) && !part.seenIn)
        this.verdicts.broken('transaction', `${inside.id} did not see its own change.`, [read])
    }
  }

  private checkBound(
    rule: string,
    read: Read,
    row: Row,
    age: number,
    { tightMs, entry }: Partial<Read>,
  ): void {
    const { maxStalenessMs, lagMs = 0, staleIfErrorMs = 0 } = RESOURCES[row.resource]
    const graceMs = entry?.stale && tightMs === undefined ? staleIfErrorMs : 0
    const allowed = (Math.min(maxStalenessMs, tightMs ?? Infinity) - lagMs + graceMs) * MS
    this.verdicts.applied(rule)
    if (age > allowed + ROUNDING) {
      this.verdicts.broken(rule, `The value was ${inMs(age)} old, and ${inMs(allowed)} is allowed.`, [read])
    } else if (entry && age > entry.ageMs * MS + ROUNDING) {
      this.verdicts.broken(rule, `The value was ${inMs(age)} old, more than its entry says.`, [read])
    }
  }

  private checkInvalidations(rule: string, read: Read, row: Row, target: string, version: number): void {
    for (const call of this.invalidations.since(target, version)) {
      if (call.end >= read.start) return
      if (call.cutoff <= version || (row.writtenBy && row.writtenBy === call.id)) continue
      const excuse = excuseAsCopy(read, call) ?? this.verdicts.during(call, ['two primaries'])
      const message = `A read began ${inMs(read.start - call.end)} after ${call.method} of ${target} resolved, and got an older value.`
      if (this.verdicts.broken(rule, message, [call, read], excuse)) return
    }
  }

  private checkCommits(read: Read, row: Row, target: string): void {
    this.verdicts.applied('strong')
    for (const commit of this.commits.since(target, row.version + 1)) {
      if (commit.end >= read.start) return
      if (commit.id === row.writtenBy) continue
      const message = `A strong read began ${inMs(read.start - commit.end)} after ${target} changed, and missed it.`
      if (this.verdicts.broken('strong', message, [commit, read], this.excuseFor(commit, row))) return
    }
  }

  /** A value that missed a late commit was loaded in the window, and so is kept for only that long. */
  private checkWindow(read: Read, row: Row, target: string): void {
    for (const commit of this.commits.since(target, row.version + 1)) {
      // A load from before the call resolved is the business of the invalidation rule.
      if (commit.end >= read.start || row.version < (commit.resolvedAt ?? Infinity)) continue
      this.verdicts.applied('window')
      const age = read.start - row.version
      if (age <= windowOf(row) + ROUNDING) continue
      const message = `A value that missed a late commit of ${target} was served at the age of ${inMs(age)}.`
      if (this.verdicts.broken('window', message, [commit, read], this.excuseFor(commit, row))) return
    }
  }

  /** Why the fence or the window that should have covered a commit may not have. */
  private excuseFor(commit: Commit, row: Row): string | undefined {
    const took = commit.end - commit.start + ROUNDING
    if (took > (commit.resolvedAt === undefined ? FENCE : windowOf(row))) return 'stalled writer'
    return this.verdicts.during(commit, ['two primaries', ...(took > REFENCE ? NEW_EPOCH : ERASURE)])
  }
}

/** Another process's near copy may outlive an invalidation briefly, or as a stale one while Redis is away. */
function excuseAsCopy(read: Read, call: Invalidation): string | undefined {
  const { hasNearCopies, by, entry, resource, start, wasCutOff } = read
  const { isStrong, staleIfErrorMs } = RESOURCES[resource]
  if (!hasNearCopies || by === call.by || entry?.source === 'redis' || isStrong) return undefined
  if (start - call.end <= INVALIDATION_LAG_MS * MS + ROUNDING) return 'near copy'
  const isFallback = staleIfErrorMs && entry?.stale && entry.source === 'memory'
  return isFallback && wasCutOff ? 'stale near copy' : undefined
}
