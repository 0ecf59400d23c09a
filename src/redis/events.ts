import { callListener } from '../listeners.js'
import type { StoreEvent } from './link.js'

interface Registration {
  /** Undefined for the library's own listeners, which hear everything. */
  readonly type: StoreEvent['type'] | undefined
  readonly listener: (event: StoreEvent) => void
}

/** A store's listeners. */
export class StoreEvents {
  private readonly registrations = new Set<Registration>()
  private readonly warnedOf = new Set<string>()

  listen(type: Registration['type'], listener: Registration['listener']): () => void {
    const registration = { type, listener }
    this.registrations.add(registration)
    return () => void this.registrations.delete(registration)
  }

  emit(event: StoreEvent): void {
    for (const { listener } of this.listenersFor(event.type)) callListener(listener, event)
  }

  /** Prints a process warning, once for each `code`, if nobody is listening for events of this type. */
  warnIfUnheard(type: StoreEvent['type'], code: string, message: string): void {
    if (this.warnedOf.has(code) || this.listenersFor(type).length > 0) return
    this.warnedOf.add(code)
    process.emitWarning(message, { type: 'StaleboundWarning', code })
  }

  private listenersFor(wanted: StoreEvent['type']): Registration[] {
    return [...this.registrations].filter(({ type }) => type === undefined || type === wanted)
  }
}
