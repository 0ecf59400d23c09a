import {
  type HistoryEvent,
  type Logout,
  MS,
  type SessionLife,
  type SessionStep,
  type Span,
} from '../history.js'
import { SESSION } from '../terms.js'
import { Recent } from './recent.js'
import { DATA_LOSS, ROLLBACK, ROUNDING, type Verdicts } from './verdicts.js'

const IDLE = SESSION.idleMs * MS
const ABSOLUTE = SESSION.absoluteMs * MS

/** What the steps so far say about a session. */
interface Known {
  readonly created: SessionStep
  used: SessionStep
  written: SessionStep
  rotated?: SessionStep
  ended?: SessionStep
}

const between = (first: Span, last: Span): Span => ({ start: first.start, end: last.end })

/** A session lives until it is ended or runs out, and never after. */
export class SessionRules {
  private readonly logouts = new Recent<Logout>()

  constructor(private readonly verdicts: Verdicts) {}

  noteLogout(event: Logout): void {
    this.logouts.add(event.owner, event)
  }

  check(life: SessionLife): void {
    const [created, ...steps] = life.steps
    if (created === undefined) return
    const known: Known = { created, used: created, written: created }
    for (const step of steps) {
      this.verdicts.applied('session')
      if (step.method === 'get-retired') {
        if (!step.wasAlive || known.rotated === undefined) continue
        const excuse = this.verdicts.during(known.rotated, ROLLBACK)
        this.report(life, step, 'found the session under an id that was rotated away', excuse)
      } else if (step.wasAlive) {
        this.checkAlive(life, step, known)
        known.used = step
        if (step.method === 'update') known.written = step
        if (step.method === 'rotate') known.rotated = step
        if (step.method === 'destroy') known.ended = step
      } else {
        this.checkGone(life, step, known)
        known.ended ??= step
      }
    }
  }

  private checkAlive(life: SessionLife, step: SessionStep, { created, used, written, ended }: Known): void {
    const { verdicts } = this
    if (step.start > created.end + ABSOLUTE + ROUNDING) {
      const excuse = verdicts.during(between(created, step), ['clock back'])
      this.report(life, step, 'found the session past its absolute deadline', excuse)
    } else if (ended) {
      const excuse = verdicts.during(between(ended, step), ROLLBACK)
      this.report(life, step, 'found the session after it had ended', excuse)
    } else if (step.start > used.end + IDLE + ROUNDING) {
      // MIGRATE restarts a key's remaining time on arrival.
      const excuse = verdicts.during(between(used, step), ['migration', 'clock back'])
      this.report(life, step, 'found the session past its idle window', excuse)
    } else if (step.method === 'get' && step.data !== written.data) {
      this.report(life, step, 'did not get the latest data', verdicts.during(written, ROLLBACK))
    }
    for (const logout of life.owner ? this.logouts.since(life.owner, created.end) : []) {
      if (logout.start <= created.end || logout.end >= step.start) continue
      const excuse = verdicts.during(between(created, logout), ROLLBACK)
      this.report(life, step, 'found the session after destroyAll', excuse, logout)
    }
  }

  private checkGone(life: SessionLife, step: SessionStep, { created, used, ended }: Known): void {
    const deadline = Math.min(created.start + ABSOLUTE, used.start + IDLE)
    // A destroyAll that failed, or whose caller was killed, may have run without a trace.
    if (ended || life.owner || step.end > deadline - ROUNDING) return
    this.report(life, step, 'missed a live session', this.verdicts.during(between(created, step), DATA_LOSS))
  }

  private report(
    life: SessionLife,
    step: SessionStep,
    what: string,
    excuse?: string,
    ...more: HistoryEvent[]
  ) {
    this.verdicts.broken('session', `The ${step.method} at ${step.start} ${what}.`, [...more, life], excuse)
  }
}
