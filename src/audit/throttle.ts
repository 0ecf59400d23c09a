import { type Clock, sleep } from '../time/clock.js'

/** Redis serves nobody else during a batch, so a throttled one is small. */
const THROTTLED_BATCH = 50
const FULL_SPEED_BATCH = 500

/** Spaces batches out to a number of keys per second. */
export class Throttle {
  readonly batch: number
  private nextAt = 0

  constructor(
    readonly clock: Clock,
    private readonly keysPerSecond: number,
  ) {
    this.batch = keysPerSecond === Infinity ? FULL_SPEED_BATCH : Math.min(THROTTLED_BATCH, keysPerSecond)
  }

  /** Waits until a batch of this size may go. A slow batch earns no burst afterwards. */
  async pass(keys: number): Promise<void> {
    if (this.keysPerSecond === Infinity) return
    const waitMs = this.nextAt - this.clock.now()
    if (waitMs > 0) await sleep(this.clock, waitMs)
    const costMs = (keys * 1000) / this.keysPerSecond
    this.nextAt = Math.max(this.nextAt, this.clock.now() - costMs) + costMs
  }
}
