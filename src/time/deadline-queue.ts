import { type Clock, setTimer, type Timer } from './clock.js'

/** Something that is being waited for. The queue owns the three fields. */
export abstract class Awaited {
  deadline = 0
  earlier: Awaited | undefined = undefined
  later: Awaited | undefined = undefined

  abstract timedOut(): void
}

/** One timeout for many operations, on one timer: a timer each would cost more than a cache miss does. */
export class DeadlineQueue {
  private first: Awaited | undefined = undefined
  private last: Awaited | undefined = undefined
  private timer: Timer | undefined = undefined
  /** Differs from the global once fake timers are installed or removed, and then the timer is lost. */
  private armedWith: unknown = undefined

  constructor(
    private readonly clock: Clock,
    private readonly timeoutMs: number,
  ) {}

  add(item: Awaited, now: number): void {
    item.deadline = now + this.timeoutMs
    item.earlier = this.last
    if (this.last) this.last.later = item
    else this.first = item
    this.last = item
    if (this.timer === undefined || this.armedWith !== setTimeout) this.arm(now)
    else if (this.first === item) this.timer.keepAlive(true)
  }

  /** Returns false if the item had already been removed or had timed out. */
  remove(item: Awaited): boolean {
    const { earlier, later } = item
    if (earlier) earlier.later = later
    else if (this.first === item) this.first = later
    else return false
    if (later) later.earlier = earlier
    else this.last = earlier
    item.earlier = item.later = undefined
    if (this.first === undefined) this.timer?.keepAlive(false)
    return true
  }

  private arm(now: number): void {
    this.timer?.cancel()
    this.armedWith = setTimeout
    this.timer = this.first && setTimer(this.clock, () => this.expire(), this.first.deadline - now)
    this.timer?.keepAlive(true)
  }

  private expire(): void {
    const now = this.clock.now()
    for (let item = this.first; item && item.deadline <= now; item = this.first) {
      this.remove(item)
      item.timedOut()
    }
    this.arm(now)
  }
}
