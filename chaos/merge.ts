import type { HistoryEvent } from './history.js'

/** Merges the processes' histories into one, in the order of `end`, holding only what cannot be placed yet. */
export class Merge {
  private waiting: HistoryEvent[] = []
  private readonly completeUntil = new Map<string, number>()

  constructor(private readonly emit: (event: HistoryEvent) => void) {}

  /** `until` promises that the process has nothing earlier left to send. */
  add(process: string, events: readonly HistoryEvent[], until: number): void {
    for (const event of events) this.waiting.push(event)
    this.completeUntil.set(process, until)
  }

  close(process: string): void {
    this.completeUntil.delete(process)
  }

  drain(now: number): void {
    const limit = Math.min(now, ...this.completeUntil.values())
    const ready = this.waiting.filter(({ end }) => end < limit)
    this.waiting = this.waiting.filter(({ end }) => end >= limit)
    for (const event of ready.sort((a, b) => a.end - b.end)) this.emit(event)
  }
}
