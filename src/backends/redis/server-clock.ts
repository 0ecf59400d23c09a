import { steadyNow, systemClock } from '../../time/clock.js'
import { CLOCK_TOLERANCE_MS } from './limits.js'

/** Two clocks that are kept by NTP drift apart by less than this. */
const DRIFT = 0.001

/** A moment on this machine, by a clock that never runs slow and one that never runs fast. */
export interface Moment {
  readonly system: number
  readonly steady: number
}

export const thisMoment = (): Moment => ({ system: systemClock.now(), steady: steadyNow() })

/** Bounds on a server's time, from its last reading. No time of one machine is ever compared with another's. */
export class ServerClock {
  private epoch = ''
  private reading = 0
  private askedAt: Moment = { system: -Infinity, steady: -Infinity }
  private lowest = 0
  private lowestAt = 0
  private hasSteppedForward = false

  /** How long ago the last reading was asked for, at most. */
  get ageMs(): number {
    const { system, steady } = this.askedAt
    return Math.max(systemClock.now() - system, Math.floor(steadyNow() - steady))
  }

  /** The server's time is no later than this. Both machines' readings are truncated. */
  get latest(): number {
    return this.reading + this.ageMs + 2
  }

  /** What was stored after this needs a newer reading, in case whoever stored it never saw the clock step. */
  get datesUntil(): number {
    return Math.min(this.latest, this.reading + CLOCK_TOLERANCE_MS)
  }

  /** The server's time is no earlier than this, unless its clock has stepped back. */
  get earliest(): number {
    return this.epoch === '' ? 0 : Math.floor(this.lowest + (steadyNow() - this.lowestAt) * (1 - DRIFT))
  }

  /**
   * A run that finds an earlier time starts a new epoch. A step forward needs one too: by a reading from before it,
   * which other instances may still use, a feed's later proofs would look younger than they are.
   */
  get expected(): number {
    return this.hasSteppedForward ? Number.MAX_SAFE_INTEGER : this.earliest
  }

  /** A reply that was taken in late gives a loose lower bound, so a better one from the same epoch is kept. */
  observe(reading: number, askedAt: Moment, epoch: string): void {
    if (epoch !== this.epoch) this.hasSteppedForward = false
    else if (reading > this.reading + this.ageMs * (1 + DRIFT) + CLOCK_TOLERANCE_MS)
      this.hasSteppedForward = true
    if (epoch !== this.epoch || reading >= this.earliest) {
      this.lowest = reading
      this.lowestAt = steadyNow()
    }
    this.epoch = epoch
    this.reading = reading
    this.askedAt = askedAt
  }
}
