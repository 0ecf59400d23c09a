// The rules that cap how much may happen at once: loads of a key, requests in a span, holders of a lock.
import { type Consume, type Hold, MS, type SharedLoad } from '../history.js'
import { LIMIT } from '../terms.js'
import { Recent } from './recent.js'
import { DATA_LOSS, NEW_EPOCH, ROUNDING, type Verdicts } from './verdicts.js'

/** How far back a lock's earlier holders are compared with. */
const LOCK_MEMORY = 5000 * MS

export class ExclusionRules {
  private readonly loads = new Recent<SharedLoad>()
  private readonly allowed = new Recent<Consume>()
  private readonly holds = new Recent<Hold>()

  constructor(private readonly verdicts: Verdicts) {}

  checkLoad(load: SharedLoad): void {
    this.verdicts.applied('one-load')
    for (const other of this.loads.since(load.key, 0)) {
      const span = { start: Math.min(load.start, other.start), end: load.end }
      // A full server grants no lease.
      let excuse: string | undefined = this.verdicts.during(span, [...NEW_EPOCH, 'out of memory'])
      if (load.hasStalled || other.hasStalled) excuse = 'stalled holder'
      if (load.wasCutOff || other.wasCutOff) excuse = 'Redis away'
      this.verdicts.broken('one-load', 'Concurrent misses did not share a load.', [other, load], excuse)
    }
    this.loads.add(load.key, load)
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
        const excuse = this.verdicts.during({ start: first.start, end: second.from }, ['clock back'])
        const message = 'A later holder did not get a higher fencing token.'
        this.verdicts.broken('lock', message, [first, second], excuse)
      }
    }
    this.holds.add(hold.key, hold)
  }
}
