import { setTimeout as sleep } from 'node:timers/promises'
import { memoryStore } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { afterAll, beforeAll, describe } from 'vitest'
import { combinations, connect } from '../support/clients.js'
import { startLua54Endpoint, startShardedEndpoint } from '../support/endpoints.js'
import { availableFlavors, startRedis, startServer } from '../support/servers.js'
import type { Backend } from './contracts/backend.js'
import { keyspaceContract } from './contracts/keyspace.js'
import { lockContract } from './contracts/locks.js'
import { rateLimitContract } from './contracts/rate-limits.js'
import { sessionContract } from './contracts/sessions.js'

function allContracts(backend: Backend, hasFieldExpiry: boolean) {
  keyspaceContract(backend, { hasFieldExpiry })
  rateLimitContract(backend)
  lockContract(backend)
  sessionContract(backend)
}

describe('in process', () => {
  const clock = new ManualClock()
  allContracts({ options: { store: memoryStore(), clock }, pass: (ms) => clock.advance(`${ms}ms`) }, true)
})

const flavors = await availableFlavors(['redis8', 'redis7', 'valkey8', 'valkey9', 'lua54'])
const setups = (
  [
    { kind: 'single', flavor: 'redis8', client: 'node-redis' },
    { kind: 'single', flavor: 'redis7', client: 'ioredis5' },
    { kind: 'single', flavor: 'valkey8', client: 'iovalkey' },
    { kind: 'sentinel', flavor: 'redis8', client: 'ioredis' },
    { kind: 'cluster', flavor: 'redis8', client: 'url' },
    { kind: 'single', flavor: 'valkey9', client: 'node-redis5' },
    // Past the handshake all clients share one path, so the rest are run only on request.
    ...(process.env.EVERY_CLIENT ? combinations.map((each) => ({ ...each, flavor: 'redis8' as const })) : []),
  ] as const
).filter(({ flavor }) => flavors.includes(flavor))

// All start at once, so that the Cluster forms while the others are tested.
let servers: ReturnType<typeof startServer>[]
beforeAll(() => {
  servers = setups.map(({ kind, flavor }) => startServer(kind, { flavor }))
})
afterAll(() => Promise.all(servers.map(async (server) => (await server).stop())))

describe.each(setups)('on $flavor, $kind, through $client', (setup) => {
  const backend = { pass: (ms) => sleep(ms + 3) } as Backend
  beforeAll(async () => {
    const { store, close } = await connect(await servers[setups.indexOf(setup)]!, setup.client, {
      timeout: '20s',
    })
    backend.options = { store }
    return close
  })
  allContracts(backend, setup.flavor === 'redis8' || setup.flavor === 'valkey9')
})

const endpoints = {
  'many shards behind one endpoint': (ports) => startShardedEndpoint(ports),
  ...(flavors.includes('lua54') && { 'Lua 5.4': ([port]) => startLua54Endpoint(port) }),
}

describe.each(Object.keys(endpoints))('on %s, sharded and with a keyPrefix', (name) => {
  const backend = { pass: (ms) => sleep(ms + 3) } as Backend
  beforeAll(async () => {
    const shards = await Promise.all([startRedis(), startRedis()])
    const endpoint = await endpoints[name](shards.map(({ port }) => port))
    const { store, close } = await connect(endpoint, 'url', {
      timeout: '20s',
      sharded: true,
      keyPrefix: 'a*:',
    })
    backend.options = { store }
    return () => close().then(() => Promise.all([endpoint, ...shards].map((each) => each.stop())))
  })
  allContracts(backend, true)
})
