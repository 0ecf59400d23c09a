// Drivers for a user's node-redis 5 or 6 client.

import type { EventEmitter } from 'node:events'
import { ignore } from '../../ignore.js'
import { isOutage, SetupError } from '../faults.js'
import { ClientDriver } from './client-driver.js'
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

type ChannelListener = (message: string, channel: string) => void

interface Common extends EventEmitter {
  readonly isOpen: boolean
  readonly _keyPrefix?: unknown
  subscribe(channel: string, listener: ChannelListener): Promise<unknown>
  unsubscribe(channel: string, listener: ChannelListener): Promise<unknown>
}

export interface NodeRedis extends Common {
  readonly isReady: boolean
  readonly options?: { readonly socket?: object }
  sendCommand(args: string[], options: object): Promise<unknown>
  duplicate(overrides: object): NodeRedis
  connect(): Promise<unknown>
  unref(): void
  destroy(): void
}

interface ClusterNode {
  readonly address: string
  readonly client?: NodeRedis
}

export interface NodeRedisCluster extends Common {
  readonly slots: readonly ({ readonly master: ClusterNode } | undefined)[]
  readonly masters: readonly ClusterNode[]
  readonly _slots?: { rediscover?(startWith: NodeRedis): Promise<unknown> }
  sendCommand(routeKey: string, isReadonly: false, args: string[], options: object): Promise<unknown>
}

export interface NodeRedisSentinel extends Common {
  sendCommand(isReadonly: false, args: string[], options: object): Promise<unknown>
}

const RESP3_MAP = '%'.charCodeAt(0)
const RESP3_DOUBLE = ','.charCodeAt(0)

/** Overrides the user's command options, so that replies look as they do under RESP2. */
const PLAIN = {
  typeMapping: { [RESP3_MAP]: Array, [RESP3_DOUBLE]: String },
  timeout: undefined,
  abortSignal: undefined,
  asap: false,
}

abstract class NodeRedisClientDriver<Client extends Common> extends ClientDriver {
  constructor(
    protected readonly client: Client,
    observer: ConnectionObserver,
  ) {
    super(client, client._keyPrefix, observer)
  }

  protected get isOpen(): boolean {
    return this.client.isOpen
  }
}

function feedBeside(original: NodeRedis, onMessage: MessageListener): Feed {
  const client = original.duplicate({
    socket: { ...original.options?.socket, reconnectStrategy: false, socketTimeout: undefined },
    disableOfflineQueue: false,
    clientSideCache: undefined,
    pingInterval: undefined,
  })
  const listener: ChannelListener = (message, channel) => onMessage(channel, message)
  client.on('error', ignore).unref()
  const connected = client.connect()
  connected.catch(ignore)
  return {
    get isClosed() {
      return !client.isOpen
    },
    subscribe: (channel) => connected.then(() => client.subscribe(channel, listener)),
    unsubscribe: (channel) => connected.then(() => client.unsubscribe(channel, listener)),
    ping: () => connected.then(() => client.sendCommand(['ping'], PLAIN)),
    close: () => void (client.isOpen && client.destroy()),
  }
}

export class NodeRedisDriver extends NodeRedisClientDriver<NodeRedis> implements Driver {
  readonly topology = 'single'

  constructor(client: NodeRedis, observer: ConnectionObserver) {
    super(client, observer)
    if (client.isReady) return
    this.advanceOnFirst('connect')
    this.advanceOnFirst('ready')
  }

  protected get isReady(): boolean {
    return this.client.isReady
  }

  shardOf(): string {
    return PRIMARY
  }

  send(_shard: string, _routeKey: string, name: string, args: string[]): Promise<unknown> {
    return this.client.sendCommand([name, ...args], PLAIN)
  }

  repair(): void {}

  openFeed(onMessage: MessageListener): Feed {
    return feedBeside(this.client, onMessage)
  }
}

export class NodeRedisClusterDriver extends NodeRedisClientDriver<NodeRedisCluster> implements Driver {
  readonly topology = 'cluster'

  constructor(client: NodeRedisCluster, observer: ConnectionObserver) {
    super(client, observer)
    this.listen('node-error', (error, node) => observer.failed(error, node && `${node.host}:${node.port}`))
    this.listen('node-ready', () => observer.reconnected())
    if (!this.isReady) this.advanceOnFirst('connect')
  }

  protected get isReady(): boolean {
    return this.client.masters.length > 0
  }

  shardOf(routeKey: string): string {
    return this.client.slots[slotOf(routeKey)]?.master.address ?? PRIMARY
  }

  send(_shard: string, routeKey: string, name: string, args: string[]): Promise<unknown> {
    const words = KEYLESS_COMMANDS.has(name) ? ['eval', ...asScript(routeKey, name, args)] : [name, ...args]
    return this.client.sendCommand(routeKey, false, words, PLAIN)
  }

  /** The client looks for a new primary when it is redirected, which a dead one never does. */
  repair(shard: string): void {
    const witness = this.anyNode(shard)
    if (witness !== undefined) this.client._slots?.rediscover?.(witness).catch(ignore)
  }

  openFeed(onMessage: MessageListener): Feed {
    const node = this.anyNode()
    if (node === undefined) throw new SetupError('The client is connected to no node yet.')
    return feedBeside(node, onMessage)
  }

  private anyNode(except?: string): NodeRedis | undefined {
    return pickAny(this.client.masters.filter(({ address, client }) => address !== except && client?.isReady))
      ?.client
  }
}

export class NodeRedisSentinelDriver extends NodeRedisClientDriver<NodeRedisSentinel> implements Driver {
  readonly topology = 'single'

  constructor(client: NodeRedisSentinel, observer: ConnectionObserver) {
    super(client, observer)
    this.listen('topology-change', () => observer.reconnected())
  }

  /** This client waits for its primary by itself. */
  protected get isReady(): boolean {
    return true
  }

  shardOf(): string {
    return PRIMARY
  }

  send(_shard: string, _routeKey: string, name: string, args: string[]): Promise<unknown> {
    return this.client.sendCommand(false, [name, ...args], PLAIN)
  }

  repair(): void {}

  /** This client keeps a dedicated connection for pub/sub itself, and moves it at a failover. */
  openFeed(onMessage: MessageListener): Feed {
    const { client } = this
    if (!client.isOpen) throw new SetupError('The client is not open yet.')
    const channels = new Set<string>()
    const listener: ChannelListener = (message, channel) => onMessage(channel, message)
    return {
      get isClosed() {
        return !client.isOpen
      },
      subscribe(channel) {
        channels.add(channel)
        return client.subscribe(channel, listener).catch((error) => {
          if (!isOutage(error)) channels.delete(channel)
          throw error
        })
      },
      unsubscribe(channel) {
        channels.delete(channel)
        return client.unsubscribe(channel, listener)
      },
      // The client can lose its subscriptions in a failover. If it has not, this sends nothing.
      ping: () => Promise.all([...channels].map((channel) => client.subscribe(channel, listener))),
      close() {
        for (const channel of channels) client.unsubscribe(channel, listener).catch(ignore)
      },
    }
  }
}
