import { Chain } from '../chain.js'
import { StoreError } from '../errors.js'
import { serverPace, setTimer, type Timer } from '../time/clock.js'
import type { Call } from './call.js'
import type { StoreEvents } from './events.js'
import type { Fault } from './faults.js'
import type { Script } from './script.js'

const FAILURES_TO_OPEN = 3
const FIRST_PROBE_MS = 25
const SLOWEST_PROBE_MS = 400

/** One primary: the calls that wait for it, and its breaker. */
export class Shard {
  readonly calls = new Chain<Call>()
  /** The lowest `sequence` answered since the watchdog's last tick. Calls behind it have moved up the queue. */
  earliestAnswered = Infinity
  /** The hashes of the scripts that this shard has been sent. */
  hashes = new WeakMap<Script, string>()
  /** Set while the breaker is open: what calls are rejected with. */
  refusal: StoreError | undefined = undefined
  /** The connection's latest trouble, which explains a silence better than the silence does. */
  fault: Fault | undefined = undefined
  /** Probes that the client still holds, those that timed out included. */
  unsettledProbes = 0
  private failures = 0
  private probeDelayMs = FIRST_PROBE_MS
  private probeTimer: Timer | undefined = undefined
  private isProbing = false

  /** `probe` reports to `succeeded` or `failed` like any call, and must not reject. */
  constructor(
    readonly name: string,
    private readonly events: StoreEvents,
    private readonly probe: (shard: Shard, routeKey: string) => Promise<void>,
  ) {}

  get isFailing(): boolean {
    return this.failures > 0
  }

  succeeded(): void {
    this.fault = undefined
    if (this.failures === 0) return
    this.failures = 0
    this.probeDelayMs = FIRST_PROBE_MS
    if (this.refusal === undefined) return
    this.refusal = undefined
    this.events.emit({ type: 'store-up', shard: this.name })
  }

  /** Probing starts at the first failure, so that a dead connection is replaced even when calls are rare. */
  failed(routeKey: string, why: string): void {
    // The server may be a new one by the time it answers.
    this.hashes = new WeakMap()
    this.planProbe(routeKey)
    if (++this.failures < FAILURES_TO_OPEN) return
    const message = `Redis is being skipped until it answers again. ${why}`
    const wasUp = this.refusal === undefined
    if (this.refusal?.message !== message) this.refusal = new StoreError(message)
    if (wasUp) this.events.emit({ type: 'store-down', shard: this.name })
  }

  stopProbing(): void {
    this.failures = 0
    this.probeTimer?.cancel()
  }

  private planProbe(routeKey: string): void {
    if (this.isProbing) return
    this.isProbing = true
    const run = async () => {
      if (this.isFailing) await this.probe(this, routeKey)
      this.isProbing = false
      if (this.isFailing) this.planProbe(routeKey)
    }
    this.probeTimer = setTimer(serverPace, () => void run(), this.probeDelayMs)
    this.probeDelayMs = Math.min(2 * this.probeDelayMs, SLOWEST_PROBE_MS)
  }
}
