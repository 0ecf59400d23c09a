// One call of each public method, on a store that already holds `size` keys of each kind.
import type { Store } from 'stalebound'
import { CONTENDERS, type Contender, type Key, nodeRedis } from '../cache/contenders.js'
import { VALUE_SHAPES } from '../cache/inputs.js'
import { type Calls, cacheOptionsFor, type Family, filled, filledKeys } from './family.js'

const TEXT = 'x'.repeat(40)
const HOUR = { ttl: '1h' }
const HOUR_MS = 3_600_000
const change = async () => {}

async function cacheCalls(store: Store, size: number): Promise<Calls> {
  const { createCache } = await import('stalebound')
  const cache = createCache(cacheOptionsFor(store))
  const { row } = VALUE_SHAPES
  const rows = cache.resource('row', {
    maxStaleness: '1h',
    maxEntries: size,
    load: async (key: string) => row(key),
  })
  const keyAt = await filledKeys(size, (key) => rows.get(key))
  const tenAt = (n: number) => Array.from({ length: 10 }, (_, i) => keyAt(10 * n + i))
  return {
    '`get`': (n) => rows.get(keyAt(n)),
    '`getEntry`': (n) => rows.getEntry(keyAt(n)),
    '`getMany` of 10': (n) => rows.getMany(tenAt(n)),
    '`peek`': (n) => rows.peek(keyAt(n)),
    '`refresh`': (n) => rows.refresh(keyAt(n)),
    '`explain`': async (n) => rows.explain(keyAt(n)),
    '`set`': (n) => rows.set(keyAt(n), row(n)),
    '`writeThrough`': (n) => rows.writeThrough(keyAt(n), async () => row(n)),
    '`write`': (n) => rows.write(keyAt(n), change),
    '`writeMany` of 10': (n) => rows.writeMany(tenAt(n), change),
    '`invalidate`': (n) => rows.invalidate(keyAt(n)),
    '`invalidateMany` of 10': (n) => rows.invalidateMany(tenAt(n)),
    '`invalidateTag`': (n) => cache.invalidateTag(keyAt(n)),
    '`clear`': () => rows.clear(),
  }
}

async function keyspaceCalls(store: Store, size: number): Promise<Calls> {
  const keys = (await import('stalebound')).createKeyspace({ store, prefix: 'k:' })
  const keyAt = await filledKeys(size, (key) => keys.set(key, '1', HOUR))
  const hashAt = await filledKeys(size, (key) => keys.hash(key).set('field', '1', HOUR))
  return {
    'Key `get`': (n) => keys.get(keyAt(n)),
    'Key `get` with `slide`': (n) => keys.get(keyAt(n), { slide: '1h' }),
    'Key `ttlMs`': (n) => keys.ttlMs(keyAt(n)),
    'Key `increment`': (n) => keys.increment(keyAt(n), HOUR),
    'Key `set`': (n) => keys.set(keyAt(n), TEXT, HOUR),
    'Key `set` if absent': (n) => keys.set(keyAt(n), TEXT, { ttl: '1h', if: 'absent' }),
    'Key `expire`': (n) => keys.expire(keyAt(n), '2h'),
    'Key `persist`': (n) => keys.persist(keyAt(n)),
    'Key `delete`': (n) => keys.delete(keyAt(n)),
    'Field `get`': (n) => keys.hash(hashAt(n)).get('field'),
    'Field `getAll`': (n) => keys.hash(hashAt(n)).getAll(),
    'Field `increment`': (n) => keys.hash(hashAt(n)).increment('field', HOUR),
    'Field `set`': (n) => keys.hash(hashAt(n)).set('field', TEXT, HOUR),
    'Field `expire`': (n) => keys.hash(hashAt(n)).expire('field', '2h'),
  }
}

async function sessionCalls(store: Store, size: number): Promise<Calls> {
  const sessions = (await import('stalebound')).createSessions({
    store,
    name: 'bench',
    idle: '30m',
    absolute: '12h',
  })
  const data = VALUE_SHAPES.row(1)
  const sessionAt = await filled(size, async (owner) => ({ id: await sessions.create(data, { owner }) }))
  return {
    'Session `get`': (n) => sessions.get(sessionAt(n).id),
    'Session `update`': (n) => sessions.update(sessionAt(n).id, data),
    'Session `rotate`': async (n) => {
      const session = sessionAt(n)
      session.id = (await sessions.rotate(session.id)) ?? session.id
    },
    'Session `create`, `destroy`': async (n) =>
      sessions.destroy(await sessions.create(data, { owner: `new:${n}` })),
    'Session `create`, `destroyAll`': async (n) => {
      await sessions.create(data, { owner: `new:${n}` })
      await sessions.destroyAll(`new:${n}`)
    },
  }
}

async function limitAndLockCalls(store: Store, size: number): Promise<Calls> {
  const { createLocks, createRateLimiter } = await import('stalebound')
  const limiter = createRateLimiter({ store, name: 'bench', limit: 1e9, per: '1h' })
  const keyAt = await filledKeys(size, (key) => limiter.consume(key))
  const locks = createLocks({ store, name: 'bench', ttl: '1h' })
  const lockAt = await filled(size, (n) => locks.acquire(n))
  return {
    'Limiter `consume`': (n) => limiter.consume(keyAt(n)),
    'Limiter `peek`': (n) => limiter.peek(keyAt(n)),
    'Limiter `refund`': (n) => limiter.refund(keyAt(n)),
    'Lock `extend`': (n) => lockAt(n).extend(),
    '`withLock`': (n) => locks.withLock(keyAt(n), change),
    '`tryWithLock`': (n) => locks.tryWithLock(keyAt(n), change),
  }
}

const USUAL = 20_000

export const METHODS: Family[] = [cacheCalls, keyspaceCalls, sessionCalls, limitAndLockCalls].map(
  (calls) => ({
    calls,
    sizes: [1000, USUAL, 10 * USUAL],
    sizeIn: 'keys',
  }),
)

interface Where {
  url: string | undefined
  isCluster: boolean
}

/** A hit in the fastest way that there is: the yardstick for calls that no peer has. */
export async function peerHit(where: Where): Promise<Calls> {
  const peer = where.url ? 'bare node-redis' : 'lru-cache'
  const setup = { ...where, load: async (key: Key) => VALUE_SHAPES.row(key), capacity: USUAL, ttlMs: HOUR_MS }
  const cache = (await CONTENDERS[peer]?.(setup)) as Contender
  const keyAt = await filledKeys(USUAL, cache.get)
  return { [`a hit of ${peer}`]: (n) => cache.get(keyAt(n)) }
}

/** The keyspace's calls that are one plain command, on the fastest client. */
export async function plainCalls(where: Where): Promise<Calls> {
  const client = await nodeRedis(where)
  const expiration = { type: 'PX', value: HOUR_MS } as const
  const keyAt = await filledKeys(USUAL, (key) => client.set(key, '1', { expiration }))
  const hashAt = await filledKeys(USUAL, (key) => client.hSetEx(key, { field: '1' }, { expiration }))
  return {
    'Key `get`': (n) => client.get(keyAt(n)),
    'Key `get` with `slide`': (n) => client.getEx(keyAt(n), expiration),
    'Key `ttlMs`': (n) => client.pTTL(keyAt(n)),
    'Key `set`': (n) => client.set(keyAt(n), TEXT, { expiration }),
    'Key `set` if absent': (n) => client.set(keyAt(n), TEXT, { expiration, condition: 'NX' }),
    'Key `expire`': (n) => client.pExpire(keyAt(n), 2 * HOUR_MS),
    'Key `persist`': (n) => client.persist(keyAt(n)),
    'Key `delete`': (n) => client.del(keyAt(n)),
    'Field `get`': (n) => client.hGet(hashAt(n), 'field'),
    'Field `getAll`': (n) => client.hGetAll(hashAt(n)),
    'Field `set`': (n) => client.hSetEx(hashAt(n), { field: TEXT }, { expiration }),
    'Field `expire`': (n) => client.hpExpire(hashAt(n), 'field', 2 * HOUR_MS),
  }
}
