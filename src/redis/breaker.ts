import { StoreError } from '../errors.js'
import { serverPace, setTimer } from '../time/clock.js'
import type { StoreEvents } from './events.js'

const FAILURES_TO_OPEN = 3
const FIRST_PROBE_MS = 25
const SLOWEST_PROBE_MS = 400

/** Turns calls away from a shard that keeps failing, and probes it until it answers. */
export class Breaker {
  /** Set while the breaker is open: what calls are rejected with. */
  refusal: StoreError | undefined = undefined
  private failures = 0
  private isProbing = false

  /** `probe` reports to `succeeded` or `failed` like any call, and resolves with whether to go on. */
  constructor(
    private readonly shard: string,
    private readonly events: StoreEvents,
    private readonly probe: (routeKey: string) => Promise<boolean>,
  ) {}

  get isFailing(): boolean {
    return this.failures > 0
  }

  succeeded(): void {
    this.failures = 0
    if (this.refusal === undefined) return
    this.refusal = undefined
    this.events.emit({ type: 'store-up', shard: this.shard })
  }

  /** Probing starts at the first failure, so that a dead connection is replaced even when calls are rare. */
  failed(routeKey: string, why: string): void {
    this.failures++
    if (!this.isProbing) void this.keepProbing(routeKey)
    if (this.failures < FAILURES_TO_OPEN) return
    const message = `Redis is being skipped until it answers again. ${why}`
    const wasUp = this.refusal === undefined
    if (this.refusal?.message !== message) this.refusal = new StoreError(message)
    if (wasUp) this.events.emit({ type: 'store-down', shard: this.shard })
  }

  private async keepProbing(routeKey: string): Promise<void> {
    this.isProbing = true
    for (let delayMs = FIRST_PROBE_MS; this.isFailing; delayMs = Math.min(2 * delayMs, SLOWEST_PROBE_MS)) {
      await new Promise<void>((resolve) => setTimer(serverPace, resolve, delayMs))
      if (this.isFailing && !(await this.probe(routeKey))) break
    }
    this.isProbing = false
  }
}
