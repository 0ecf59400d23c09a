import type { Soon, Stage } from '../../backends/backend.js'
import { ignore } from '../../ignore.js'
import { type Clock, setTimer, type Timer } from '../../time/clock.js'
import { LONGEST_FENCE_MS } from './fences.js'
import type { Hold } from './transaction.js'

/** A window is opened again when this share of it has passed. */
const RENEW_AT = 2 / 3

/**
 * A tag or a `clear` has no fence, so a transaction keeps its commit window open instead. If the process dies
 * just after its commit, the last window is what drops the old values.
 */
export class OpenWindows {
  /** The shortest commit window among the resources that have one. */
  commitWindowMs = Infinity
  isClosed = false

  constructor(private readonly clock: Clock) {}

  keepOpen(invalidate: (stage: Stage) => Soon<void>): Hold {
    const { clock } = this
    const giveUpAt = clock.now() + LONGEST_FENCE_MS
    let timer: Timer | undefined
    const plan = () => {
      if (this.commitWindowMs < Infinity) timer = setTimer(clock, renew, this.commitWindowMs * RENEW_AT)
    }
    const renew = () => {
      if (this.isClosed || clock.now() >= giveUpAt) return
      invalidate('open')?.catch(ignore)
      plan()
    }
    plan()
    return {
      begun: undefined,
      end: () => {
        timer?.cancel()
        return invalidate('committed')
      },
    }
  }
}
