// Checked by the compiler, and never run.
import { createKeyspace, createLocks, createSessions, memoryStore } from 'stalebound'

const store = memoryStore()
const keys = createKeyspace({ store })
await keys.set('a', 'x', { ttl: '5m', if: 'absent' })
// @ts-expect-error A write names an expiry.
await keys.set('a', 'x', { if: 'absent' })
// @ts-expect-error And only one.
await keys.hash('h').set('a', 'x', { ttl: '5m', persist: true })

const sessions = createSessions<{ cart: string[] }>({ store, name: 'web', idle: '30m', absolute: '12h' })
;(await sessions.get('id'))?.cart satisfies string[] | undefined
// @ts-expect-error The data has the declared type.
await sessions.create({ cart: 1 })

const locks = createLocks({ store, name: 'jobs', ttl: '30s' })
;(await locks.withLock('k', async ({ fencingToken }) => fencingToken)) satisfies number
