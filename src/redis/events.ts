import { StoreError } from '../errors.js'
import { callListener } from '../listeners.js'
import type { Fault } from './faults.js'

/** What a Redis store reports about its connections. `shard` is `host:port` on a Cluster, else `'primary'`. */
export type StoreEvent =
  | { readonly type: 'store-error'; readonly error: StoreError }
  | { readonly type: 'store-down'; readonly shard: string }
  | { readonly type: 'store-up'; readonly shard: string }
  | { readonly type: 'warning'; readonly code: 'EVICTION_POLICY'; readonly message: string }

/** Hears every event, and says whether it passed it to a listener of the user's. It must not throw. */
type Relay = (event: StoreEvent) => boolean

const MAX_WARNINGS = 20

/** A store's listeners. What needs fixing and reaches no user is a process warning. */
export class StoreEvents {
  private readonly relays = new Set<Relay>()
  private readonly announced = new Set<string>()

  /** Until the returned function is called. */
  relayTo(relay: Relay): () => void {
    this.relays.add(relay)
    return () => void this.relays.delete(relay)
  }

  /** For a listener of the user's. */
  listen(type: StoreEvent['type'], listener: (event: StoreEvent) => unknown): () => void {
    return this.relayTo((event) => {
      if (event.type === type) callListener(listener, event)
      return event.type === type
    })
  }

  /** Returns whether the event reached a listener of the user's. */
  emit(event: StoreEvent): boolean {
    return [...this.relays].map((relay) => relay(event)).includes(true)
  }

  /** Emits the event, or failing a listener, prints a process warning. */
  announce(event: StoreEvent, code: string, message: string): void {
    if (!this.emit(event)) process.emitWarning(message, { type: 'StaleboundWarning', code })
  }

  /**
   * Reports the failure of an awaited call. A fault that needs fixing is announced once, whoever met it:
   * a cache would otherwise fall back on its source for good, and nobody would know.
   */
  report(fault: Fault, isAwaited: boolean, error = new StoreError(fault.text, fault.reason)): StoreError {
    const { announced } = this
    if (fault.needsFixing && !announced.has(fault.text) && announced.size < MAX_WARNINGS) {
      announced.add(fault.text)
      this.announce({ type: 'store-error', error }, error.code, error.message)
    } else if (isAwaited) {
      this.emit({ type: 'store-error', error })
    }
    return error
  }
}
