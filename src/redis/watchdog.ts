import { setTimer, systemClock, type Timer } from '../time/clock.js'
import type { Call } from './call.js'
import { holdProcess, releaseProcess } from './keep-alive.js'
import type { Shard } from './shard.js'

const LONGEST_TICK_MS = 4
/** A call behind a queue that keeps moving is still given up after this many timeouts. */
const QUEUE_PATIENCE = 20

/**
 * The deadlines of all calls, on one timer that ticks while any is waiting. A call is overdue when nothing
 * ahead of it has been answered for a whole timeout. Time in which the event loop was blocked hardly counts,
 * since replies may have been lying in the socket.
 */
export class Watchdog {
  /** Milliseconds for which we were able to listen. */
  private attended = 0
  private tickedAt = 0
  private timer: Timer | undefined = undefined
  /** Differs from the global once fake timers are installed or removed, and then the timer is lost. */
  private armedWith: unknown = undefined
  private readonly tickMs: number

  constructor(
    private readonly timeoutMs: number,
    private readonly shards: ReadonlyMap<string, Shard>,
    private readonly onOverdue: (shard: Shard, call: Call) => void,
  ) {
    this.tickMs = Math.min(Math.ceil(timeoutMs / 20), LONGEST_TICK_MS)
  }

  add(shard: Shard, call: Call): void {
    call.quietSince = -1
    shard.calls.add(call)
    if (call.isAwaited) holdProcess()
    if (this.timer === undefined || this.armedWith !== setTimeout) this.arm()
  }

  /** Returns false if the call was no longer waiting. */
  remove(shard: Shard, call: Call): boolean {
    if (!shard.calls.delete(call)) return false
    if (call.isAwaited) releaseProcess()
    return true
  }

  hasTimeLeft(call: Call): boolean {
    return call.startedAt < 0 || this.attended - call.startedAt < this.timeoutMs
  }

  stop(): void {
    this.timer?.cancel()
    this.timer = undefined
  }

  private arm(): void {
    this.stop()
    this.armedWith = setTimeout
    this.tickedAt = systemClock.now()
    this.timer = setTimer(systemClock, this.tick, this.tickMs)
  }

  private readonly tick = (): void => {
    this.timer = undefined
    this.attended += Math.min(systemClock.now() - this.tickedAt, this.timeoutMs / 4)
    const now = this.attended
    for (const shard of this.shards.values()) {
      const { earliestAnswered } = shard
      shard.earliestAnswered = Infinity
      for (const call of shard.calls) {
        if (call.startedAt < 0) call.startedAt = now
        if (call.quietSince < 0 || call.sequence > earliestAnswered) call.quietSince = now
        const isSilent = now - call.quietSince >= this.timeoutMs
        if (isSilent || now - call.startedAt >= QUEUE_PATIENCE * this.timeoutMs) this.onOverdue(shard, call)
      }
      if (shard.calls.first && this.timer === undefined) this.arm()
    }
  }
}
