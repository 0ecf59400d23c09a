import { StoreError } from '../errors.js'
import { callListener } from '../listeners.js'
import type { Fault } from './faults.js'
import type { StoreEvent } from './link.js'

const MAX_WARNINGS = 20

interface Registration {
  /** Undefined for the library's own listeners, which hear everything. */
  readonly type: StoreEvent['type'] | undefined
  readonly listener: (event: StoreEvent) => unknown
}

/** A store's listeners. */
export class StoreEvents {
  private readonly registrations = new Set<Registration>()
  private readonly announced = new Set<string>()

  listen(type: Registration['type'], listener: Registration['listener']): () => void {
    const registration = { type, listener }
    this.registrations.add(registration)
    return () => void this.registrations.delete(registration)
  }

  /** Returns whether the event reached a listener of the user's. */
  emit(event: StoreEvent): boolean {
    let isHeard = false
    for (const { type, listener } of [...this.registrations]) {
      if (type === event.type) isHeard = true
      else if (type !== undefined) continue
      callListener(() => {
        const result = listener(event)
        isHeard ||= result === true
        return result
      }, event)
    }
    return isHeard
  }

  /** Emits the event, or failing a listener, prints a process warning. */
  announce(event: StoreEvent, code: string, message: string): void {
    if (!this.emit(event)) process.emitWarning(message, { type: 'StaleboundWarning', code })
  }

  /**
   * Reports the failure of an awaited call. A fault that needs fixing is announced once, whoever met it:
   * a cache would otherwise fall back on its source for good, and nobody would know.
   */
  report(fault: Fault, isAwaited: boolean, error = new StoreError(fault.text, fault.reason)): void {
    const { announced } = this
    if (fault.needsFixing && !announced.has(fault.text) && announced.size < MAX_WARNINGS) {
      announced.add(fault.text)
      this.announce({ type: 'store-error', error }, error.code, error.message)
    } else if (isAwaited) {
      this.emit({ type: 'store-error', error })
    }
  }
}
