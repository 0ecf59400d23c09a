import type { EventEmitter } from 'node:events'
import { OptionError } from '../../errors.js'
import { SetupError } from '../faults.js'
import type { Topology } from '../link.js'
import type { ConnectionObserver } from './driver.js'

type Listener = Parameters<EventEmitter['on']>[1]

/** What the drivers for a user's client share. The client stays open, and is left as it was found. */
export abstract class ClientDriver {
  abstract readonly topology: Topology
  private readonly listeners: [event: string, listener: Listener][] = []
  private readonly waiting: { resolve(): void; reject(error: Error): void }[] = []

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
    for (const event of ['connect', 'ready', 'end', 'error']) this.listen(event, () => this.release())
  }

  protected abstract get isOpen(): boolean
  protected abstract get isReady(): boolean

  get isPrepared(): boolean {
    return this.isOpen && this.isReady
  }

  prepare(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.waiting.push({ resolve, reject })
      this.release()
    })
  }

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

  private release(): void {
    if (this.isOpen && !this.isReady) return
    for (const { resolve, reject } of this.waiting.splice(0)) {
      if (this.isOpen) resolve()
      else reject(new SetupError('The client that was given to redisStore is not open. Call its connect().'))
    }
  }
}
