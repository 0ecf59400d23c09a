import { createKeyspace, createLocks, createRateLimiter, createSessions } from 'stalebound'

export function patternsOn(store: any, ttl = '1h') {
  return {
    keys: createKeyspace({ store, prefix: 'tmp:' }),
    limiter: (options = {}) => createRateLimiter({ store, name: 'api', limit: 5, per: ttl, ...options }),
    locks: createLocks({ store, name: 'jobs', ttl }),
    sessions: createSessions({ store, name: 'web', idle: ttl, absolute: ttl }),
  }
}

/** Runs every script and command that a pattern has. */
export const exercises = {
  async keyspace({ keys }, ttl) {
    for (const target of [keys, keys.hash('h')]) {
      await target.set('a', '1', { ttl })
      await target.set('a', '1', { keepTtl: true })
      await target.get('a', { slide: ttl })
      await target.increment('n', { ttl })
      await target.persist('a')
      await target.expire('a', ttl)
      await target.expireAt('a', new Date(Date.now() + 100), 'GT')
      await Promise.all([target.get('a'), target.ttlMs('a'), target.getAll?.()])
      await target.delete('a')
    }
  },
  async 'rate-limits'({ limiter }) {
    for (const each of ['sliding', 'fixed', 'bucket'].map((algorithm) => limiter({ algorithm }))) {
      for (const verb of ['consume', 'reset', 'consume', 'consume', 'refund', 'peek']) await each[verb]('k')
    }
  },
  async locks({ locks }) {
    const lock = await locks.acquire('k')
    await lock.extend()
    await lock.release()
    await locks.tryAcquire('k')
  },
  async sessions({ sessions }) {
    await sessions.createWithId('foreign', 1, { owner: 'ann' })
    await sessions.update('foreign', 2, { owner: 'bob' })
    await sessions.touch((await sessions.rotate('foreign')) ?? '')
    await sessions.destroy('foreign')
    await sessions.create(1, { owner: 'cy' })
    await sessions.destroyAll('cy')
  },
}
