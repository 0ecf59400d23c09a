// Faults of the servers. They come one at a time, and each resolves once the servers are whole again.
import { setTimeout as sleep } from 'node:timers/promises'
import {
  type ClusterServer,
  primariesOf,
  type SentinelServer,
  type ServerNode,
  type TestServer,
  until,
} from '../../test/support/servers.js'
import type { Dice } from '../dice.js'
import { infoField } from '../inspect.js'
import type { Round } from '../round.js'
import type { ServerClock } from './server-clock.js'

type Fault = (dice: Dice) => Promise<unknown>

const SLOTS = 16_384
const PATIENCE_MS = 120_000
const EVICTION_POLICIES = ['allkeys', 'volatile']
  .flatMap((scope) => ['lru', 'lfu', 'random'].map((order) => `${scope}-${order}`))
  .concat('volatile-ttl')

/** Waits until each shard has one primary, and each replica has all that its primary had at the call. */
async function untilReplicated(server: TestServer): Promise<void> {
  const offsetOf = async (node: ServerNode) =>
    Number(await infoField(node, 'replication', 'master_repl_offset'))
  const shards = server.kind === 'cluster' ? 3 : 1
  await until(
    'each shard has one primary',
    async () => (await primariesOf(server.nodes)).length === shards,
    PATIENCE_MS,
  )
  const primaries = await primariesOf(server.nodes)
  const offsets = new Map<number, number>()
  for (const primary of primaries) offsets.set(primary.port, await offsetOf(primary))
  for (const replica of server.nodes.filter((node) => !primaries.includes(node))) {
    const hasCaughtUp = async () => {
      const needed = offsets.get(Number(await infoField(replica, 'replication', 'master_port'))) ?? Infinity
      const isLinked = (await infoField(replica, 'replication', 'master_link_status')) === 'up'
      if (isLinked && (await offsetOf(replica)) >= needed) return true
      return sleep(40, false)
    }
    await until('a replica has caught up', hasCaughtUp, PATIENCE_MS)
  }
}

async function limitMemory(
  { admin }: ServerNode,
  policy: string,
  bytes: number,
  forMs: number,
): Promise<void> {
  await admin.config('SET', 'maxmemory-policy', policy, 'maxmemory', bytes)
  await sleep(forMs)
  await admin.config('SET', 'maxmemory', 0, 'maxmemory-policy', 'noeviction')
}

function commonFaults(round: Round): Record<string, Fault> {
  const anyPrimary = async (dice: Dice) => dice.pick(await primariesOf(round.server.nodes))
  return {
    async 'stopped server'(dice) {
      const node = await anyPrimary(dice)
      node.pause()
      await sleep(dice.between(200, 2000))
      node.resume()
    },
    'script flush': async (dice) => (await anyPrimary(dice)).admin.script('FLUSH'),
    'out of memory': (dice) =>
      round.upheaval('out of memory', async () =>
        limitMemory(await anyPrimary(dice), 'noeviction', 1, dice.between(200, 1000)),
      ),
    async eviction(dice) {
      const node = await anyPrimary(dice)
      // One large record of a flood would make all the room.
      for (const key of await node.admin.keys('sb:flood:*:marks')) await node.admin.del(key)
      const bytesOf = async (name: string) => Number(await infoField(node, 'memory', name))
      const used = (await bytesOf('used_memory')) - (await bytesOf('mem_not_counted_for_evict'))
      const limit = used - dice.between(0, 60_000)
      await round.upheaval('eviction', () =>
        limitMemory(node, dice.pick(EVICTION_POLICIES), limit, dice.between(200, 800)),
      )
    },
  }
}

function restartFault(round: Round): Fault {
  return async (dice) => {
    const node = dice.pick(await primariesOf(round.server.nodes))
    await round.upheaval('empty restart', async () => {
      await node.kill()
      await sleep(dice.between(0, 800))
      await node.restart()
    })
    await untilReplicated(round.server)
  }
}

/** The server comes back with the entries and the proof that it had, and without the invalidations since. */
function snapshotFault(round: Round): Fault {
  return async (dice) => {
    const node = dice.pick(await primariesOf(round.server.nodes))
    await round.upheaval('snapshot restart', async () => {
      await node.admin.save()
      await sleep(dice.between(600, 1500))
      await node.restart({ fromSnapshot: true })
    })
    await untilReplicated(round.server)
  }
}

function clockFaults(round: Round, clock: ServerClock): Record<string, Fault> {
  return {
    'server clock stepped back'(dice) {
      const ms = dice.pick([50, 700, 3000])
      return round.upheaval('clock back', () => clock.stepBy(-ms).then(() => sleep(ms)))
    },
    // The longest ends every lease and fence.
    'server clock stepped forward': (dice) =>
      round.upheaval('clock forward', () => clock.stepBy(dice.pick([50, 700, 12_000]))),
  }
}

/** Kills the primary after a while in which its replica got nothing. */
async function killAheadOfReplica(server: TestServer, primary: ServerNode, ms: number): Promise<void> {
  const primaries = await primariesOf(server.nodes)
  const replicas = server.nodes.filter((node) => !primaries.includes(node))
  for (const replica of replicas) replica.pause()
  await primary.admin.call('client', 'kill', 'type', 'replica')
  await sleep(ms)
  await primary.kill()
  for (const replica of replicas) replica.resume()
}

/** The replica first catches up, so that only calls made during the upheaval can be lost. */
function failoverFault(
  round: Round,
  server: ClusterServer | SentinelServer,
  primary: 'alive' | 'killed' | 'ahead',
): Fault {
  return (dice) =>
    round.upheaval('failover', async () => {
      const slot = dice.between(0, SLOTS)
      await untilReplicated(server)
      const old = await (server.kind === 'cluster' ? server.ownerOf(slot) : server.primaryNode())
      const replace = async () => {
        await server.failover(slot)
        if (primary !== 'alive') await old.restart()
        await untilReplicated(server)
      }
      if (primary === 'alive') return round.upheaval('two primaries', replace)
      await (primary === 'ahead' ? killAheadOfReplica(server, old, dice.between(300, 1200)) : old.kill())
      await replace()
    })
}

function migrationFault(round: Round, server: ClusterServer): Fault {
  return async (dice) => {
    // A node refuses keys for a while after its restart.
    for (const node of server.nodes) {
      const isUp = async () => (await node.admin.cluster('INFO')).includes('cluster_state:ok')
      await until('the cluster is up', isUp, PATIENCE_MS)
    }
    const { admin } = dice.pick(await primariesOf(server.nodes))
    const slot = Number(await admin.cluster('KEYSLOT', (await admin.randomkey()) ?? ''))
    await round.upheaval('migration', () => server.migrateSlot(slot, () => sleep(dice.between(50, 600))))
  }
}

export function serverFaults(round: Round): Record<string, Fault> {
  const { server, serverClock } = round
  return {
    ...commonFaults(round),
    // Under Sentinel, a node would come back in the role that it was first started in.
    ...(server.kind !== 'sentinel' && {
      'killed server': restartFault(round),
      'restart from a snapshot': snapshotFault(round),
    }),
    ...(serverClock && clockFaults(round, serverClock)),
    ...(server.kind !== 'single' && {
      failover: failoverFault(round, server, 'alive'),
      'killed server, then failover': failoverFault(round, server, 'killed'),
      'failover to a lagging replica': failoverFault(round, server, 'ahead'),
    }),
    ...(server.kind === 'cluster' && { 'slot migration': migrationFault(round, server) }),
  }
}
