// What a ledger's page says. Its times are the backend's, and its ids are those times in microseconds.
import type { Page } from '../backends/backend.js'
import type { NoProofReason } from './feed.js'
import { isIntact, type Plan } from './plan.js'

/** In `provesAfter`: the id of the write that stores this. */
export const THIS_WRITE = 0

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
  readonly standings = new Map<string, Standing>()

  /** A page that is empty or corrupt gives a blank one, from which following starts anew. */
  static of({ id, text }: Page): Progress {
    const progress = new Progress()
    if (text === '') return progress
    try {
      const { cursor, provenAt, poller, pollsUntil, standings } = JSON.parse(text)
      const isSound = [provenAt, pollsUntil].every(Number.isFinite) && standings.every(isSoundStanding)
      if (!isSound || !(cursor === undefined || typeof cursor === 'string')) return progress
      // The writer's reading of the clock may be from before a step back.
      Object.assign(progress, { cursor, provenAt: Math.min(provenAt, id / 1000), poller, pollsUntil })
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

  /** Whether a value that was loaded under this lease, and has not been dropped, was unchanged at `provenAt`. */
  covers({ id, lagMs }: Plan, leaseId: number): boolean {
    // A source with lag may still have shown a change from before following began.
    return leaseId > (this.standings.get(id)?.provesAfter ?? Infinity) + lagMs * 1000
  }
}
