// What a ledger's page says. Its times are the backend's, and its ids are those times in microseconds.
import type { Page } from '../backends/backend.js'
import type { NoProofReason } from './feed.js'
import { isIntact, type Plan } from './plan.js'

/** In `provesAfter` and at the end of a doubt: the id of the write that stores this. */
export const THIS_WRITE = 0

/** The page comes with every value that is read from Redis. So past this many, the oldest doubts become one. */
const MAX_DOUBTS = 32

/** A stretch of time, in milliseconds, in which a loader may have seen a change that was then rolled back. */
type Doubt = readonly [from: number, to: number]

/** When a value was loaded: under this lease, and within this time of its grant. */
export interface LoadSpan {
  readonly leaseId: number
  readonly loadMs: number
}

/** How one plan stands. */
export interface Standing {
  readonly plan: Plan
  /** It is dropped then, unless a process that declares it has asked for longer. */
  readonly until: number
  /** Only loads whose lease has a higher id may use the proof. Undefined until a poll has covered the plan. */
  readonly provesAfter?: number | undefined
  /** Whether the proof has been ended for entries that were not dropped, which `sync` must then do. */
  readonly isUnsettled?: boolean | undefined
  /** What the last poll could not vouch for. */
  readonly gap?: { readonly reason: NoProofReason; readonly message: string } | undefined
  /** Of each target's column, where the feed tells that. */
  readonly types?: readonly string[] | undefined
}

const isSoundStanding = ({ plan, until, provesAfter = 0 }: Standing) =>
  isIntact(plan) && Number.isFinite(until) && Number.isFinite(provesAfter)

/** How far a feed has been followed, in one part of the backend. */
export class Progress {
  cursor: string | undefined = undefined
  /** Every change that was committed before this time has been applied. */
  provenAt = 0
  /** Who polls, and until when the others leave that to it. */
  poller = ''
  pollsUntil = 0
  /** In order. A load that overlaps one gets no proof. */
  doubts: readonly Doubt[] = []
  readonly standings = new Map<string, Standing>()

  /** A page that is empty or corrupt gives a blank one, from which following starts anew. */
  static of({ id, text }: Page): Progress {
    const progress = new Progress()
    if (text === '') return progress
    try {
      const { cursor, provenAt, poller, pollsUntil, doubts, standings } = JSON.parse(text)
      const isSound =
        [provenAt, pollsUntil, ...doubts.flat()].every(Number.isFinite) && standings.every(isSoundStanding)
      if (!isSound || !(cursor === undefined || typeof cursor === 'string')) return progress
      // The writer's reading of the clock may be from before a step back.
      Object.assign(progress, { cursor, provenAt: Math.min(provenAt, id / 1000), poller, pollsUntil })
      progress.doubts = doubts.map(([from, to]: Doubt) => [
        from,
        to === THIS_WRITE ? Math.ceil(id / 1000) : to,
      ])
      for (const standing of standings) {
        if (standing.provesAfter === THIS_WRITE) standing.provesAfter = id
        progress.standings.set(standing.plan.id, standing)
      }
      return progress
    } catch {
      return new Progress()
    }
  }

  copy(): Progress {
    return Object.assign(new Progress(), this, { standings: new Map(this.standings) })
  }

  toText(): string {
    return JSON.stringify({ ...this, standings: [...this.standings.values()] })
  }

  /** Its doubts, with room for one more. Those that ended before `time`, and so touch few entries, become one. */
  doubtsAfter(time: number): Doubt[] {
    const { doubts } = this
    const last = Math.max(
      doubts.findLastIndex(([, to]) => to < time),
      doubts.length - MAX_DOUBTS + 1,
      0,
    )
    return doubts.slice(last).map(([from, to], i) => [i === 0 ? (doubts[0] as Doubt)[0] : from, to])
  }

  /** Adds a doubt that lasts until this is stored. */
  doubt(from: number): void {
    const earlier = this.doubts.filter(([, to]) => to < from)
    const start = Math.min(Math.floor(from), this.doubts[earlier.length]?.[0] ?? Infinity)
    this.doubts = [...earlier, [start, THIS_WRITE]]
  }

  /** Whether a value that was loaded so, and has not been dropped, was unchanged at `provenAt`. */
  covers({ id, lagMs }: Plan, { leaseId, loadMs }: LoadSpan): boolean {
    const leasedAt = leaseId / 1000
    if (this.doubts.some(([from, to]) => leasedAt <= to && leasedAt + loadMs >= from)) return false
    // A source with lag may still have shown a change from before following began.
    return leaseId > (this.standings.get(id)?.provesAfter ?? Infinity) + lagMs * 1000
  }
}
