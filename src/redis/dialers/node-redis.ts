// How to dial, as told by a client from node-redis 5 or 6. Its Cluster and Sentinel clients have no public
// way to read their settings, so the members with an underscore are used for that, and for nothing else.

import type { Connection } from '../connection.js'
import { type Address, type Credentials, type Dialer, logIn, type Target } from '../dial.js'
import { SetupError } from '../faults.js'
import { nameOf } from '../slot-map.js'
import { followSelect, type SelectingClient } from './selected-db.js'
import { following } from './sentinel.js'
import { parseUrl } from './url.js'

type CredentialsProvider =
  | { readonly type: 'async-credentials-provider'; credentials(): Promise<Credentials> }
  | {
      readonly type: 'streaming-credentials-provider'
      subscribe(listener: {
        onNext(credentials: Credentials): void
        onError(error: Error): void
      }): Promise<[Credentials, { dispose(): void }]>
    }

interface Options extends Credentials {
  readonly url?: string
  readonly socket?: Partial<Address> & { readonly tls?: boolean; readonly path?: string | undefined }
  readonly database?: number
  readonly credentialsProvider?: CredentialsProvider
}

interface Client {
  readonly _keyPrefix?: unknown
  readonly options?: Options
}

interface ClusterClient extends Client {
  readonly _options: {
    readonly rootNodes: readonly Options[]
    readonly defaults?: Options
    readonly nodeAddressMap?: Record<string, Address> | ((name: string) => Address | undefined)
  }
}

interface SentinelClient extends Client {
  readonly isOpen: boolean
  getMasterNode(): Address | undefined
  _execute<T>(isReadonly: false, use: (primary: Client) => Promise<T>): Promise<T>
}

async function credentialsFrom(provider: CredentialsProvider, connection: Connection): Promise<Credentials> {
  if (provider.type === 'async-credentials-provider') return provider.credentials()
  const [first, subscription] = await provider.subscribe({
    // A subscribed connection may not log in again. Its successor starts with the new credentials.
    onNext: (next) => void logIn(connection, next).catch((error) => connection.close(error)),
    onError: () => connection.close(),
  })
  connection.onClose(() => subscription.dispose())
  return first
}

function targetOf({ socket, username, password, database, credentialsProvider }: Options = {}): Target {
  const { host = 'localhost', port = 6379, tls, ...rest } = socket ?? {}
  return {
    host,
    port,
    // Certificates and keys are among these too.
    net: { ...rest, signal: undefined, timeout: undefined, onread: undefined },
    tls: tls ? {} : undefined,
    username,
    password,
    db: database,
    credentials: credentialsProvider && ((connection) => credentialsFrom(credentialsProvider, connection)),
  }
}

const at = (options: Options | undefined, { host, port }: Address) =>
  targetOf({ ...options, socket: { ...options?.socket, path: undefined, host, port } })

export function nodeRedisDialer(client: Client & SelectingClient): Dialer {
  const prepare = followSelect(client)
  return {
    keyPrefix: client._keyPrefix,
    seeds: () => [{ ...targetOf(client.options), prepare }],
    node: (address) => at(client.options, address),
  }
}

function withDefaults(defaults: Options | undefined, root: Options | undefined): Options {
  const options = { ...defaults, ...root, socket: { ...defaults?.socket, ...root?.socket } }
  if (options.url === undefined) return options
  const { host, port, tls, username, password } = parseUrl(options.url.replace(/\?.*/, ''), undefined)
  const socket = { ...options.socket, host, port, ...(tls && { tls: true }) }
  return { ...options, socket, ...(password && { username, password }) }
}

export function nodeRedisClusterDialer(client: ClusterClient): Dialer {
  const { rootNodes, defaults, nodeAddressMap: map } = client._options
  const translate = (name: string) => (typeof map === 'function' ? map(name) : map?.[name])
  return {
    keyPrefix: client._keyPrefix,
    seeds: () => rootNodes.map((root) => targetOf(withDefaults(defaults, root))),
    node: (address) => at(withDefaults(defaults ?? rootNodes[0], {}), translate(nameOf(address)) ?? address),
  }
}

/** This client hides its Sentinels' settings, so it is the one that says where the primary is. */
export function nodeRedisSentinelDialer(client: SentinelClient): Dialer {
  let options: Options | undefined
  const seeds = following(async () => {
    if (!client.isOpen) {
      throw new SetupError(
        'The Sentinel client that was given to redisStore is not open. Call its connect().',
      )
    }
    // This sends nothing. It waits until the client has found the primary.
    if (options === undefined || client.getMasterNode() === undefined) {
      options = await client._execute(false, async (primary) => primary.options)
    }
    return at(options, client.getMasterNode() ?? targetOf(options))
  })
  return { keyPrefix: client._keyPrefix, seeds, node: (address) => at(options, address) }
}
