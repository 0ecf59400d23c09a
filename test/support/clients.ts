import { type RedisStoreOptions, redisStore } from 'stalebound/redis'
import { HOST, type ServerKind } from './servers.js'

export const clientNames = ['url', 'ioredis', 'ioredis5', 'iovalkey', 'node-redis', 'node-redis5'] as const
export type ClientName = (typeof clientNames)[number]

/** Each topology with each client that can reach it. A URL cannot name a Sentinel. */
export const combinations = (['single', 'cluster', 'sentinel'] as const)
  .flatMap((kind) => clientNames.map((client) => ({ kind, client })))
  .filter(({ kind, client }) => kind !== 'sentinel' || client !== 'url')

/** A test server, or a relay to a single one. */
interface Target {
  kind?: ServerKind
  port: number
  name?: string
  ca?: string | undefined
}

// Loaded on demand, since each takes a while.
const libraries: Record<Exclude<ClientName, 'url'>, () => Promise<any>> = {
  ioredis: () => import('ioredis'),
  ioredis5: () => import('ioredis5'),
  iovalkey: () => import('iovalkey'),
  'node-redis': () => import('redis'),
  'node-redis5': () => import('redis5'),
}

/** A client with its library's defaults and `options`, not waited for. A node-redis one is not yet opened. */
export async function createClient(target: Target, clientName: keyof typeof libraries, options: object = {}) {
  const { kind = 'single', port, name } = target
  const library = await libraries[clientName]()
  const address = { host: HOST, port }
  if (clientName.startsWith('node-redis')) {
    const client = {
      single: () => library.createClient({ socket: address, ...options }),
      cluster: () => library.createCluster({ rootNodes: [{ socket: address }], ...options }),
      sentinel: () => library.createSentinel({ name, sentinelRootNodes: [address], ...options }),
    }[kind]()
    return { client, destroy: async () => void (client.isOpen && (await client.destroy())) }
  }
  const client = {
    single: () => new library.Redis({ ...address, ...options }),
    cluster: () => new library.Cluster([address], options),
    sentinel: () => new library.Redis({ name, sentinels: [address], ...options }),
  }[kind]()
  return { client, destroy: async () => void client.disconnect() }
}

/** A store on a connected client, as a user would make it. `close` closes both. */
export async function connect(
  target: Target,
  clientName: ClientName = 'url',
  options: RedisStoreOptions = {},
) {
  if (clientName === 'url') {
    if (target.kind === 'sentinel') throw new Error('A URL cannot name a Sentinel.')
    const url = `${target.ca ? 'rediss' : 'redis'}://${HOST}:${target.port}`
    const store = redisStore(url, target.ca ? { tls: { ca: target.ca }, ...options } : options)
    return { store, client: undefined as any, close: () => store.close() }
  }
  const { client, destroy } = await createClient(target, clientName)
  client.on('error', () => {})
  await (clientName.startsWith('node-redis') ? client.connect() : client.ping())
  const store = redisStore(client, options)
  return { store, client, close: () => store.close().then(destroy) }
}
