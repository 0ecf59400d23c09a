import { ignore } from '../ignore.js'
import { atEndOfTurn, serverPace, setTimer } from '../time/clock.js'
import { Call } from './call.js'
import { Dispatcher } from './dispatcher.js'
import type { ConnectionObserver, Driver } from './drivers/driver.js'
import type { StoreEvents } from './events.js'
import { checkEviction } from './eviction.js'
import type { RedisLink, StoreEvent, Topology } from './link.js'
import type { Script } from './script.js'
import { Subscriptions } from './subscriptions.js'

/** Closing waits this many timeouts, and at least a second, for work that is under way. */
const CLOSING_PATIENCE = 4

/** The `RedisLink` of a store. */
export class StoreLink implements RedisLink {
  topology: Topology | undefined = undefined
  readonly mayResend: boolean
  // These two lead to the password, which logging a store or a cache must not print.
  readonly #dispatcher: Dispatcher
  readonly #subscriptions: Subscriptions
  private readonly closeHooks = new Set<{ finish: () => Promise<void> }>()
  private readiness: Promise<Topology> | undefined = undefined
  private closing: Promise<void> | undefined = undefined
  private hasCheckedEviction = false

  constructor(
    createDriver: (observer: ConnectionObserver) => Driver,
    readonly timeoutMs: number,
    private readonly events: StoreEvents,
  ) {
    const dispatcher = new Dispatcher(createDriver, timeoutMs, events)
    this.#dispatcher = dispatcher
    this.mayResend = !dispatcher.driver.neverResends
    this.#subscriptions = new Subscriptions(dispatcher.driver, timeoutMs, (fault) => dispatcher.report(fault))
  }

  ready(): Promise<Topology> {
    this.readiness ??= this.findTopology().catch((error) => {
      this.readiness = undefined
      throw error
    })
    return this.readiness
  }

  command(routeKey: string, name: string, args: string[]): Promise<unknown> {
    return this.#dispatcher.dispatch(new Call('user', routeKey, name, args, undefined))
  }

  run(script: Script, keys: string[], args: string[]): Promise<unknown> {
    const words = ['', String(keys.length)].concat(keys, args)
    return this.#dispatcher.dispatch(new Call('user', keys[0] ?? '', 'evalsha', words, script))
  }

  subscribe(channel: string, onMessage: (message: string) => void): () => void {
    return this.#subscriptions.add(channel, onMessage)
  }

  warnUnlessNoEviction(feature: string): void {
    if (this.hasCheckedEviction) return
    this.hasCheckedEviction = true
    void checkEviction(this.#dispatcher, this.events, feature)
  }

  onEvent(listener: (event: StoreEvent) => void): () => void {
    return this.events.listen(undefined, listener)
  }

  beforeClose(finish: () => Promise<void>): () => void {
    const hook = { finish }
    this.closeHooks.add(hook)
    return () => void this.closeHooks.delete(hook)
  }

  close(): Promise<void> {
    this.closing ??= new Promise<void>((resolve) => {
      const limit = setTimer(serverPace, resolve, Math.max(1000, CLOSING_PATIENCE * this.timeoutMs))
      limit.keepAlive(true)
      void this.finishWork().then(() => {
        limit.cancel()
        resolve()
      })
    }).then(() => {
      this.#subscriptions.close()
      this.#dispatcher.close()
    })
    return this.closing
  }

  private async finishWork(): Promise<void> {
    // Starting in a microtask lets a hook call close() again and find it under way.
    await Promise.allSettled([...this.closeHooks].map(({ finish }) => Promise.resolve().then(finish)))
    await this.readiness?.catch(ignore)
    // By then every batch that was being gathered has been sent.
    await new Promise<void>(atEndOfTurn)
    await this.#dispatcher.drain()
  }

  private async findTopology(): Promise<Topology> {
    const { driver } = this.#dispatcher
    if (driver.topology === undefined)
      await this.#dispatcher.dispatch(new Call('ready', '', 'cluster', [], undefined))
    this.topology = driver.topology as Topology
    return this.topology
  }
}
