import { MessageChannel } from 'node:worker_threads'
import { type Clock, sleep, type Timer } from './clock.js'
import { type Duration, parseDuration } from './duration.js'

interface PendingTimer {
  readonly at: number
  readonly callback: () => void
}

/** Lets every promise that can settle do so. A message port works under fake timers too. */
function settle(): Promise<void> {
  const { port1, port2 } = new MessageChannel()
  return new Promise((resolve) => {
    port1.once('message', () => {
      port1.close()
      resolve()
    })
    port2.postMessage(undefined)
  })
}

/** A clock that moves only when told to. Pass it as `clock` to a cache or a pattern. */
export class ManualClock implements Clock {
  private time: number
  /** Latest first, so that the next one is popped. */
  private readonly timers: PendingTimer[] = []

  /** Starts at the given date or milliseconds since 1970, by default at the present. */
  constructor(start: Date | number = Date.now()) {
    this.time = Number(start)
  }

  /** The current time, in milliseconds since 1970. */
  now(): number {
    return this.time
  }

  /** Moves time forward. Timers fire in order, and the promises that each one releases settle before the next. */
  async advance(duration: Duration): Promise<void> {
    const target = this.time + parseDuration('advance', duration)
    await settle()
    while (this.fireNext(target)) await settle()
    this.time = Math.max(this.time, target)
  }

  /** Moves time forward without firing any timer, as in a frozen or blocked process. */
  jump(duration: Duration): void {
    this.time += parseDuration('jump', duration)
  }

  /** Resolves once the clock has been advanced by `duration`. Use it to write a slow loader. */
  sleep(duration: Duration): Promise<void> {
    return sleep(this, parseDuration('sleep', duration))
  }

  /** Calls back when the clock is advanced past `delayMs` from now. */
  setTimer(callback: () => void, delayMs: number): Timer {
    const timer = { at: this.time + Math.max(0, delayMs), callback }
    this.timers.splice(this.timers.findLastIndex(({ at }) => at > timer.at) + 1, 0, timer)
    return {
      cancel: () => {
        const position = this.timers.indexOf(timer)
        if (position >= 0) this.timers.splice(position, 1)
      },
      keepAlive() {},
    }
  }

  /** @internal Moves to `time` at once, firing timers but not waiting for promises. For replaying traces. */
  moveTo(time: number): void {
    while (this.fireNext(time));
    this.time = Math.max(this.time, time)
  }

  private fireNext(until: number): boolean {
    const timer = this.timers.at(-1)
    if (timer === undefined || timer.at > until) return false
    this.timers.pop()
    this.time = Math.max(this.time, timer.at)
    timer.callback()
    return true
  }
}
