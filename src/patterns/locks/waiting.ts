import { CapacityError } from '../../errors.js'
import { type Clock, setTimer } from '../../time/clock.js'
import type { MemorySettings } from '../live-table.js'

/** One caller's place in line for a lock. */
class Waiter {
  private isWoken = false
  private resume: (() => void) | undefined = undefined

  /** Ends the present pause, or else the next: a release may come while an attempt is on its way. */
  wake(): void {
    this.isWoken = true
    this.resume?.()
  }

  /** Resolves after `delayMs`, on `wake`, or when `signal` aborts. */
  async pause(clock: Clock, delayMs: number, signal: AbortSignal | undefined): Promise<void> {
    if (!this.isWoken && delayMs > 0 && !signal?.aborted) {
      const wake = () => this.wake()
      const timer = setTimer(clock, wake, delayMs)
      timer.keepAlive(true)
      signal?.addEventListener('abort', wake)
      await new Promise<void>((resolve) => {
        this.resume = resolve
      })
      timer.cancel()
      signal?.removeEventListener('abort', wake)
    }
    this.isWoken = false
  }
}

/** The callers in this process that wait for each lock, in order. Only the first of a line asks the store. */
export class WaitingLines {
  private readonly lines = new Map<string, Set<Waiter>>()
  private waiters = 0

  constructor(private readonly settings: MemorySettings) {}

  first(key: string): Waiter | undefined {
    return this.lines.get(key)?.values().next().value
  }

  join(key: string): Waiter {
    const { label, maxEntries } = this.settings
    if (this.waiters >= maxEntries) {
      throw new CapacityError(`${label} has ${maxEntries} callers waiting. Raise maxEntries, or wait less.`)
    }
    this.waiters++
    const waiter = new Waiter()
    this.lines.set(key, (this.lines.get(key) ?? new Set<Waiter>()).add(waiter))
    return waiter
  }

  leave(key: string, waiter: Waiter): void {
    const wasFirst = this.first(key) === waiter
    const line = this.lines.get(key)
    line?.delete(waiter)
    this.waiters--
    if (line?.size === 0) this.lines.delete(key)
    else if (wasFirst) this.first(key)?.wake()
  }
}
