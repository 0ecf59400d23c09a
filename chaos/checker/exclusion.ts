// The rules that cap how much may happen at once: loads of a key, requests in a span, holders of a lock.
import { type Consume, type Hold, MS, type SharedLoad } from '../history.js'
import { LIMIT } from '../terms.js'
import { Recent } from './recent.js'
import { DATA_LOSS, NEW_EPOCH, ROUNDING, type Verdicts } from './verdicts.js'

/** A step of the server's clock starts an epoch only once an instance has seen it. */
const STEP_UNSEEN = 2500 * MS
/** How far back a lock's earlier holders are compared with. */
const LOCK_MEMORY = 5000 * MS

export class ExclusionRules {
  private readonly loads = new Recent<SharedLoad>()
  private readonly allowed = new Recent<Consume>()
  private holds = new Recent<Hold>()

  constructor(private readonly verdicts: Verdicts) {}

  checkLoad(load: SharedLoad): void {
    this.verdicts.applied('one-load')
    const earlier = this.loads.since(load.key, 0)
    const other = earlier.find((each) => !this.excuseFor(each, load)) ?? earlier[0]
    const message = 'Concurrent misses did not share a load.'
    if (other) this.verdicts.broken('one-load', message, [other, load], this.excuseFor(other, load))
    this.loads.add(load.key, load)
  }

  private excuseFor(first: SharedLoad, second: SharedLoad): string | undefined {
    if (first.wasCutOff || second.wasCutOff) return 'Redis away'
    if (first.hasStalled || second.hasStalled) return 'stalled holder'
    const [start, end] = [Math.min(first.start, second.start), second.end]
    return (
      // A full server grants no lease.
      this.verdicts.during({ start, end }, [...NEW_EPOCH, 'out of memory']) ??
      this.verdicts.during({ start: start - STEP_UNSEEN, end }, ['clock back', 'clock forward'])
    )
  }

  checkConsume(call: Consume): void {
    this.verdicts.applied('limit')
    if (!call.allowed) return
    const name = `${call.algorithm}:${call.key}`
    this.allowed.add(name, call)
    const span = { start: call.end - LIMIT.perMs * MS + ROUNDING, end: call.end }
    const within = this.allowed.since(name, span.start).filter(({ start }) => start >= span.start)
    // A span can touch two fixed windows, or take a full bucket and its refill.
    const most = call.algorithm === 'sliding' ? LIMIT.limit : 2 * LIMIT.limit
    if (within.length <= most) return
    const message = `${within.length} requests were allowed in one span, and at most ${most} may be.`
    this.verdicts.broken('limit', message, within, this.verdicts.during(span, DATA_LOSS))
  }

  forgetHolds(): void {
    this.holds = new Recent()
  }

  checkHold(hold: Hold): void {
    this.verdicts.applied('lock')
    for (const other of this.holds.since(hold.key, hold.start - LOCK_MEMORY)) {
      if (Math.max(hold.from, other.from) + ROUNDING < Math.min(hold.until, other.until)) {
        const span = { start: Math.min(hold.start, other.start), end: Math.max(hold.from, other.from) }
        const excuse = this.verdicts.during(span, DATA_LOSS)
        this.verdicts.broken('lock', 'Two callers held one lock at once.', [other, hold], excuse)
      }
      const [first, second] = other.from < hold.from ? [other, hold] : [hold, other]
      if (first.token === second.token || (first.from < second.start && first.token > second.token)) {
        const span = { start: first.start, end: second.from }
        const excuse = this.verdicts.during(span, DATA_LOSS) && this.verdicts.during(span, ['clock back'])
        const message = 'A later holder did not get a higher fencing token.'
        this.verdicts.broken('lock', message, [first, second], excuse)
      }
    }
    this.holds.add(hold.key, hold)
  }
}
