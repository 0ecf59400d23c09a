import { setTimeout as sleep } from 'node:timers/promises'
import { createLocks, createRateLimiter, createSessions, type Lock } from 'stalebound'
import { MS, type SessionStep } from '../history.js'
import { LIMIT, LOCK_TTL_MS, ms, SESSION } from '../terms.js'
import type { Action, Stage } from './stage.js'

const OWNERS = 6
const LOCKS = 3
const SESSION_METHODS = ['get', 'get', 'get', 'update', 'update', 'rotate', 'get-retired'] as const

export function sessionActions({ store, by, dice, now, record, firstKey }: Stage): Action[] {
  const sessions = createSessions<number>({
    store,
    name: 'chaos',
    idle: ms(SESSION.idleMs),
    absolute: ms(SESSION.absoluteMs),
  })
  const anyOwner = () => `user:${firstKey() + dice.between(0, OWNERS)}`

  async function live(owner: string | undefined, steps: SessionStep[]): Promise<void> {
    let start = now()
    let id = await sessions.create(0, { owner })
    let retired: string | undefined
    steps.push({ method: 'create', wasAlive: true, data: 0, start, end: now() })
    const calls = {
      get: () => sessions.get(id),
      'get-retired': () => sessions.get(retired ?? 'unknown'),
      update: async () => ((await sessions.update(id, steps.length)) ? steps.length : undefined),
      destroy: async () => ((await sessions.destroy(id)) ? 0 : undefined),
      async rotate() {
        const rotated = await sessions.rotate(id)
        if (rotated === undefined) return undefined
        retired = id
        id = rotated
        return 0
      },
    }
    while (steps.length < 12 && steps.filter(({ wasAlive }) => !wasAlive).length < 3) {
      await sleep(dice.between(0, SESSION.idleMs * (dice.chance(0.1) ? 1.3 : 0.6)))
      const method = dice.chance(0.05) ? 'destroy' : dice.pick(SESSION_METHODS)
      start = now()
      const data = await calls[method]()
      steps.push({ method, wasAlive: data !== undefined, data, start, end: now() })
    }
  }

  function useSession(): Promise<void> {
    const owner = dice.chance(0.5) ? anyOwner() : undefined
    const steps: SessionStep[] = []
    const start = now()
    return live(owner, steps).finally(() => record({ kind: 'session', by, owner, steps, start, end: now() }))
  }

  async function logOut(): Promise<void> {
    const owner = anyOwner()
    const start = now()
    await sessions.destroyAll(owner)
    record({ kind: 'logout', by, owner, start, end: now() })
  }

  return [
    { operation: 'session', weight: 4, run: useSession },
    { operation: 'session', weight: 1, run: logOut },
  ]
}

export function limitActions({ store, by, now, record, firstKey }: Stage): Action[] {
  return (['sliding', 'fixed', 'bucket'] as const).map((algorithm) => {
    const limiter = createRateLimiter({
      store,
      name: 'chaos',
      algorithm,
      limit: LIMIT.limit,
      per: ms(LIMIT.perMs),
    })
    async function run(): Promise<void> {
      const key = firstKey()
      const start = now()
      const { allowed } = await limiter.consume(key)
      record({ kind: 'consume', by, algorithm, key, allowed, start, end: now() })
    }
    return { operation: 'limit', weight: 15, run }
  })
}

export function lockActions({ store, by, dice, now, record, firstKey }: Stage): Action[] {
  const locks = createLocks({ store, name: 'chaos', ttl: ms(LOCK_TTL_MS) })
  const anyKey = () => firstKey() + dice.between(0, LOCKS)
  const work = () => sleep(dice.between(10, dice.chance(0.1) ? 1.5 * LOCK_TTL_MS : 60))

  async function holdByHand(acquire: (key: number) => Promise<Lock | undefined>): Promise<void> {
    const key = anyKey()
    const start = now()
    const lock = await acquire(key)
    if (lock === undefined) return
    const from = now()
    let expiry = start + LOCK_TTL_MS * MS
    try {
      await work()
      const extendedAt = now()
      if (dice.chance(0.3) && (await lock.extend())) {
        expiry = extendedAt + LOCK_TTL_MS * MS
        await work()
      }
    } finally {
      const end = now()
      record({
        kind: 'hold',
        by,
        key,
        token: lock.fencingToken,
        start,
        from,
        until: Math.min(expiry, end),
        end,
      })
    }
    await lock.release()
  }

  /** If `withLock` resolves, the lock was held for all of the work. */
  async function holdWhileWorking(waits: boolean): Promise<void> {
    const key = anyKey()
    const start = now()
    const timedWork = async ({ fencingToken }: Lock) => {
      const from = now()
      await work()
      return { token: fencingToken, from, until: now() }
    }
    const held = waits
      ? await locks.withLock(key, timedWork, { wait: '200ms' })
      : (await locks.tryWithLock(key, timedWork, { holdAtLeast: '50ms' })).result
    if (held) record({ kind: 'hold', by, key, ...held, start, end: now() })
  }

  return [
    { operation: 'lock', weight: 6, run: () => holdByHand((key) => locks.tryAcquire(key)) },
    { operation: 'lock', weight: 2, run: () => holdByHand((key) => locks.acquire(key, { wait: '100ms' })) },
    { operation: 'lock', weight: 3, run: () => holdWhileWorking(true) },
    { operation: 'lock', weight: 1, run: () => holdWhileWorking(false) },
  ]
}
