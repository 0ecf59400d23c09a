import type { TableKey } from '../../memory/table.js'
import type { RedisLink } from '../../redis/link.js'
import { Partitioned } from '../../redis/partitioned.js'
import { atEndOfTurn, serverPace, sleep, steadyNow } from '../../time/clock.js'
import type { BackendHost, Claim } from '../backend.js'
import { Backlog } from './backlog.js'
import { UNAVAILABLE } from './lane.js'
import { type Connection, type Observer, Operation, Partition } from './partition.js'
import { channelOf, parseMessage, type Reply, type Step, type Subject } from './protocol.js'
import { Renewals } from './renewals.js'
import { Waiters } from './waiters.js'

const CLOSING_POLL_MS = 2

/** One cache's place in Redis: its partitions, its subscription, and all that it has under way. */
export class Namespace implements Connection {
  readonly channel: string
  /** Not from the `random` option, which may be seeded alike in every process. */
  readonly client = Buffer.from(crypto.getRandomValues(new Uint8Array(9))).toString('base64url')
  readonly leases = new Renewals()
  readonly fences = new Renewals()
  readonly backlog: Backlog
  readonly partitions: Partitioned<Partition>
  private readonly byHeadKey = new Map<string, Partition>()
  private readonly waiters = new Waiters()
  private readonly undo: (() => void)[]
  private tokens = 0
  private waitingForLayout = 0
  private isListening = false
  private closing: Promise<void> | undefined = undefined

  constructor(
    readonly link: RedisLink,
    readonly host: BackendHost,
    name: string,
    readonly observer: Observer | undefined = undefined,
  ) {
    this.channel = channelOf(link.keyPrefix, name)
    this.partitions = new Partitioned(link, (hashTag, index) => {
      const partition = new Partition(this, hashTag, index)
      this.byHeadKey.set(partition.keys.head, partition)
      return partition
    })
    this.backlog = new Backlog((index) => this.dropHeads(index), host.inBackground)
    this.undo = [link.beforeClose(() => this.close()), link.events.relayTo(host.relay)]
  }

  /** Undefined while the layout is unknown. */
  partitionOf(key: TableKey): Partition | undefined {
    const { known } = this.partitions
    return known?.length === 1 ? known[0] : this.partitions.of(String(key))
  }

  waitForPartitionOf(key: TableKey): Promise<Partition> {
    return this.untilLayout(this.partitions.waitFor(String(key)))
  }

  /** False while the partition may hold a value that this cache has failed to invalidate. */
  mayRead({ index }: Partition): boolean {
    return this.closing === undefined && !this.backlog.blocks(index)
  }

  newToken(): string {
    return this.client + (this.tokens++).toString(36)
  }

  /**
   * Sends a `clear` or a `mark` to every partition: constant work, after which each can judge its own entries.
   * `then` follows once all have answered, and again after each retry.
   */
  async everywhere(subject: Subject, step: Step, then?: (replies: Reply[]) => unknown): Promise<void> {
    const id = `${subject.resource} ${step.join(' ')}`
    const send = (partition: Partition) => partition.submit(new Operation(subject, undefined, step))
    const orRetry = (index: number | undefined, retry: () => Promise<Reply[]>) => (error: unknown) => {
      this.backlog.add(index, id, () => retry().then(then))
      throw error
    }
    const sendToAll = async () => Promise.all((await this.partitions.all()).map(send))
    const partitions =
      this.partitions.known ??
      (await this.untilLayout(this.partitions.all()).catch(orRetry(undefined, sendToAll)))
    const sent = partitions.map((partition) =>
      send(partition).catch(orRetry(partition.index, async () => [await send(partition)])),
    )
    await Promise.allSettled(sent)
    const replies = await Promise.all(sent)
    await then?.(replies)
  }

  waitForLease(redisKey: string, waitedMs: number, remainingMs: number): Promise<void> {
    this.listen()
    return this.waiters.wait(redisKey, waitedMs, remainingMs)
  }

  noteFull(): Claim {
    this.host.warn(
      'STORE_FULL',
      'Redis has reached maxmemory and may not evict, so the cache stores nothing new there. What it holds is still served.',
    )
    return UNAVAILABLE
  }

  listen(): void {
    if (this.isListening || this.closing) return
    this.isListening = true
    const receive = (text: string) => {
      const message = parseMessage(text)
      if ('wokenKeys' in message) this.waiters.wake(message.wokenKeys)
      else this.byHeadKey.get(message.headKey)?.coherence?.receive(message)
    }
    this.undo.push(this.link.subscribe(this.channel, receive))
  }

  close(): Promise<void> {
    this.closing ??= this.finish()
    return this.closing
  }

  private async finish(): Promise<void> {
    const isBusy = () =>
      this.waitingForLayout > 0 ||
      this.fences.first ||
      [...this.byHeadKey.values()].some(({ pending }) => pending > 0)
    const giveUpAt = steadyNow() + 2 * this.link.timeoutMs
    await new Promise<void>(atEndOfTurn)
    this.observer?.closed()
    this.waiters.wake()
    while (isBusy() && steadyNow() < giveUpAt) await sleep(serverPace, CLOSING_POLL_MS)
    this.leases.stop()
    this.fences.stop()
    await this.backlog.close()
    for (const undo of this.undo) undo()
  }

  private untilLayout<Result>(waiting: Promise<Result>): Promise<Result> {
    this.waitingForLayout++
    return waiting.finally(() => this.waitingForLayout--)
  }

  /** Without its head, nothing in a partition is valid. */
  private async dropHeads(index: number | undefined): Promise<void> {
    const partitions = (await this.partitions.all()).filter(
      (partition) => (index ?? partition.index) === partition.index,
    )
    await Promise.all(partitions.map(({ keys }) => this.link.command(keys.head, 'unlink', [keys.head])))
  }
}
