import { setTimeout as sleep } from 'node:timers/promises'
import { memoryStore } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { afterAll, beforeAll, describe } from 'vitest'
import { connect } from '../support/clients.js'
import { availableFlavors, startServer } from '../support/servers.js'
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

const flavors = await availableFlavors()
const setups = (
  [
    { kind: 'single', flavor: 'redis8', client: 'node-redis' },
    { kind: 'single', flavor: 'redis7', client: 'ioredis5' },
    { kind: 'single', flavor: 'valkey8', client: 'iovalkey' },
    { kind: 'sentinel', flavor: 'redis8', client: 'ioredis' },
    { kind: 'cluster', flavor: 'redis8', client: 'url' },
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
  allContracts(backend, setup.flavor === 'redis8')
})
