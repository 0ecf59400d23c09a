import { Batcher } from '../../redis/batcher.js'
import { escapeKey, escapeName, unescapeKey } from '../../redis/keys.js'
import type { RedisLink } from '../../redis/link.js'
import { type Clock, serverPace, setTimer } from '../../time/clock.js'
import { MAX_KEY_LENGTH, toTableKey } from '../keys.js'
import type { Shared } from '../shared.js'
import { ANY_PARTITION, Backlog } from './backlog.js'
import { LEASE_MS, MARK_SCRIPT } from './lua-head.js'
import { Partition, type PartitionContext } from './partition.js'

interface PendingMark {
  readonly mark: string
  resolve(): void
  reject(error: unknown): void
}

/** One cache's place in Redis: its partitions, and the invalidations that concern them all. */
export class Namespace implements PartitionContext {
  readonly clock: Clock
  readonly identity: string
  /** Starts each lease token. Not from the `random` option, which may be seeded alike in every process. */
  readonly clientId = Buffer.from(crypto.getRandomValues(new Uint8Array(9))).toString('base64url')
  readonly backlog = new Backlog(
    (index) => this.dropHeads(index),
    () => this.shared.beginBackgroundWork(),
  )
  /** Undefined until the topology is known. */
  partitions: Partition[] | undefined = undefined
  private readonly prefix: string
  private markers: Batcher<PendingMark>[] = []
  private unfinished = 0
  private readonly onIdle: (() => void)[] = []
  private readonly undo: { hook: () => void; messages?: () => void; events?: () => void }

  constructor(
    private readonly shared: Shared,
    readonly link: RedisLink,
    name: string,
    readonly nearLagMs: number,
  ) {
    this.clock = shared.clock
    this.prefix = `${link.keyPrefix}sb:${escapeName(name)}`
    this.identity = `${this.prefix}\t${this.clientId}`
    this.undo = { hook: link.beforeClose(() => this.finish()) }
  }

  /** The partitions, if the topology is known by now. */
  known(): Partition[] | undefined {
    const tags = this.link.partitions
    if (this.partitions || tags === undefined) return this.partitions
    this.partitions = tags.map((tag, i) => new Partition(this, i, `${this.prefix}:${tag}`))
    this.markers = this.partitions.map(
      (partition) => new Batcher((marks) => this.sendMarks(partition, marks)),
    )
    return this.partitions
  }

  invalidateTag(tag: string): Promise<void> {
    return this.mark(`t${escapeKey(tag)}`)
  }

  clear(resource: string): Promise<void> {
    return this.mark(`c${escapeName(resource)}`)
  }

  apply(change: string): void {
    const { resources, tags } = this.shared
    const name = change.slice(1)
    if (change[0] === 't') {
      tags.invalidate(unescapeKey(name))
    } else if (change[0] === 'c') {
      resources.get(unescapeKey(name))?.entries.clear(this.clock.now())
    } else {
      const colon = name.indexOf(':')
      const entries = resources.get(unescapeKey(name.slice(0, colon)))?.entries
      const key = unescapeKey(name.slice(colon + 1)).slice(0, MAX_KEY_LENGTH)
      entries?.drop(toTableKey('', key))
    }
  }

  listen(): void {
    if (this.shared.isClosed) return
    this.undo.messages ??= this.link.subscribe(this.prefix, (message) => {
      const headKey = message.slice(0, message.indexOf('\t'))
      this.partitions?.find((partition) => partition.headKey === headKey)?.feed?.receive(message)
    })
  }

  /** Passes the store's events on to the cache's listeners, from the first time that one of them is wanted. */
  relayStoreEvents(type: string): void {
    if (this.shared.isClosed || !(type.startsWith('store-') || type === 'warning')) return
    this.undo.events ??= this.link.onEvent((event) => {
      const emit = this.shared.events.emit[event.type]
      emit?.(event as never)
      return emit !== undefined
    })
  }

  /** Brackets each operation, so that closing can wait for it. */
  began(): void {
    this.unfinished++
  }

  ended(count: number): void {
    this.unfinished -= count
    if (this.unfinished === 0 && this.onIdle.length > 0)
      for (const resolve of this.onIdle.splice(0)) resolve()
  }

  async close(): Promise<void> {
    await this.finish()
    for (const undo of Object.values(this.undo)) undo()
  }

  private async finish(): Promise<void> {
    const idle = new Promise<void>((resolve) => {
      if (this.unfinished === 0) return resolve()
      this.onIdle.push(resolve)
      // Reads that keep coming must not hold up the close.
      setTimer(serverPace, resolve, 2 * this.link.timeoutMs)
    })
    await idle
    await this.backlog.close()
  }

  private mark(mark: string): Promise<void> {
    this.began()
    return this.markEverywhere(mark).finally(() => this.ended(1))
  }

  /** A mark goes to every partition: constant work, and each can then check its own entries atomically. */
  private async markEverywhere(mark: string): Promise<void> {
    const everywhere = async (send: (index: number) => Promise<void>) => {
      const outcomes = await Promise.allSettled(this.markers.map((_, index) => send(index)))
      for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason
    }
    const send = (index: number) =>
      new Promise<void>((resolve, reject) => this.markers[index]?.add({ mark, resolve, reject }))

    if (this.known() === undefined) {
      await this.connect().catch((error) => {
        this.backlog.add(ANY_PARTITION, mark, () => this.connect().then(() => everywhere(send)))
        throw error
      })
    }
    await everywhere((index) =>
      send(index).catch((error) => {
        this.backlog.add(index, mark, () => send(index))
        throw error
      }),
    )
  }

  private sendMarks(partition: Partition, marks: PendingMark[]): void {
    let lagMs = 0
    for (const { settings } of this.shared.resources.values()) lagMs = Math.max(lagMs, settings.lagMs)
    partition.run(
      MARK_SCRIPT,
      [],
      [this.identity, String(lagMs + LEASE_MS), ...marks.map(({ mark }) => mark)],
      () => {
        for (const { resolve } of marks) resolve()
      },
      (error) => {
        for (const { reject } of marks) reject(error)
      },
    )
  }

  private async connect(): Promise<Partition[]> {
    await this.link.ready()
    return this.known() ?? []
  }

  /** Without its head, nothing in a partition is valid. */
  private async dropHeads(index: number): Promise<void> {
    const partitions = (await this.connect()).filter(
      (partition) => index === ANY_PARTITION || partition.index === index,
    )
    await Promise.all(partitions.map(({ headKey }) => this.link.command(headKey, 'del', [headKey])))
  }
}
