import type { Flight } from './flight.js'
import type { Source } from './source.js'

/** Gathers the misses of one `getMany`, and calls `loadMany` once each of its keys is known to hit or miss. */
export class LoadBatch {
  private undecided = 0
  private flights: Flight[] = []
  private isPlanned = false
  private refreshBatch: LoadBatch | undefined = undefined

  constructor(private readonly source: Source) {}

  /** Refreshes go in a call of their own, so that no caller waits for them. */
  get refreshes(): LoadBatch {
    this.refreshBatch ??= new LoadBatch(this.source)
    return this.refreshBatch
  }

  expect(): void {
    this.undecided++
  }

  decided(): void {
    this.undecided--
    this.plan()
  }

  add(flight: Flight): void {
    this.flights.push(flight)
    this.plan()
  }

  private plan(): void {
    if (this.isPlanned || this.undecided > 0 || this.flights.length === 0) return
    this.isPlanned = true
    void Promise.resolve().then(() => {
      this.isPlanned = false
      if (this.undecided === 0) this.source.request(this.flights.splice(0), true)
    })
  }
}
