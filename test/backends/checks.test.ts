import { memoryStore } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { backendChecks } from 'stalebound/testing'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { cacheContract } from '../cache/contract.js'
import { startLua54Endpoint, startShardedEndpoint } from '../support/endpoints.js'
import { availableFlavors, startCluster, startRedis } from '../support/servers.js'

const programs: { stop(): Promise<unknown> }[] = []
const stores: { close(): Promise<unknown> }[] = []
afterAll(async () => {
  await Promise.all(stores.map((store) => store.close()))
  for (const program of programs.reverse()) await program.stop()
})

async function started(start: Promise<any>) {
  const program = await start
  programs.push(program)
  return program
}

async function storeOn(start: Promise<any>, options = {}) {
  const store = redisStore((await started(start)).url, { timeout: '20s', ...options })
  stores.push(store)
  return store
}

const newPort = async () => (await started(startRedis())).port
const SHARDED = { sharded: true, keyPrefix: 'app:' }
const STAND_INS = {
  'many shards behind one endpoint': async () =>
    storeOn(startShardedEndpoint([await newPort(), await newPort()]), SHARDED),
  ...((await availableFlavors(['lua54'])).length > 0 && {
    'Lua 5.4': async () => storeOn(startLua54Endpoint(await newPort()), SHARDED),
  }),
}
const STORES = {
  memory: memoryStore,
  Redis: () => storeOn(startRedis()),
  Cluster: () => storeOn(startCluster()),
  ...STAND_INS,
}

describe.each(Object.keys(STORES))('%s', (kind) => {
  let store
  beforeAll(async () => {
    store = await STORES[kind]()
  })
  for (const { name, run } of backendChecks) test(name, () => run(store))
  if (kind in STAND_INS) describe('under a cache', () => cacheContract(() => store))
})

describe('the checks fail for a backend that', () => {
  const faults = {
    'ignores invalidate': [() => ({ invalidate() {} }), /^invalidate drops/],
    'ignores clear': [() => ({ clear() {} }), /^clear voids/],
    'has no fences': [() => ({ fence: () => ({ raised: undefined, lift() {} }) }), /last fence is lifted/],
    'stores any commit': [
      (shelf) => ({ commit: (_, offer) => shelf.set('key', offer) }),
      /^invalidate voids/,
    ],
    'makes nobody wait': [
      (shelf) => ({ claim: (key, value) => shelf.claim(key, value, Infinity) }),
      /keeps others waiting/,
    ],
    'makes values younger': [
      (shelf) => ({ peek: async (key) => ({ ...(await shelf.peek(key)), since: Date.now() + 50 }) }),
      /no younger/,
    ],
    'forgets when keys changed': [
      (shelf) => ({
        commit: async (lease, offer) => ({ ...(await shelf.commit(lease, offer)), changedAt: 0 }),
      }),
      /^invalidate drops/,
    ],
    'tells nobody': [() => ({}), /^invalidateTag reaches/, { notify() {} }],
  }
  let store
  beforeAll(async () => {
    store = await STORES.Redis()
  })

  test.each(Object.keys(faults))('%s', async (fault) => {
    const [overridesOf, rule, hostOverrides] = faults[fault]
    const broken = {
      openBackend(host) {
        const backend = store.openBackend({ ...host, ...hostOverrides })
        const openShelf = (facts) => {
          const shelf = backend.openShelf(facts)
          return Object.assign(Object.create(shelf), overridesOf(shelf))
        }
        return { ...backend, openShelf }
      },
    }
    const { run } = backendChecks.find(({ name }) => rule.test(name))!
    await expect(run(broken)).rejects.toMatchObject({ code: 'ERR_ASSERTION' })
  })
})
