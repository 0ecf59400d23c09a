// Real servers on loopback, for tests, benchmarks and the chaos run.
import { execFile } from 'node:child_process'
import { mkdtemp, readFile, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import type { Redis } from 'ioredis'
import { allFlavors, type Flavor, serverCommand } from '../../scripts/install-servers.js'
import { HOST, nextPort, ServerNode, until } from './server-node.js'

export { type Flavor, HOST, ServerNode, until }

const SENTINEL_NAME = 'main'
const SLOT_RANGES = [
  [0, 5460],
  [5461, 10_922],
  [10_923, 16_383],
] as const
const DATA_ARGS = ['--save', '', '--repl-diskless-sync-delay', '0']

export type SingleServer = Awaited<ReturnType<typeof startRedis>>
export type ClusterServer = Awaited<ReturnType<typeof startCluster>>
export type SentinelServer = Awaited<ReturnType<typeof startSentinel>>
export type TestServer = SingleServer | ClusterServer | SentinelServer
export type ServerKind = TestServer['kind']

interface ServerOptions {
  flavor?: Flavor
  /** More arguments for each node that holds data. */
  args?: string[]
  /** More of their environment. */
  env?: Record<string, string> | undefined
}

/** The flavors that this machine can run. A missing one is skipped with a message, but is an error in CI. */
export async function availableFlavors(wanted = allFlavors): Promise<Flavor[]> {
  const check = (flavor: Flavor) =>
    serverCommand(flavor).then(
      () => [flavor],
      (error) => {
        if (process.env.CI && process.env.CI !== 'false') throw error
        console.warn(`Skipping ${flavor}: ${error.message}`)
        return []
      },
    )
  return (await Promise.all(wanted.map(check))).flat()
}

export async function primariesOf(nodes: ServerNode[]): Promise<ServerNode[]> {
  const isPrimary = await Promise.all(nodes.map((node) => node.isPrimary()))
  return nodes.filter((_, i) => isPrimary[i])
}

function manage(flavor: Flavor, nodes: ServerNode[], helpers: { stop(): Promise<void> }[] = []) {
  const primaries = async (): Promise<Redis[]> => (await primariesOf(nodes)).map((node) => node.admin)
  return {
    flavor,
    /** The nodes that hold data, those that started as primaries first. */
    nodes,
    /** Connections to the nodes that are primaries now, leaving out paused and dead ones. */
    primaries,
    keys: async () => (await Promise.all((await primaries()).map((admin) => admin.keys('*')))).flat().sort(),
    flush: async () => void (await Promise.all((await primaries()).map((admin) => admin.flushall()))),
    stop: async () => void (await Promise.all([...helpers, ...nodes].map((node) => node.stop()))),
  }
}

/** Runs `build` with a way to start nodes, and stops them all if it fails. */
async function assemble<T>(build: (start: typeof ServerNode.start) => Promise<T>): Promise<T> {
  const starts: Promise<ServerNode>[] = []
  try {
    return await build((options) => starts[starts.push(ServerNode.start(options)) - 1]!)
  } catch (error) {
    await Promise.allSettled(starts.map(async (start) => (await start).stop()))
    throw error
  }
}

async function createCertificate() {
  const folder = await mkdtemp(join(tmpdir(), 'stalebound-tls-'))
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')]
  const request = `req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:${HOST}`
  await promisify(execFile)('openssl', [...request.split(' '), '-keyout', key, '-out', cert])
  const files = ['--tls-cert-file', cert, '--tls-key-file', key, '--tls-ca-cert-file', cert]
  return {
    args: (port: number) => ['--port', '0', '--tls-port', String(port), '--tls-auth-clients', 'no', ...files],
    ca: await readFile(cert, 'utf8'),
    stop: () => rm(folder, { recursive: true, force: true }),
  }
}

function passwordIn(args: string[]): string | undefined {
  return args.includes('--requirepass') ? args[args.indexOf('--requirepass') + 1] : undefined
}

/** One server. With `tls` it speaks only TLS, and `ca` is the certificate to trust. */
export async function startRedis({
  flavor = 'redis8',
  args = [],
  env,
  tls,
}: ServerOptions & { tls?: boolean } = {}) {
  const certificate = tls ? await createCertificate() : undefined
  const node = await ServerNode.start({
    flavor,
    env,
    args: (port) => [...DATA_ARGS, ...(certificate?.args(port) ?? []), ...args],
    admin: { password: passwordIn(args), tls: certificate && { ca: certificate.ca } },
  })
  return {
    kind: 'single' as const,
    url: `${tls ? 'rediss' : 'redis'}://${HOST}:${node.port}`,
    port: node.port,
    ca: certificate?.ca,
    ...manage(flavor, [node], certificate ? [certificate] : []),
  }
}

const hasSynced = async ({ admin }: ServerNode) =>
  (await admin.info('replication')).includes('link_status:up')
const idOf = async ({ admin }: ServerNode) => (await admin.call('cluster', 'myid')) as string

/** The ports that serve a slot in one node's view, the primary's first. */
async function portsFor(viewer: ServerNode, slot: number): Promise<number[]> {
  const ranges = (await viewer.admin.call('cluster', 'slots')) as [number, number, ...[string, number][]][]
  const [, , ...holders] = ranges.find(([first, last]) => first <= slot && slot <= last) ?? [0, 0]
  return holders.map(([, port]) => port)
}

interface ClusterOptions extends ServerOptions {
  replicas?: number | boolean
  /** It then speaks only TLS, and `ca` is the certificate to trust. */
  tls?: boolean
  hasOneShard?: boolean
}

/** Three shards, each with `replicas` replicas. The server itself waits two seconds before it serves. */
export async function startCluster(options: ClusterOptions = {}) {
  const { flavor = 'redis8', args = [], env, replicas = 0 } = options
  const certificate = options.tls ? await createCertificate() : undefined
  const ranges = options.hasOneShard ? [[0, 16_383] as const] : SLOT_RANGES
  const shards = ranges.length
  const clusterArgs = (port: number) => [
    ...DATA_ARGS,
    ...(certificate ? [...certificate.args(port), '--tls-cluster', 'yes', '--tls-replication', 'yes'] : []),
    ...`--cluster-enabled yes --cluster-port ${nextPort()} --cluster-require-full-coverage no`.split(' '),
    // A replica is listed in CLUSTER SLOTS only once it has received something.
    ...'--repl-ping-replica-period 1 --cluster-allow-replica-migration no'.split(' '),
    ...(flavor === 'redis7' ? [] : ['--cluster-ping-interval', '200']),
    ...args,
  ]
  return assemble(async (start) => {
    const startNode = () =>
      start({
        flavor,
        env,
        args: clusterArgs,
        admin: { password: passwordIn(args), tls: certificate && { ca: certificate.ca } },
      })
    const nodes = await Promise.all(Array.from({ length: shards * (1 + Number(replicas)) }, startNode))
    for (const [i, { admin }] of nodes.entries()) {
      await admin.call('cluster', 'set-config-epoch', i + 1)
      if (i < shards) await admin.call('cluster', 'addslotsrange', ...ranges[i]!)
    }
    for (const [i, node] of nodes.entries()) {
      const [, busPort] = (await node.admin.config('GET', 'cluster-port')) as string[]
      for (const { admin } of nodes.slice(0, i))
        await admin.call('cluster', 'meet', HOST, node.port, busPort!)
    }
    for (const [i, replica] of nodes.slice(shards).entries()) {
      const primaryId = await idOf(nodes[i % shards]!)
      await until('a replica knows its primary', () => replica.admin.call('cluster', 'replicate', primaryId))
    }
    await until('the replicas have synced', async () =>
      (await Promise.all(nodes.slice(shards).map(hasSynced))).every(Boolean),
    )
    for (const { admin } of nodes) {
      const isUp = /cluster_state:ok\s+cluster_slots_assigned:16384/
      await until('the cluster is up', async () => isUp.test((await admin.call('cluster', 'info')) as string))
    }
    for (const node of nodes) {
      const holders = () => Promise.all(ranges.map(([slot]) => portsFor(node, slot)))
      await until('the replicas are listed', async () => (await holders()).flat().length === nodes.length)
    }
    const { port } = nodes[0]!
    return {
      kind: 'cluster' as const,
      url: `${certificate ? 'rediss' : 'redis'}://${HOST}:${port}`,
      port,
      ca: certificate?.ca,
      ...manage(flavor, nodes, certificate ? [certificate] : []),
      ...reshape(nodes),
    }
  })
}

function reshape(nodes: ServerNode[]) {
  const running = () => nodes.filter((node) => node.state === 'running')

  async function ownerOf(slot: number): Promise<ServerNode> {
    const [port] = await portsFor(running()[0]!, slot)
    return nodes.find((node) => node.port === port)!
  }

  async function allAgree(slot: number, owner: ServerNode): Promise<boolean> {
    const views = await Promise.all(running().map((node) => portsFor(node, slot)))
    return views.every(([port]) => port === owner.port)
  }

  return {
    /** The primary that holds a slot now. */
    ownerOf,

    /** Promotes a replica of the shard that holds `slot`, whether or not its primary still runs. */
    async failover(slot = 0): Promise<void> {
      const old = await ownerOf(slot)
      const follows = await Promise.all(running().map(({ admin }) => admin.info('replication')))
      const heir = running().find((_, i) => follows[i]!.includes(`master_port:${old.port}\r`))
      if (heir === undefined) throw new Error('The shard has no replica. Use startCluster({ replicas: 1 }).')
      if (old.state === 'running') await until('the replica has synced', () => hasSynced(heir))
      await heir.admin.call('cluster', 'failover', 'takeover')
      await until('every node knows the new primary', () => allAgree(slot, heir))
    },

    /** Moves a slot and its keys to another shard. `midway` runs when just one of the keys has moved. */
    async migrateSlot(slot: number, midway?: () => Promise<unknown>): Promise<void> {
      const source = await ownerOf(slot)
      const others = (await primariesOf(nodes)).filter((node) => node !== source)
      const target = others[0]!
      const targetId = await idOf(target)
      const move = async (count: number) => {
        const keys = (await source.admin.callBuffer('cluster', 'getkeysinslot', slot, count)) as Buffer[]
        if (keys.length > 0)
          await source.admin.call('migrate', HOST, target.port, '', 0, 10_000, 'keys', ...keys)
        return keys.length
      }
      await target.admin.call('cluster', 'setslot', slot, 'importing', await idOf(source))
      await source.admin.call('cluster', 'setslot', slot, 'migrating', targetId)
      await move(1)
      await midway?.()
      while ((await move(1000)) > 0);
      for (const { admin } of [...others, source])
        await admin.call('cluster', 'setslot', slot, 'node', targetId)
      await until('every node knows the new owner', () => allAgree(slot, target))
    },
  }
}

/** A primary, a replica and one sentinel. `port` is the sentinel's, and `name` is the primary's name there. */
export function startSentinel({ flavor = 'redis8', args = [], env }: ServerOptions = {}) {
  return assemble(async (start) => {
    const primary = await start({ flavor, env, args: () => [...DATA_ARGS, ...args] })
    const replicaArgs = () => [...DATA_ARGS, '--replicaof', HOST, String(primary.port), ...args]
    const nodes = [primary, await start({ flavor, env, args: replicaArgs })]
    const config = [
      `sentinel monitor ${SENTINEL_NAME} ${HOST} ${primary.port} 1`,
      // Only `failover` replaces the primary, however slow that is to answer.
      `sentinel down-after-milliseconds ${SENTINEL_NAME} 120000`,
      `sentinel failover-timeout ${SENTINEL_NAME} 5000`,
    ].join('\n')
    await until('the replica has synced', () => hasSynced(nodes[1]!))
    const sentinel = await start({ flavor, config, args: () => ['--sentinel'] })
    const ask = (...words: string[]) => sentinel.admin.call('sentinel', ...words) as Promise<string[]>
    // It should notice changes quickly, and not take a busy machine for a broken clock.
    await ask(...'debug info-period 200 ping-period 200 publish-period 200 tilt-trigger 60000'.split(' '))
    await until('the sentinel knows the replica', async () => (await ask('replicas', SENTINEL_NAME)).length)

    async function primaryNode(): Promise<ServerNode> {
      const [, port] = await ask('get-master-addr-by-name', SENTINEL_NAME)
      return nodes.find((node) => node.port === Number(port))!
    }

    return {
      kind: 'sentinel' as const,
      url: undefined,
      port: sentinel.port,
      name: SENTINEL_NAME,
      sentinels: [sentinel],
      ...manage(flavor, nodes, [sentinel]),
      /** The node that the sentinel names as primary now. */
      primaryNode,
      /** Promotes the replica. If the old primary still runs, waits until it follows the new one. */
      async failover(): Promise<void> {
        // The sentinel may already have replaced a primary that is dead.
        const old = nodes.find((node) => node.state !== 'running') ?? (await primaryNode())
        await until('the sentinel has promoted the replica', async () => {
          // A request that arrived just after a failover had ended would promote the old primary again.
          const isUnderWay = String(await ask('master', SENTINEL_NAME)).includes('failover_in_progress')
          if ((await primaryNode()) !== old) return true
          if (!isUnderWay) await ask('failover', SENTINEL_NAME)
          return false
        })
        if (old.state === 'running') await until('the old primary follows', () => hasSynced(old))
      },
    }
  })
}

/** Starts a server of the given kind. */
export function startServer(kind: ServerKind, options: ServerOptions = {}): Promise<TestServer> {
  return { single: startRedis, cluster: startCluster, sentinel: startSentinel }[kind](options)
}
