import timers from 'node:timers'
import { OptionError } from '../errors.js'

/** A source of time. Supply one to test or simulate; `ManualClock` in `stalebound/testing` is ready-made. */
export interface Clock {
  /** Milliseconds. It must never go backwards. */
  now(): number
  /** Milliseconds since 1970, for comparing with a `Date`. Defaults to `now()`. */
  wallNow?(): number
  /** Calls back once after `delayMs` on this clock. Defaults to `setTimeout`. */
  setTimer?(callback: () => void, delayMs: number): Timer
  /** @internal How much of `now()` may not really have passed. */
  readonly skippedMs?: number
}

/** A pending callback. It starts out not keeping the process alive. */
export interface Timer {
  cancel(): void
  /** Sets whether the process stays alive for this timer. */
  keepAlive(on: boolean): void
}

const MAX_TIMEOUT_MS = 2 ** 31 - 1
// Date.now() is truncated, so the two clocks seem to differ by up to a millisecond.
const SKEW_TOLERANCE_MS = 2

/**
 * Elapsed time is the larger of what the wall clock and the monotonic clock saw, since NTP steps the
 * first and suspend stops the second. The monotonic one is read only when the wall clock has changed.
 */
class SystemClock implements Clock {
  private wall = Date.now()
  private skew = performance.now() - this.wall
  private offset = -this.wall
  private elapsed = 0
  skippedMs = 0

  now(): number {
    const wall = Date.now()
    if (wall !== this.wall) this.advance(wall)
    return this.elapsed
  }

  wallNow(): number {
    return Date.now()
  }

  private advance(wall: number): void {
    const monotonic = performance.now()
    if (Math.abs(monotonic - wall - this.skew) > SKEW_TOLERANCE_MS) {
      // A pause between the two readings also looks like a step, so look again.
      this.wall = Date.now()
      const skew = monotonic - this.wall
      if (skew - this.skew > SKEW_TOLERANCE_MS) this.offset += Math.ceil(skew - this.skew)
      if (this.skew - skew > SKEW_TOLERANCE_MS) this.skippedMs += Math.ceil(this.skew - skew)
      if (Math.abs(skew - this.skew) > SKEW_TOLERANCE_MS) this.skew = performance.now() - Date.now()
    } else {
      this.wall = wall
    }
    // Installing fake timers can set both clocks back at once.
    this.offset = Math.max(this.offset, this.elapsed - this.wall)
    this.elapsed = Math.floor(this.wall + this.offset)
  }
}

/** Real time, in milliseconds since the library was loaded. */
export const systemClock: Clock = new SystemClock()

const realTimers = { setTimeout: timers.setTimeout, clearTimeout: timers.clearTimeout }

/** For work that keeps pace with Redis, such as renewing a lease. Fake timers neither stop it nor lose it. */
export const serverPace: Clock = {
  now: () => systemClock.now(),
  setTimer: (callback, delayMs) => startTimeout(realTimers, callback, delayMs),
}

const { uptime } = process

/** Milliseconds that have surely passed. Neither fake timers nor the wall clock move it, and suspend stops it. */
export const steadyNow = (): number => uptime() * 1000

/** Milliseconds since 1970 by the monotonic clock, as Next.js dates its entries. */
export const performanceDate = (): number => performance.timeOrigin + performance.now()

/** Calls back once this turn of the event loop has handled its I/O. Fake timers do not hold it up. */
export const atEndOfTurn: (callback: () => void) => unknown = timers.setImmediate

export function checkClock(label: string, clock: Clock | undefined): Clock {
  if (clock === undefined) return systemClock
  if (typeof clock?.now === 'function') return clock
  throw new OptionError(`${label} must be an object with a now() method, such as a ManualClock.`)
}

export function wallNow(clock: Clock): number {
  return clock.wallNow ? clock.wallNow() : clock.now()
}

/** Calls back after `delayMs`, or after 24 days if that is sooner: callers check the time themselves. */
export function setTimer(clock: Clock, callback: () => void, delayMs: number): Timer {
  if (clock.setTimer) return clock.setTimer(callback, delayMs)
  return startTimeout(globalThis, callback, delayMs)
}

function startTimeout(source: typeof realTimers, callback: () => void, delayMs: number): Timer {
  const timeout = source.setTimeout(callback, Math.max(0, Math.min(delayMs, MAX_TIMEOUT_MS)))
  const keepAlive = (on: boolean) => void (on ? timeout.ref?.() : timeout.unref?.())
  keepAlive(false)
  return { cancel: () => source.clearTimeout(timeout), keepAlive }
}

/** A wait that somebody is blocked on, so it keeps the process alive. */
export function sleep(clock: Clock, delayMs: number): Promise<void> {
  return new Promise((resolve) => setTimer(clock, resolve, delayMs).keepAlive(true))
}
