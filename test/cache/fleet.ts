// Several instances of one application, for tests of what happens between them.
import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { eventually, versionedSource } from './source.js'

export const range = (length: number) => Array.from({ length }, (_, i) => i)

/** Each way to drop the key 'a', which has the tag 't'. `change` alters it at the source and gives its value. */
export const DROPS = {
  invalidate: ({ rows }, change) => change() && rows.invalidate('a'),
  invalidateMany: ({ rows }, change) => change() && rows.invalidateMany(['a', 'b']),
  invalidateTag: ({ cache }, change) => change() && cache.invalidateTag('t'),
  clear: ({ rows }, change) => change() && rows.clear(),
  set: ({ rows }, change) => rows.set('a', change()),
  write: ({ rows }, change) => rows.write('a', change),
  writeMany: ({ rows }, change) => rows.writeMany(['a', 'b'], change),
  writeThrough: ({ rows }, change) => rows.writeThrough('a', change),
}

/** Lets the default `maxInvalidationLag` pass. */
export const pastTheLag = () => sleep(1005)

/** One source and one namespace. All that is started through it stops with the test, in reverse order. */
export function fleetOf({ onTestFinished }) {
  const namespace = randomUUID()
  const source = versionedSource()

  async function started<Program extends { stop(): Promise<unknown> }>(start: Promise<Program>) {
    const program = await start
    onTestFinished(async () => void (await program.stop()))
    return program
  }

  /** An instance with a connection of its own, or on the given store. It keeps no near copies unless told to. */
  function join(target, options = {}, { timeout = '20s', library, ...cacheOptions }: any = {}) {
    const store = target.url ? (library?.redisStore ?? redisStore)(target.url, { timeout }) : target
    const background = new Set<Promise<unknown>>()
    const waitUntil = (work) => background.add(work)
    const cache = (library?.createCache ?? createCache)({
      store,
      namespace,
      near: false,
      waitUntil,
      ...cacheOptions,
    })
    onTestFinished(() => cache.close().then(() => store.close()))
    const warnings: string[] = []
    cache.on('warning', ({ code }) => warnings.push(code))
    cache.on('store-error', () => {})
    const declare = (name: string, own = {}) =>
      cache.resource(name, { maxStaleness: '10m', load: source.load, tags: () => ['t'], ...own })
    const rows = declare('row', options)
    /** Resolves once what it has loaded has reached the store. */
    const idle = () => Promise.all(background)
    /** Reads until the value comes from the cache. */
    const fill = (key: string | number = 'a', resource = rows) =>
      eventually(async () => {
        const entry = await resource.getEntry(key)
        if (entry.source === 'load') throw new Error('The key is not cached.')
        return entry.value
      })
    return { cache, rows, declare, warnings, idle, fill }
  }

  return { source, started, join, head: `sb:${namespace}:{0}`, channel: `sb:${namespace}` }
}

/** The server's count of each command, those within scripts included. */
export async function commandCounts(admin): Promise<Record<string, number>> {
  const lines = [...(await admin.info('commandstats')).matchAll(/cmdstat_(.+?):calls=(\d+)/g)]
  return Object.fromEntries(lines.map(([, name, calls]) => [name, Number(calls)]))
}
