import type { StoreError } from '../errors.js'
import { ignore } from '../ignore.js'
import { atEndOfTurn, serverPace, setTimer } from '../time/clock.js'
import { type Args, Call } from './call.js'
import type { Dialer } from './dial.js'
import { StoreEvents } from './events.js'
import { parseInfo } from './handshake.js'
import { escapeKey, escapeKeyAndBraces, partitionTags } from './keys.js'
import { Router } from './router.js'
import type { Script } from './script.js'
import { Subscriptions } from './subscriptions.js'
import { Topology } from './topology.js'

/** Closing waits this many timeouts, and at least a second, for work that is under way. */
const CLOSING_PATIENCE = 4
const POLICY_RETRY_MS = 1000

const ECHO = { source: 'return ARGV[1]' }

/**
 * The one way to Redis, whatever the client and the topology. Each call has the store's deadline, passes
 * its shard's breaker, never throws, and rejects only with a `StoreError`. Bulk replies are strings.
 *
 * Commands for one slot are written in the order of the calls. One is sent again only after a reply that
 * says it did not run (MOVED, ASK, TRYAGAIN, NOSCRIPT), and then follows those that were already written.
 * A command may run after its deadline.
 */
export class RedisLink {
  readonly events = new StoreEvents()
  // These lead to the password, which logging a store or a cache must not print.
  readonly #topology: Topology
  readonly #router: Router
  readonly #subscriptions: Subscriptions
  private readonly closeHooks = new Set<() => Promise<void>>()
  private readiness: Promise<readonly string[]> | undefined = undefined
  private closing: Promise<void> | undefined = undefined
  private evictionCheck: Promise<void> | undefined = undefined

  /** Callers put `keyPrefix` at the start of every key and channel. */
  constructor(
    dialer: Dialer,
    readonly timeoutMs: number,
    readonly keyPrefix: string,
    private readonly isSharded: boolean,
  ) {
    this.#topology = new Topology(dialer)
    this.#router = new Router(this.#topology, timeoutMs, this.events)
    this.#subscriptions = new Subscriptions(this.#topology, timeoutMs, this.events)
  }

  /** The hash tags that keys are spread over. Undefined until the server has said what it is. */
  get partitions(): readonly string[] | undefined {
    const { kind } = this.#topology
    return kind && partitionTags(this.isSharded ? 'cluster' : kind)
  }

  /** Resolves with `partitions`. After a rejection, a later call tries again. */
  ready(): Promise<readonly string[]> {
    this.readiness ??= this.learnPartitions(true).catch((error) => {
      this.readiness = undefined
      throw error
    })
    return this.readiness
  }

  /**
   * Spells a user's key for the end of a Redis key, once `partitions` is known. `unescapeKey` undoes it.
   * On a real Cluster, `sharded` changes nothing, so that processes with and without it agree.
   */
  escapeKey(key: string): string {
    return this.isSharded && this.#topology.kind === 'single' ? escapeKeyAndBraces(key) : escapeKey(key)
  }

  /** Sends one command, named in lower case, to the primary that holds `routeKey`. */
  command(routeKey: string, name: string, args: Args): Promise<unknown> {
    return this.#router.dispatch(new Call(true, routeKey, name, args))
  }

  /** Runs a script on the primary that holds `keys`, which are at least one and in one slot. */
  run(script: Script, keys: readonly string[], args: Args): Promise<unknown> {
    return this.#router.dispatch(new Call(true, keys[0] ?? '', script, args, keys))
  }

  /** Like `run`, for work that nobody waits for. It keeps no process alive, and a refusal is not reported. */
  runQuietly(script: Script, keys: readonly string[], args: Args): Promise<unknown> {
    return this.#router.dispatch(new Call(false, keys[0] ?? '', script, args, keys))
  }

  /**
   * Whether a script may take these keys, which are in different slots. It may not on a Cluster, or on what
   * could be many shards behind one endpoint. Undefined if Redis is away. Nothing is written or reported.
   */
  async mayMixSlots(keys: readonly string[]): Promise<boolean | undefined> {
    if (this.partitions?.length !== 1) return this.partitions && false
    // Such a host either refuses the keys, or is a proxy that has no identity and routes by the first.
    return this.runQuietly(ECHO, keys, ({ id = '' }) => [id]).then(
      (id) => id !== '',
      ({ reason }: StoreError) => (reason === 'outage' ? undefined : false),
    )
  }

  /** Listens on a channel, best effort and across reconnections, until the returned function is called. */
  subscribe(channel: string, onMessage: (message: string) => void): () => void {
    return this.#subscriptions.add(channel, onMessage)
  }

  /** Warns once per store if the server may evict keys, which `feature` cannot bear. Runs in the background. */
  warnUnlessNoEviction(feature: string): void {
    this.evictionCheck ??= this.checkEviction(feature)
  }

  /** Runs `finish` when the store closes, and waits for it before the connections go. Returns an undo. */
  beforeClose(finish: () => Promise<void>): () => void {
    this.closeHooks.add(finish)
    return () => void this.closeHooks.delete(finish)
  }

  close(): Promise<void> {
    this.closing ??= new Promise<void>((resolve) => {
      const limit = setTimer(serverPace, resolve, Math.max(1000, CLOSING_PATIENCE * this.timeoutMs))
      limit.keepAlive(true)
      void this.finishWork().then(limit.cancel).then(resolve)
    }).then(() => {
      this.#subscriptions.close()
      this.#router.close()
    })
    return this.closing
  }

  private async learnPartitions(isAwaited: boolean): Promise<readonly string[]> {
    if (this.partitions === undefined) await this.#router.dispatch(new Call(isAwaited, ''))
    return this.partitions as readonly string[]
  }

  /** If Redis is away it asks again later, and if INFO is denied it says nothing. */
  private async checkEviction(feature: string): Promise<void> {
    const policyOf = async (tag: string) => {
      const info = await this.#router.dispatch(new Call(false, this.keyPrefix + tag, 'info', ['memory']))
      return parseInfo(info).get('maxmemory_policy') ?? ''
    }
    try {
      const policies = await Promise.all((await this.learnPartitions(false)).map(policyOf))
      const policy = policies.find((name) => /^[\w-]+$/.test(name) && name !== 'noeviction')
      if (policy === undefined) return
      const message =
        `Redis has maxmemory-policy ${policy}, so when memory is short it may evict keys that ${feature} ` +
        'cannot do without. Set maxmemory-policy to noeviction, or use a separate server.'
      this.events.announce({ type: 'warning', code: 'EVICTION_POLICY', message }, 'EVICTION_POLICY', message)
    } catch (error) {
      const retry = () => void this.checkEviction(feature)
      if ((error as StoreError).reason === 'outage') setTimer(serverPace, retry, POLICY_RETRY_MS)
    }
  }

  private async finishWork(): Promise<void> {
    // Starting in a microtask lets a hook call close() again and find it under way.
    await Promise.allSettled([...this.closeHooks].map((finish) => Promise.resolve().then(finish)))
    await this.readiness?.catch(ignore)
    // By then every batch that was being gathered has been sent.
    await new Promise<void>(atEndOfTurn)
    await this.#router.drain()
  }
}
