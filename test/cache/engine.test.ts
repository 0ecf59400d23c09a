import { AsyncLocalStorage } from 'node:async_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { memoryStore } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startServer } from '../support/servers.js'
import { DROPS, fleetOf, range } from './fleet.js'
import { deferred, eventually, withinMs } from './source.js'

const servers: any = {}
beforeAll(() =>
  Promise.all(
    (['single', 'cluster'] as const).map(async (kind) => {
      servers[kind] = await startServer(kind)
    }),
  ),
)
afterAll(() => Promise.all(Object.values<any>(servers).map((server) => server.stop())))

describe.concurrent.each(['memory', 'single', 'cluster'])('on any store (%s)', (kind) => {
  const targetOf = () => servers[kind] ?? memoryStore()

  test("the user's functions run in the async context of the call that they serve", async (context) => {
    const tenant = new AsyncLocalStorage<string>()
    const strays: string[] = []
    const checked = (name, result) => (owner) => {
      if (tenant.getStore() !== owner) strays.push(name)
      return result
    }
    const { rows, cache, idle } = fleetOf(context).join(targetOf(), {
      key: (id) => `${tenant.getStore()}:${id}`,
      load: () => sleep(1, tenant.getStore()),
      loadMany: (ids) => sleep(1, new Map(ids.map((id) => [id, tenant.getStore()]))),
      tags: (_, owner) => checked('tags', [`tenant:${tenant.getStore()}`])(owner),
      ttl: checked('ttl', '5m'),
      maxBytes: 1e6,
      sizeOf: checked('sizeOf', 1),
      codec: {
        encode: (owner) => checked('encode', owner)(owner),
        decode: (owner) => checked('decode', owner)(owner),
      },
      maxConcurrentLoads: 2,
    })
    const names = range(20).map((i) => `tenant${i}`)
    const readAll = () =>
      Promise.all(
        names.map((name) => tenant.run(name, () => Promise.all([rows.getMany([1, 2]), rows.get(3)]))),
      )
    for (const _ of range(2)) expect(await readAll()).toEqual(names.map((name) => [[name, name], name]))
    await idle()
    await cache.invalidateTag('tenant:tenant7')
    const sources = names.map((name) => tenant.run(name, async () => (await rows.getEntry(1)).source))
    const reloaded = (await Promise.all(sources)).flatMap((source, i) => (source === 'load' ? [i] : []))
    expect([reloaded, strays]).toEqual([[7], []])
  })

  test.for(['invalidate', 'invalidateTag', 'clear', 'write'])(
    "a reader's lag holds after %s by a worker without one",
    async (how, context) => {
      const { join, source } = fleetOf(context)
      const target = targetOf()
      const [reader, worker] = [join(target, { lag: '1500ms', commitWindow: '0s' }), join(target)]
      await reader.fill()
      await DROPS[how](worker, () => true)
      // The replica still has the old row, and gets the new one only after this read.
      await reader.rows.get('a').then(reader.idle)
      source.change('a')
      await sleep(1550)
      expect(await reader.rows.get('a')).toBe(2)
    },
  )

  test.for(['write', 'writeThrough'])('a %s that never settles ends with an event', async (how, context) => {
    const { join, source } = fleetOf(context)
    const [target, clock] = [targetOf(), new ManualClock()]
    const options = { maxStaleness: '1h', loadTimeout: '2s' }
    const [writer, reader] = [join(target, options, { clock }), join(target, options)]
    const [events, running, ended] = [[] as unknown[], deferred(), deferred<number>()]
    writer.cache.on('fence-expired', (event) => events.push(event))
    await writer.fill('a')
    const writing = writer.rows[how]('a', () => {
      running.resolve()
      return ended.promise
    })
    await running.promise
    await clock.advance('599s')
    expect(events).toEqual([])
    await clock.advance('2s')
    expect(events).toEqual([{ type: 'fence-expired', resource: 'row', key: 'a' }])
    await eventually(async () => expect((await reader.rows.getEntry('a')).source).not.toBe('load'))

    ended.resolve(source.change('a'))
    await writing
    expect(await reader.rows.get('a')).toBe(2)
  })

  test('close does not wait for a change that never settles, whose fence then runs out', async (context) => {
    const { join } = fleetOf(context)
    const target = targetOf()
    const writer = join(target, { consistency: 'strong' }, { timeout: '1s' })
    await writer.fill()
    const running = deferred()
    void writer.rows.write('a', () => new Promise(() => running.resolve()))
    await running.promise
    await writer.cache.close()
    await expect(writer.rows.get('a')).rejects.toMatchObject({ code: 'CLOSED' })
    if (kind !== 'memory') expect(await join(target).fill()).toBe(1)
  })

  test.for(
    ['\ud800', 'a\tb\n', '"\\', '\0', '%v2', '{x}', 'é'.repeat(900)].map((text, i) => [i, text] as const),
  )('odd text %i is an ordinary key, tag and version', async ([, text], context) => {
    const { join, source } = fleetOf(context)
    const target = targetOf()
    const options = { tags: () => [text], version: text.slice(0, 20) }
    const reader = join(target, options, { near: true })
    const worker = join(target)
    for (const drop of [() => worker.rows.invalidate(text), () => worker.cache.invalidateTag(text)]) {
      await reader.fill(text)
      const version = source.change(text)
      await drop()
      await eventually(async () => expect(await reader.rows.get(text)).toBe(version))
    }
  })
})

describe.concurrent.each(['single', 'cluster'])('versions (%s)', (kind) => {
  test.for(Object.keys(DROPS))('%s by a worker that has never read reaches all', async (how, context) => {
    const { join, source } = fleetOf(context)
    const readers = [undefined, 1, 'two'].map((version) => join(servers[kind], { version }))
    for (const { fill } of readers) await fill()
    expect(source.loads).toBe(3)
    const loader = join(servers[kind], { version: 'loading' })
    const load = source.hold()
    const reading = loader.rows.get('a')
    await load.started
    await DROPS[how](join(servers[kind], { version: 'worker' }), () => source.change('a'))
    load.release()
    await reading.then(loader.idle)
    for (const { rows } of [...readers, loader]) expect(await rows.get('a')).toBe(2)
  })

  test('share the fence of a strong write', async (context) => {
    const { join, source } = fleetOf(context)
    const [writer, ...readers] = [1, undefined, 2].map((version) =>
      join(servers[kind], { version, consistency: 'strong' }),
    )
    for (const { fill } of readers) await fill()
    await writer.rows.write('a', async () => {
      for (const _ of range(2)) {
        const version = source.change('a')
        for (const { rows, idle } of readers) {
          expect(await rows.get('a')).toBe(version)
          await idle()
        }
      }
    })
  })

  test('eight live side by side, and a ninth drops their values', async (context) => {
    const { join, source } = fleetOf(context)
    const [ninth, ...eight] = range(9).map((version) => join(servers[kind], { version }))
    for (const _ of range(2)) for (const { fill } of eight) await fill()
    expect(source.loads).toBe(8)
    await ninth.fill()
    await DROPS.invalidate(ninth, () => source.change('a'))
    for (const { rows } of [...eight, ninth]) expect(await rows.get('a')).toBe(2)
  })

  test('a new one keeps to the lag of a change from just before its first read', async (context) => {
    const { join, source } = fleetOf(context)
    const [old, next] = [1, 2].map((version) =>
      join(servers[kind], { version, lag: '1500ms', commitWindow: '0s' }),
    )
    await old.fill()
    await withinMs(1500, async () => {
      await old.rows.invalidate('a')
      await next.rows.get('a').then(next.idle)
    })
    source.change('a')
    await sleep(1550)
    expect(await next.rows.get('a')).toBe(2)
  })
})
