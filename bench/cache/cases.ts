// One library in one of the cases that caches often get wrong. It answers whether this one did.
import { EventEmitter, once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { startRelay } from '../../test/support/relay.js'
import { serve } from '../suite.js'
import { CONTENDERS, type Contender, type Setup } from './contenders.js'

/** The shortest that every peer takes. */
const TTL_MS = 1000
const PATIENCE_MS = 30_000

export interface Trial {
  name: keyof typeof CASES
  contender: string
  url: string
}

type Open = (load: Setup['load'], url?: string) => Promise<Contender>

/** Each call reads the next version at once, and takes this long to return it. */
function slowSource(ms: number) {
  const events = new EventEmitter()
  let loads = 0
  function load() {
    events.emit('load')
    return sleep(ms, { version: ++loads })
  }
  return { load, started: once(events, 'load'), loads: () => loads }
}

const isFirst = (row: unknown) => (row as { version: number }).version === 1

const CASES = {
  async slowLoad(open: Open, key: string) {
    const { load, started } = slowSource(0.8 * TTL_MS)
    const cache = await open(load)
    await Promise.all([cache.get(key), started.then(() => sleep(1.3 * TTL_MS))])
    return isFirst(await cache.get(key))
  },

  async deletedDuringLoad(open: Open, key: string) {
    const { load, started } = slowSource(300)
    const cache = await open(load)
    await Promise.all([cache.get(key), started.then(() => cache.invalidate?.(key))])
    await sleep(100)
    return isFirst(await cache.get(key))
  },

  async missTogether(open: Open, key: string) {
    const source = slowSource(300)
    const instances = await Promise.all(Array.from({ length: 8 }, () => open(source.load)))
    await Promise.all(instances.map((cache) => cache.get(key)))
    return source.loads() > 1
  },

  async silentRedis(open: Open, key: string, url: string) {
    const relay = await startRelay(Number(new URL(url).port))
    const cache = await open(slowSource(10).load, relay.url)
    await cache.get(`${key}, earlier`)
    relay.silence()
    const settled = () => false
    return Promise.race([cache.get(key).then(settled, settled), sleep(PATIENCE_MS, true)])
  },

  async date(open: Open, key: string) {
    const load = async () => ({ at: new Date() })
    await (await open(load)).get(key)
    await sleep(100)
    const { at } = (await (await open(load)).get(key)) as { at: unknown }
    return !(at instanceof Date)
  },
}

await serve(({ name, contender, url }: Trial) => {
  const start = CONTENDERS[contender] as (setup: Setup) => Promise<Contender>
  const near = contender === 'stalebound'
  const open: Open = (load, to = url) => start({ load, url: to, near, capacity: 100, ttlMs: TTL_MS })
  return CASES[name](open, `${contender} ${name}`, url)
})
