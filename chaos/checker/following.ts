import { type FollowedLoad, type FollowedRead, MS, type Sync, type Truth } from '../history.js'
import { BOUND_MS } from '../postgres/terms.js'
import { inMs, ROUNDING, type Verdicts } from './verdicts.js'

const SYNCS_KEPT = 20

/** Holds the reads of followed tables to what the writers recorded. */
export class FollowingRules {
  /** For each row, its versions, and the event that showed each to be gone. */
  private readonly rows = new Map<string, Map<number, Truth | undefined>>()
  private readonly syncs = new Map<string, Sync[]>()
  private readonly lastLoadAt = new Map<string, number>()

  constructor(private readonly verdicts: Verdicts) {}

  noteTruth(truth: Truth): void {
    const row = `${truth.table}:${truth.key}`
    const versions = this.rows.get(row) ?? new Map()
    this.rows.set(row, versions)
    for (const [version, goneBy] of versions) if (truth.isCertain && !goneBy) versions.set(version, truth)
    versions.set(truth.version, undefined)
  }

  noteLoad({ resource, key, end }: FollowedLoad): void {
    this.lastLoadAt.set(`${resource}:${key}`, end)
  }

  noteSync(sync: Sync): void {
    this.syncs.set(sync.by, [...(this.syncs.get(sync.by) ?? []).slice(-SYNCS_KEPT), sync])
  }

  check(read: FollowedRead): void {
    const { verdicts } = this
    const versions = this.rows.get(`${read.table}:${read.key}`)
    const sync = this.syncs.get(read.by)?.findLast(({ end }) => end < read.start)
    verdicts.applied('following')
    // Only a proof lets a value be served this long after its load.
    const loadedAt = this.lastLoadAt.get(`${read.resource}:${read.key}`) ?? Infinity
    if (read.start - loadedAt > BOUND_MS * MS) verdicts.applied('following, by a proof')
    if (sync) verdicts.applied('sync')
    if (read.version < 0) {
      verdicts.applied('following, after a rollback')
      if (read.start + read.version > BOUND_MS * MS + ROUNDING)
        verdicts.broken(
          'following',
          `The version was rolled back ${inMs(read.start + read.version)} before the read.`,
          [read],
        )
      return
    }
    if (!versions?.has(read.version)) {
      verdicts.broken('following', 'The version was never committed.', [read])
      return
    }
    const goneBy = versions.get(read.version)
    if (goneBy === undefined) return
    const outdated = read.start - goneBy.end
    if (outdated > Math.min(BOUND_MS, read.ageMs) * MS + ROUNDING) {
      const message = `The row had changed ${inMs(outdated)} before the read, whose entry claims an age of ${read.ageMs} ms under a bound of ${BOUND_MS} ms.`
      verdicts.broken('following', message, [goneBy, read])
    } else if (sync && goneBy.end < sync.start) {
      verdicts.broken('sync', 'The row had changed before a sync that had resolved.', [goneBy, sync, read])
    }
  }
}
