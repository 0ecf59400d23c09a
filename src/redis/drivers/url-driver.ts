import { Command, Redis } from 'ioredis'
import { ignore } from '../../ignore.js'
import { atEndOfTurn, setTimer, systemClock } from '../../time/clock.js'
import { isOutage, messageOf, SetupError } from '../faults.js'
import type { Topology } from '../link.js'
import { Connection, feedOn, followHandshake, SINGLE_USE } from './connection.js'
import {
  type ConnectionObserver,
  type Driver,
  type Feed,
  type MessageListener,
  PRIMARY,
  slotOf,
} from './driver.js'
import { addressOf, nameOf, SlotMap, type SlotRanges } from './slot-map.js'
import { type Endpoint, tlsFor } from './url.js'

const AS_TEXT = { replyEncoding: 'utf8' } as const
const NO_ARGS: string[] = []
const LARGE_COMMAND = 24
const MAX_REDIRECTIONS = 8
const REFRESH_GAP_MS = 100
const REFRESH_LIMIT_MS = 3000

function corkForThisTick(stream: Redis['stream']): void {
  if (stream.writableCorked > 0) return
  const uncork = () => stream.uncork()
  stream.cork()
  process.nextTick(uncork)
  // Jest's fake timers hold the tick back.
  atEndOfTurn(uncork)
}

/**
 * Our own connections: one for each primary, opened when needed. It routes by slot itself, because ioredis's
 * Cluster has timers and sockets that keep a process alive, and cannot replace one silent connection.
 */
export class UrlDriver implements Driver {
  readonly neverResends = true
  topology: Topology | undefined = undefined
  private slots: SlotMap | undefined = undefined
  private readonly connections = new Map<string, Connection>()
  private readonly refreshers = new Set<Connection>()
  private discovery: Promise<void> | undefined = undefined
  private refreshedAt = -Infinity
  private turn = 0
  private isClosed = false

  constructor(
    private readonly endpoint: Endpoint,
    private readonly observer: ConnectionObserver,
  ) {}

  get isPrepared(): boolean {
    return this.topology !== undefined
  }

  prepare(): Promise<void> {
    this.discovery ??= this.askTopology().finally(() => {
      this.discovery = undefined
    })
    return this.discovery
  }

  shardOf(routeKey: string): string {
    return this.slots === undefined ? PRIMARY : (this.slots.primaryOf[slotOf(routeKey)] as string)
  }

  send(shard: string, _routeKey: string, name: string, args: string[]): Promise<unknown> {
    return this.slots === undefined ? this.write(shard, name, args) : this.follow(shard, name, args, 0)
  }

  repair(shard: string): void {
    this.connections.get(shard)?.abandon()
    if (this.slots !== undefined) this.refreshSlots(this.nextNode(shard))
  }

  openFeed(onMessage: MessageListener): Feed {
    return feedOn(this.dial(this.nextNode()), onMessage)
  }

  close(): void {
    this.isClosed = true
    for (const connection of [...this.connections.values(), ...this.refreshers]) connection.close()
  }

  private write(node: string, name: string, args: string[]): Promise<unknown> {
    // The constructor would copy and convert the arguments, which are all strings already.
    const command = new Command(name, NO_ARGS, AS_TEXT)
    command.args = args
    const client = this.clientFor(node)
    const { stream } = client
    // A tick's small commands cost less in one write. One server can start on the first, or a large one, at once.
    if (stream && this.slots !== undefined) corkForThisTick(stream)
    client.sendCommand(command)
    if (stream && this.slots === undefined) {
      if (args.length < LARGE_COMMAND) corkForThisTick(stream)
      else stream.uncork()
    }
    return command.promise
  }

  private follow(node: string, name: string, args: string[], redirections: number): Promise<unknown> {
    return this.write(node, name, args).catch((error) => {
      const [code, slot, where = ''] = messageOf(error).split(' ')
      if ((code !== 'MOVED' && code !== 'ASK') || redirections === MAX_REDIRECTIONS) throw error
      const target = nameOf(addressOf(where, addressOf(node, this.endpoint)))
      if (code === 'ASK') {
        this.write(target, 'asking', NO_ARGS).catch(ignore)
      } else if (this.slots !== undefined) {
        this.slots.primaryOf[Number(slot)] = target
        this.refreshSlots(target)
      }
      return this.follow(target, name, args, redirections + 1)
    })
  }

  private clientFor(node: string): Redis {
    const existing = this.connections.get(node)
    if (existing !== undefined && !existing.isClosed) return existing.client
    const client = this.dial(node)
    followHandshake(client, () => this.observer.advanced(node))
    this.connections.set(node, new Connection(client, (error) => this.observer.failed(error, node)))
    return client
  }

  private dial(node: string): Redis {
    if (this.isClosed) throw new SetupError('The store is closed.')
    const { endpoint } = this
    const address = node === PRIMARY ? endpoint : addressOf(node, endpoint)
    return new Redis({ ...SINGLE_USE, ...endpoint, ...address, tls: tlsFor(endpoint, address) })
  }

  private async askTopology(): Promise<void> {
    try {
      this.adopt((await this.write(PRIMARY, 'cluster', ['slots'])) as SlotRanges, PRIMARY)
      this.topology = 'cluster'
    } catch (error) {
      if (isOutage(error)) throw error
      this.observer.advanced(PRIMARY)
      if (!messageOf(error).includes('cluster support disabled')) await this.checkIsStandalone()
      this.topology = 'single'
    }
  }

  /** An ACL can deny CLUSTER SLOTS but not HELLO. A proxy that knows neither is used as one server. */
  private async checkIsStandalone(): Promise<void> {
    const hello = await this.write(PRIMARY, 'hello', NO_ARGS).catch((error) => {
      if (isOutage(error)) throw error
    })
    const mode = Array.isArray(hello) ? hello[hello.indexOf('mode') + 1] : undefined
    if (mode === 'cluster') {
      throw new SetupError(
        'The server is a Cluster, and refused CLUSTER SLOTS. Add +cluster|slots to the ACL.',
      )
    }
    if (mode === 'sentinel') {
      throw new SetupError('The URL names a Sentinel. Pass redisStore a client that is set up for Sentinel.')
    }
  }

  private adopt(ranges: SlotRanges, teller: string): void {
    this.slots = new SlotMap(ranges, teller === PRIMARY ? this.endpoint : addressOf(teller, this.endpoint))
    for (const [node, connection] of this.connections) {
      if (this.slots.nodes.has(node) || !(connection.isIdle || connection.isClosed)) continue
      connection.close()
      this.connections.delete(node)
    }
  }

  /** Each node in turn, and the URL's own, whose name may outlive all the addresses that we know. */
  private nextNode(except?: string): string {
    const nodes = [PRIMARY, ...(this.slots?.nodes ?? [])].filter((node) => node !== except)
    return nodes[this.turn++ % nodes.length] ?? PRIMARY
  }

  /** Uses a connection of its own, so that a silent node holds up neither calls nor the next refresh. */
  private refreshSlots(node: string): void {
    const now = systemClock.now()
    if (this.isClosed || now - this.refreshedAt < REFRESH_GAP_MS) return
    this.refreshedAt = now
    const connection = new Connection(this.dial(node))
    const limit = setTimer(systemClock, () => connection.close(), REFRESH_LIMIT_MS)
    this.refreshers.add(connection)
    void connection.client
      .call('cluster', 'slots')
      .then((ranges) => (ranges as SlotRanges).length > 0 && this.adopt(ranges as SlotRanges, node))
      .catch(ignore)
      .finally(() => {
        limit.cancel()
        connection.close()
        this.refreshers.delete(connection)
      })
  }
}
