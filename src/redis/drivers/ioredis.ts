// Drivers for a user's ioredis 5, ioredis 6 or iovalkey client.

import type { Cluster, Command, Redis } from 'ioredis'
import { ignore } from '../../ignore.js'
import { SetupError } from '../faults.js'
import { ClientDriver } from './client-driver.js'
import { Connection, feedOn, followHandshake, SINGLE_USE } from './connection.js'
import {
  asScript,
  type ConnectionObserver,
  type Driver,
  type Feed,
  KEYLESS_COMMANDS,
  type MessageListener,
  PRIMARY,
  pickAny,
  slotOf,
} from './driver.js'

/** Under `stringNumbers`, only a reply read as bytes still tells an integer from a string of digits. */
function restoreIntegers(reply: unknown): unknown {
  if (typeof reply === 'string') return Number(reply)
  if (Buffer.isBuffer(reply)) return reply.toString()
  if (reply === null) return null
  if (Array.isArray(reply)) return reply.map(restoreIntegers)
  return Object.entries(reply as object).flatMap(([field, value]) => [field, restoreIntegers(value)])
}

abstract class IoredisClientDriver<Client extends Redis | Cluster> extends ClientDriver {
  /** The client without its auto-pipelining, which misroutes `call` on a Cluster and crashes on `callBuffer`. */
  private readonly direct: Client

  constructor(
    protected readonly client: Client,
    observer: ConnectionObserver,
  ) {
    super(client, client.options.keyPrefix, observer)
    this.direct = Object.assign(Object.create(client), {
      options: { ...client.options, enableAutoPipelining: false },
      sendCommand: (command: Command) => client.sendCommand(command),
    })
  }

  protected get isOpen(): boolean {
    return this.client.status !== 'end'
  }

  protected get isReady(): boolean {
    return this.client.status === 'ready'
  }

  override prepare(): Promise<void> {
    if (this.client.status === 'wait') this.client.connect().catch(ignore)
    return super.prepare()
  }

  protected call(name: string, args: string[], hasStringNumbers: boolean | undefined): Promise<unknown> {
    const { direct } = this
    return hasStringNumbers ? direct.callBuffer(name, args).then(restoreIntegers) : direct.call(name, args)
  }
}

/** One server, or the primary that Sentinel names. */
export class IoredisDriver extends IoredisClientDriver<Redis> implements Driver {
  readonly topology = 'single'
  /** Stands in for a client that was told to connect to a replica. */
  private toPrimary: Connection | undefined = undefined

  constructor(client: Redis, observer: ConnectionObserver) {
    super(client, observer)
    followHandshake(client, () => observer.advanced())
  }

  protected override get isReady(): boolean {
    return super.isReady || this.client.options.role === 'slave'
  }

  shardOf(): string {
    return PRIMARY
  }

  send(_shard: string, _routeKey: string, name: string, args: string[]): Promise<unknown> {
    const { role, stringNumbers } = this.client.options
    if (role !== 'slave') return this.call(name, args, stringNumbers)
    if (this.toPrimary === undefined || this.toPrimary.isClosed) {
      this.toPrimary = new Connection(this.duplicate(), (error) => this.observer.failed(error))
    }
    return this.toPrimary.client.call(name, args)
  }

  repair(): void {
    this.toPrimary?.abandon()
  }

  openFeed(onMessage: MessageListener): Feed {
    return feedOn(this.duplicate(), onMessage)
  }

  override close(): void {
    super.close()
    this.toPrimary?.close()
  }

  private duplicate(): Redis {
    return this.client.duplicate({ ...SINGLE_USE, role: 'master' }) as Redis
  }
}

export class IoredisClusterDriver extends IoredisClientDriver<Cluster> implements Driver {
  readonly topology = 'cluster'
  private readonly guarded = new WeakSet<Redis>()

  constructor(client: Cluster, observer: ConnectionObserver) {
    super(client, observer)
    this.listen('node error', (error, node) =>
      observer.failed(error, client.status === 'ready' ? node : undefined),
    )
    this.listen('+node', (node) => this.guardAsking(node))
    for (const node of client.nodes()) this.guardAsking(node)
    if (this.isReady) return
    this.advanceOnFirst('connect')
    this.advanceOnFirst('ready')
  }

  override close(): void {
    super.close()
    for (const node of this.client.nodes())
      if (this.guarded.delete(node)) Reflect.deleteProperty(node, 'asking')
  }

  /** While a slot moves, the client sends ASKING and ignores its promise, so a broken link would end the process. */
  private guardAsking(node: Redis): void {
    if (Object.hasOwn(node, 'asking')) return
    const ask = node.asking.bind(node)
    this.guarded.add(node)
    node.asking = (...args) => {
      const reply = ask(...args)
      reply.catch(ignore)
      return reply
    }
  }

  shardOf(routeKey: string): string {
    return this.client.slots[slotOf(routeKey)]?.[0] ?? PRIMARY
  }

  send(_shard: string, routeKey: string, name: string, args: string[]): Promise<unknown> {
    const { scaleReads, redisOptions } = this.client.options
    const mayStray = scaleReads === 'master' ? KEYLESS_COMMANDS.has(name) : !name.startsWith('eval')
    return mayStray
      ? this.call('eval', asScript(routeKey, name, args), redisOptions?.stringNumbers)
      : this.call(name, args, redisOptions?.stringNumbers)
  }

  /** The client would not notice by itself that a silent primary has been replaced. */
  repair(): void {
    if (this.isReady) this.client.refreshSlotsCache(ignore)
  }

  openFeed(onMessage: MessageListener): Feed {
    const node = pickAny(this.client.nodes('master'))
    if (node === undefined) throw new SetupError('The client knows no node yet.')
    return feedOn(node.duplicate(SINGLE_USE) as Redis, onMessage)
  }
}
