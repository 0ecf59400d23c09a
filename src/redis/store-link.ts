import type { StoreError } from '../errors.js'
import { ignore } from '../ignore.js'
import { atEndOfTurn, serverPace, setTimer } from '../time/clock.js'
import { Call } from './call.js'
import type { Dialer } from './dial.js'
import type { StoreEvents } from './events.js'
import { checkEviction } from './eviction.js'
import { escapeKey, escapeKeyAndBraces, partitionTags } from './keys.js'
import type { Args, RedisLink, StoreEvent } from './link.js'
import { Router } from './router.js'
import type { Script } from './script.js'
import { Subscriptions } from './subscriptions.js'
import { Topology } from './topology.js'

/** Closing waits this many timeouts, and at least a second, for work that is under way. */
const CLOSING_PATIENCE = 4

const ECHO = { source: 'return ARGV[1]' }

interface Settings {
  readonly timeoutMs: number
  readonly keyPrefix: string
  readonly sharded: boolean
}

/** The `RedisLink` of a store. */
export class StoreLink implements RedisLink {
  readonly timeoutMs: number
  readonly keyPrefix: string
  private readonly isSharded: boolean
  // These lead to the password, which logging a store or a cache must not print.
  readonly #topology: Topology
  readonly #router: Router
  readonly #subscriptions: Subscriptions
  private readonly closeHooks = new Set<{ finish: () => Promise<void> }>()
  private readiness: Promise<readonly string[]> | undefined = undefined
  private closing: Promise<void> | undefined = undefined
  private hasCheckedEviction = false

  constructor(
    dialer: Dialer,
    { timeoutMs, keyPrefix, sharded }: Settings,
    private readonly events: StoreEvents,
  ) {
    this.timeoutMs = timeoutMs
    this.keyPrefix = keyPrefix
    this.isSharded = sharded
    this.#topology = new Topology(dialer)
    this.#router = new Router(this.#topology, timeoutMs, events)
    this.#subscriptions = new Subscriptions(this.#topology, timeoutMs, events)
  }

  get partitions(): readonly string[] | undefined {
    const { kind } = this.#topology
    return kind && partitionTags(this.isSharded ? 'cluster' : kind)
  }

  ready(): Promise<readonly string[]> {
    this.readiness ??= Promise.resolve(this.partitions ?? this.#router.dispatch(new Call(true, ''))).then(
      () => this.partitions as readonly string[],
      (error) => {
        this.readiness = undefined
        throw error
      },
    )
    return this.readiness
  }

  /** On a real Cluster, `sharded` changes nothing, so that processes with and without it agree. */
  escapeKey(key: string): string {
    return this.isSharded && this.#topology.kind === 'single' ? escapeKeyAndBraces(key) : escapeKey(key)
  }

  command(routeKey: string, name: string, args: Args): Promise<unknown> {
    return this.#router.dispatch(new Call(true, routeKey, name, args))
  }

  run(script: Script, keys: readonly string[], args: Args): Promise<unknown> {
    return this.#router.dispatch(new Call(true, keys[0] ?? '', script, args, keys))
  }

  runQuietly(script: Script, keys: readonly string[], args: Args): Promise<unknown> {
    return this.#router.dispatch(new Call(false, keys[0] ?? '', script, args, keys))
  }

  /** Such a host either refuses the keys, or is a proxy that has no identity and routes by the first. */
  async mayMixSlots(keys: readonly string[]): Promise<boolean | undefined> {
    if (this.partitions?.length !== 1) return this.partitions && false
    return this.#router.dispatch(new Call(false, '', ECHO, ({ id = '' }) => [id], keys)).then(
      (id) => id !== '',
      ({ reason }: StoreError) => (reason === 'outage' ? undefined : false),
    )
  }

  subscribe(channel: string, onMessage: (message: string) => void): () => void {
    return this.#subscriptions.add(channel, onMessage)
  }

  warnUnlessNoEviction(feature: string): void {
    if (this.hasCheckedEviction) return
    this.hasCheckedEviction = true
    void checkEviction(this, this.#router, this.events, feature)
  }

  onEvent(listener: (event: StoreEvent) => unknown): () => void {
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
      this.#router.close()
    })
    return this.closing
  }

  private async finishWork(): Promise<void> {
    // Starting in a microtask lets a hook call close() again and find it under way.
    await Promise.allSettled([...this.closeHooks].map(({ finish }) => Promise.resolve().then(finish)))
    await this.readiness?.catch(ignore)
    // By then every batch that was being gathered has been sent.
    await new Promise<void>(atEndOfTurn)
    await this.#router.drain()
  }
}
