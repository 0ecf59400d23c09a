// Measures one contender on one job, in calls per second.
import { callsPerSecond, serve } from '../suite.js'
import { CONTENDERS, type Contender, type Key, nodeRedis, type Setup } from './contenders.js'
import { KEY_SHAPES, VALUE_SHAPES, zipfOrder } from './inputs.js'

export interface Job extends Pick<Setup, 'url' | 'isCluster' | 'usesClient' | 'near' | 'freeze' | 'ttl'> {
  contender: string
  work: keyof ReturnType<typeof worksOn>
  keyCount?: number
  /** How many entries the process keeps, if fewer than the keys. */
  capacity?: number
  keyShape?: keyof typeof KEY_SHAPES
  valueShape?: keyof typeof VALUE_SHAPES
  callers?: number
  usesSignal?: boolean
  usesTags?: boolean
  /** Counts calls for each second of the server's processor time, in place of the wall clock's. */
  timesServer?: boolean
}

const BATCH = 1000
const tagOf = (key: Key) => `tag:${String(key).slice(-3)}`

function worksOn(cache: Required<Contender>, keys: Key[], valueFor: (key: Key) => unknown) {
  const order = zipfOrder(keys.length)
  const numberAt = (n: number) => order[n & 0xf_ffff] as number
  const keyAt = (n: number) => keys[numberAt(n)] as Key
  const batches = Array.from({ length: 200 }, (_, batch) => [
    ...new Set(Array.from({ length: BATCH }, (_, i) => keys[(batch * 7919 + i * 97) % keys.length] as Key)),
  ])
  const change = async () => {}
  return {
    hit: (n: number) => cache.get(keyAt(n)),
    'hit by a new string': (n: number) => cache.get(`user:${numberAt(n)}`),
    'hit through wrap': (n: number) => (cache.wrap ?? cache.get)(keyAt(n)),
    'hit by an object': (n: number) => cache.memoized({ id: keyAt(n), status: 'open', page: 1 }),
    miss: (n: number) => cache.get(`new:${n}`),
    getEntry: (n: number) => cache.getEntry(keyAt(n)),
    getMany: (n: number) => cache.getMany(batches[n % batches.length] as Key[]),
    set: async (n: number) => await cache.set(keyAt(n), valueFor(keyAt(n))),
    invalidate: async (n: number) => await cache.invalidate(keyAt(n)),
    write: (n: number) => cache.write(keyAt(n), change),
    'write-heavy': (n: number) => (n % 4 === 0 ? cache.write(keyAt(n), change) : cache.get(keyAt(n))),
    'read-heavy': (n: number) => (n % 20 === 0 ? cache.write(keyAt(n), change) : cache.get(keyAt(n))),
    tagged: (n: number) => (n % 1000 === 0 ? cache.invalidateTag(tagOf(keyAt(n * 31))) : cache.get(keyAt(n))),
    invalidateTag: (n: number) => cache.invalidateTag(tagOf(keyAt(n))),
    clear: async () => await cache.clear(),
  }
}

async function callsPerServerSecond(job: Job, callers: number, call: (n: number) => Promise<unknown>) {
  const admin = await nodeRedis(job)
  const usedSeconds = async () =>
    [...(await admin.info('cpu')).matchAll(/^used_cpu_(?:sys|user):(.+)$/gm)].reduce(
      (sum, [, seconds]) => sum + Number(seconds),
      0,
    )
  let calls = 0
  const counted = () => call(calls++)
  await callsPerSecond(callers, counted, 300)
  const [callsBefore, secondsBefore] = [calls, await usedSeconds()]
  await callsPerSecond(callers, counted, 500)
  return (calls - callsBefore) / ((await usedSeconds()) - secondsBefore)
}

await serve(async (job: Job) => {
  const { keyCount = 100_000, keyShape = 'short', valueShape = 'row', callers = 1, work } = job
  const valueFor = VALUE_SHAPES[valueShape]
  let loads = 0
  const load: Setup['load'] = async (key, context) => {
    loads++
    if (job.usesSignal) context?.signal?.throwIfAborted()
    return valueFor(key)
  }
  const setup = {
    ...job,
    load,
    callers,
    capacity: job.capacity ?? keyCount,
    ttlMs: 3_600_000,
    tagOf: job.usesTags ? tagOf : undefined,
  }
  const cache = (await CONTENDERS[job.contender]?.(setup)) as Required<Contender>
  const keys = Array.from({ length: keyCount }, (_, n) => KEY_SHAPES[keyShape](n))
  const fill = {
    'hit through wrap': cache.wrap,
    'hit by an object': (id: Key) => cache.memoized({ id, status: 'open', page: 1 }),
  }[work as string]
  if (work !== 'miss' || job.url === undefined) {
    for (let from = 0; from < keyCount; from += 200)
      await Promise.all(keys.slice(from, from + 200).map(fill ?? cache.get))
  }

  const loadsToFill = loads
  const call = worksOn(cache, keys, valueFor)[work]
  if (job.timesServer) return callsPerServerSecond(job, callers, call)
  const rate = await callsPerSecond(callers, call)
  const isAllHits = work.startsWith('hit') || work.startsWith('get')
  if (isAllHits && job.ttl === undefined && loads > loadsToFill) throw new Error(`${job.contender} missed`)
  return rate
})
