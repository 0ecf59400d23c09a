import { Chain, Link } from '../chain.js'
import { type Clock, setTimer, type Timer } from './clock.js'

/** Something that is being waited for. */
export abstract class Awaited extends Link {
  deadline = 0

  abstract timedOut(): void
}

/** One timeout for many operations, on one timer: a timer each would cost more than a cache miss does. */
export class DeadlineQueue {
  private readonly items = new Chain<Awaited>()
  private timer: Timer | undefined = undefined
  /** Differs from the global once fake timers are installed or removed, and then the timer is lost. */
  private armedWith: unknown = undefined

  constructor(
    private readonly clock: Clock,
    private readonly timeoutMs: number,
    private readonly keepsProcessAlive = true,
  ) {}

  add(item: Awaited, now: number): void {
    item.deadline = now + this.timeoutMs
    this.items.add(item)
    if (this.timer === undefined || this.armedWith !== setTimeout) this.arm(now)
    else if (this.items.first === item) this.timer.keepAlive(this.keepsProcessAlive)
  }

  /** Returns false if the item had already been removed or had timed out. */
  remove(item: Awaited): boolean {
    if (!this.items.delete(item)) return false
    if (this.items.first === undefined) this.timer?.keepAlive(false)
    return true
  }

  private arm(now: number): void {
    this.timer?.cancel()
    this.armedWith = setTimeout
    this.timer =
      this.items.first && setTimer(this.clock, () => this.expire(), this.items.first.deadline - now)
    this.timer?.keepAlive(this.keepsProcessAlive)
  }

  private expire(): void {
    const now = this.clock.now()
    for (let item = this.items.first; item && item.deadline <= now; item = this.items.first) {
      this.remove(item)
      item.timedOut()
    }
    this.arm(now)
  }
}
