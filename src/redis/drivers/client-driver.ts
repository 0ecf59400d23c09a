import type { EventEmitter } from 'node:events'
import { OptionError } from '../../errors.js'
import type { Topology } from '../link.js'
import type { ConnectionObserver } from './driver.js'

type Listener = Parameters<EventEmitter['on']>[1]

/** What the drivers for a user's client share. The client stays open, and is left as it was found. */
export abstract class ClientDriver {
  abstract readonly topology: Topology
  private readonly listeners: [event: string, listener: Listener][] = []

  constructor(
    private readonly emitter: Pick<EventEmitter, 'on' | 'off'>,
    keyPrefix: unknown,
    protected readonly observer: ConnectionObserver,
  ) {
    if (keyPrefix) {
      throw new OptionError(
        'redisStore: the client has a keyPrefix, which it would add to some of our keys and not to others. ' +
          'Pass a client without one, and use namespace, name or prefix instead.',
      )
    }
    // Without a listener, node-redis would end the process.
    this.listen('error', (error) => observer.failed(error))
    this.listen('ready', () => observer.reconnected())
  }

  async discover(): Promise<void> {}

  close(): void {
    for (const [event, listener] of this.listeners) this.emitter.off(event, listener)
  }

  protected listen(event: string, listener: Listener): void {
    this.emitter.on(event, listener)
    this.listeners.push([event, listener])
  }

  /** Only the first counts as progress: a client that connects again and again is getting nowhere. */
  protected advanceOnFirst(event: string): void {
    let isFirst = true
    this.listen(event, () => {
      if (isFirst) this.observer.advanced()
      isFirst = false
    })
  }
}
