import { performance } from 'node:perf_hooks'
import { Chain } from '../chain.js'
import { serverPace, setTimer, type Timer } from '../time/clock.js'
import type { Call, Moment } from './call.js'

const LONGEST_TICK_MS = 4
/** A call behind a queue that keeps moving is still given up after this many timeouts. */
const QUEUE_PATIENCE = 20

interface Watched {
  /** When the call's shard last showed a sign of life. */
  heardAt(call: Call): number
  onOverdue(call: Call): void
}

/**
 * The deadlines of all calls, on one timer that ticks while any is waiting. A call is overdue when its shard
 * has been silent for a whole timeout. Time in which the event loop was blocked hardly counts, since replies
 * may have been lying in the socket.
 */
export class Watchdog {
  /** Oldest first. */
  readonly calls = new Chain<Call>()
  now: Moment = { at: Infinity }
  /** Milliseconds for which we were able to listen. */
  private attended = 0
  private tickedAt = 0
  private awaited = 0
  private timer: Timer | undefined = undefined

  constructor(
    private readonly timeoutMs: number,
    private readonly watched: Watched,
  ) {}

  add(call: Call): void {
    call.started = call.queued = this.now
    this.calls.add(call)
    if (this.timer === undefined) this.arm()
    if (call.isAwaited && this.awaited++ === 0) this.timer?.keepAlive(true)
  }

  /** Returns false if the call was no longer waiting. */
  remove(call: Call): boolean {
    if (!this.calls.delete(call)) return false
    if (call.isAwaited) this.awaited--
    return true
  }

  hasTimeLeft(call: Call): boolean {
    return this.attended - call.started.at < this.timeoutMs
  }

  private arm(): void {
    this.tickedAt = performance.now()
    this.timer = setTimer(serverPace, this.tick, Math.min(Math.ceil(this.timeoutMs / 20), LONGEST_TICK_MS))
    // Our sockets never keep the process alive, so this does while a reply is awaited.
    this.timer.keepAlive(this.awaited > 0)
  }

  private readonly tick = (): void => {
    const { timeoutMs, watched } = this
    this.attended += Math.min(performance.now() - this.tickedAt, timeoutMs / 4)
    this.now.at = this.attended
    this.now = { at: Infinity }
    const overdue: Call[] = []
    for (
      let call = this.calls.first;
      call && !this.hasTimeLeft(call);
      call = call.later as Call | undefined
    ) {
      const isSilent = this.attended - Math.max(call.queued.at, watched.heardAt(call)) >= timeoutMs
      if (isSilent || this.attended - call.started.at >= QUEUE_PATIENCE * timeoutMs) overdue.push(call)
    }
    for (const call of overdue) watched.onOverdue(call)
    this.timer = undefined
    if (this.calls.first !== undefined) this.arm()
  }
}
