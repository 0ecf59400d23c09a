// Checks that need a process of their own. Each prints its findings as JSON.
import { AsyncLocalStorage } from 'node:async_hooks'
import { randomBytes, randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { Keyv } from 'keyv'
import { createCache, createKeyspace, createSessions, memoryStore } from 'stalebound'
import { keyvAdapter } from 'stalebound/keyv'
import { redisStore } from 'stalebound/redis'
import { ManualClock } from 'stalebound/testing'

const [check = '', url] = process.argv.slice(2)
const checks = {
  async heap() {
    const store = url ? redisStore(url, { timeout: '20s' }) : undefined
    const cache = createCache({ store, namespace: randomUUID() })
    const text = randomBytes(50_000)
    const rows = cache.resource('row', { maxStaleness: '1h', load: () => ({ text: text.toString('hex') }) })
    for (let i = 0; i < 6000; i += 50) await rows.getMany(Array.from({ length: 50 }, (_, j) => i + j))
    return rows.stats()
  },

  /** How many entries are left in a Keyv of large values, and in one of small values beside it. */
  async keyvHeap() {
    const keyvOf = (name: string) => new Keyv(keyvAdapter({ store: memoryStore(), name }))
    const [pages, codes] = [keyvOf('pages'), keyvOf('codes')]
    const text = randomBytes(50_000).toString('hex')
    const keys = Array.from({ length: 6000 }, (_, i) => String(i))
    for (const key of keys) await Promise.all([pages.set(key, text), codes.set(key, key)])
    const count = async (keyv: Keyv) => (await keyv.hasMany(keys)).filter(Boolean).length
    return { pages: await count(pages), codes: await count(codes) }
  },

  /** Each kind in turn fills the room that those before it had until they expired. */
  async keptHeap() {
    const options = { store: memoryStore(), clock: new ManualClock() }
    const keys = createKeyspace(options)
    const sessions = createSessions({ ...options, name: 'web', idle: '1m', absolute: '1m' })
    const bytes = randomBytes(50_000)
    const text = () => bytes.toString('hex')
    const outcome = (call: Promise<unknown>) => call.catch((error) => error.name)
    async function fill(add: (key: string) => Promise<unknown>) {
      for (let added = 0; ; added++) {
        const error = await add(String(added)).then(() => undefined, String)
        if (error) return { added, error }
      }
    }
    const fillKeys = () => fill((key) => keys.set(key, text(), { ttl: '1m' }))
    const fillFields = () => fill((field) => keys.hash('h').set(field, text(), { ttl: '1m' }))
    const fills = [await fillKeys()]
    const whenFull: unknown[] = [await outcome(keys.set('0', text(), { ttl: '1m' })), await keys.delete('1')]
    options.clock.jump('1m')

    const id = await sessions.create('small')
    fills.push(await fill(() => sessions.create(text())))
    whenFull.push(await outcome(sessions.update(id, text().repeat(2))), await sessions.get(id))
    whenFull.push(await sessions.update(id, null), await sessions.destroy(id))
    options.clock.jump('1m')

    await keys.hash('h').set('stays', 'x', { ttl: '1h' })
    fills.push(await fillFields())
    options.clock.jump('1m')
    fills.push(await fillFields())
    await keys.delete('h')
    fills.push(await fillKeys())
    return { fills, whenFull }
  },

  /** The cache's storage is the only one here, so its switching off can be counted. */
  async idle() {
    let disabled = 0
    const { disable } = AsyncLocalStorage.prototype
    AsyncLocalStorage.prototype.disable = function () {
      disabled++
      disable.call(this)
    }
    const cache = createCache({ commitWindow: '0s' })
    let version = 1
    const inner = cache.resource('inner', { maxStaleness: '1h', load: () => version })
    const load = (ms: number) => sleep(ms).then(() => inner.get('a'))
    const outer = cache.resource('outer', { maxStaleness: '1h', load })
    const hitOften = async () => {
      for (let i = 0; i < 5000; i++) await inner.get('a')
    }
    const seen: number[] = []
    for (const ms of [2200, 0]) {
      const before = disabled
      await Promise.all([outer.get(ms), hitOften()])
      await inner.write('a', () => version++)
      seen.push((await outer.peek(ms)) ? -1 : version)
      await hitOften()
      seen.push(Math.sign(disabled - before))
    }
    await outer.get(1)
    for (const before = disabled; disabled === before; ) await sleep(20)
    return seen
  },
}
process.stdout.write(JSON.stringify(await checks[check]()), () => process.exit())
