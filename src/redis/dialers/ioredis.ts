// How to dial, as told by a client from ioredis 5, ioredis 6 or iovalkey. Options are read anew for each
// connection, since changing them is how these clients are given a new password.

import type { Socket } from 'node:net'
import type { ConnectionOptions } from 'node:tls'
import { ignore } from '../../ignore.js'
import type { Address, Credentials, Dialer, Target } from '../dial.js'
import { nameOf } from '../slot-map.js'
import { following, Sentinels } from './sentinel.js'
import { parseUrl } from './url.js'

type NatMap = Record<string, Address> | ((name: string) => Address | null)

interface Options extends Partial<Address>, Credentials {
  readonly path?: string
  readonly family?: number
  readonly db?: number
  readonly tls?: ConnectionOptions
  readonly keyPrefix?: string
  readonly natMap?: NatMap
  readonly Connector?: new (options: Options) => { connect(onError: () => void): Promise<Socket> }
  readonly name?: string
  readonly sentinels?: readonly (Partial<Address> & { family?: number })[]
  readonly sentinelUsername?: string
  readonly sentinelPassword?: string
  readonly sentinelTLS?: ConnectionOptions
  readonly enableTLSForSentinelMode?: boolean
  readonly updateSentinels?: boolean
}

interface Client {
  readonly options: Options
  /** Has the database that `select()` chose. */
  readonly condition?: { readonly select: number } | null
}

interface ClusterClient {
  readonly options: Pick<Options, 'keyPrefix' | 'natMap'> & { readonly redisOptions?: Options }
  readonly startupNodes: readonly (string | number | Options)[]
  nodes(): Client[]
}

function targetOf(options: Options): Target {
  const { host, port, path, family, username, password, db, tls, Connector } = options
  return {
    host: host ?? 'localhost',
    port: Number(port ?? 6379),
    net: path ? { path } : { family },
    tls: tls ? { ...tls } : undefined,
    username,
    password,
    db,
    createSocket: Connector && (() => new Connector(options).connect(ignore)),
  }
}

function translate(address: Address, natMap: NatMap | undefined): Address {
  return (typeof natMap === 'function' ? natMap(nameOf(address)) : natMap?.[nameOf(address)]) ?? address
}

export function ioredisDialer(client: Client): Dialer {
  const { keyPrefix, natMap, sentinels, name = '', Connector, updateSentinels } = client.options
  const settings = () => ({ ...client.options, db: client.condition?.select ?? client.options.db ?? 0 })
  const node = (address: Address) => targetOf({ ...settings(), path: '', ...translate(address, natMap) })
  if (!sentinels || Connector) return { keyPrefix, seeds: () => [targetOf(settings())], node }

  const toSentinel = (address: Partial<Address>): Target => {
    const {
      family,
      sentinelUsername: username,
      sentinelPassword: password,
      sentinelTLS: tls,
    } = client.options
    return targetOf({ family, username, password, tls, ...address, port: address.port || 26_379 } as Options)
  }
  const watchers = new Sentinels(
    name,
    () => sentinels.map(toSentinel),
    (address) => (updateSentinels === false ? [] : [toSentinel(translate(address, natMap))]),
  )
  const seeds = following(async (attempt) => {
    const primary = node(await watchers.findPrimary(attempt))
    return client.options.enableTLSForSentinelMode ? primary : { ...primary, tls: undefined }
  })
  return { keyPrefix, seeds, node }
}

function parseStartupNode(node: string | number | Options): Options {
  if (typeof node === 'object') return node
  if (/^\d+$/.test(String(node))) return { port: Number(node) }
  const url = String(node).replace(/\?.*/, '')
  const { host, port, username, password, tls } = parseUrl(
    url.includes('//') ? url : `redis://${url}`,
    undefined,
  )
  return { host, port, ...(password && { username, password }), ...(tls && { tls }) }
}

export function ioredisClusterDialer(client: ClusterClient): Dialer {
  const startupNodes = client.startupNodes.map(parseStartupNode)
  const toNode = (own: Options) => targetOf({ host: '127.0.0.1', ...client.options.redisOptions, ...own })
  return {
    keyPrefix: client.options.keyPrefix,
    // The client's own nodes are for startup names that only it can resolve, such as SRV records.
    seeds: () => [...startupNodes, ...client.nodes().slice(0, 2).map(addressOfClient)].map(toNode),
    node: (address) => toNode({ ...startupNodes[0], ...translate(address, client.options.natMap) }),
  }
}

const addressOfClient = ({ options: { host, port } }: Client) => ({ host, port }) as Address
