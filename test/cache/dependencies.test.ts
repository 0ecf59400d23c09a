import { setTimeout as sleep } from 'node:timers/promises'
import { createCache } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { describe, expect, test } from 'vitest'
import { DROPS, fleetOf, range } from './fleet.js'
import { deferred, eventually, versionedSource } from './source.js'
import { onEachStore } from './stores.js'

onEachStore((targetOf, kind) => {
  /** Each instance has rows, pages built from rows, and sites built from pages. */
  function setUp(context, cacheOptions = {}) {
    const { source, join } = fleetOf(context)
    const target = targetOf()
    function start(rowOptions = {}) {
      const instance = join(target, rowOptions, { commitWindow: '0s', ...cacheOptions })
      const built = (name, load, own = {}) => instance.declare(name, { load, tags: undefined, ...own })
      const pages = built('page', (key) => instance.rows.get(key))
      return { ...instance, built, pages, sites: built('site', (key, { read }) => read(pages, key)) }
    }
    return { source, start }
  }

  describe.each(Object.keys(DROPS))('%s of the inner value', (drop) => {
    test.for(['itself', 'a worker'])(
      'by %s passes through an entry with over 1,000 tags',
      async (by, context) => {
        const { source, start } = setUp(context, { near: by === 'itself' })
        const app = start()
        const wide = app.built('wide', (key) => app.rows.get(key), { tags: () => range(1000).map(String) })
        const outer = app.built('outer', (key) => wide.get(key))
        await app.fill('a', wide)
        expect(await app.fill('a', outer)).toBe(1)
        await DROPS[drop](by === 'itself' ? app : start(), () => source.change('a'))
        expect([await outer.get('a'), await wide.get('a')]).toEqual([2, 2])
      },
    )

    test.for(['itself', 'a worker'])('by %s drops what was built from it', async (by, context) => {
      const { source, start } = setUp(context, { near: by === 'itself' })
      const app = start()
      expect(await app.fill('a', app.sites)).toBe(1)
      await DROPS[drop](by === 'itself' ? app : start(), () => source.change('a'))
      expect([await app.sites.get('a'), await app.pages.get('a')]).toEqual([2, 2])
    })

    test('between the inner read and the outer commit keeps the outer out', async (context) => {
      const { source, start } = setUp(context)
      const app = start()
      const [hasRead, gate] = [deferred(), deferred()]
      const slow = app.built('slow', async (key) => {
        const value = await app.pages.get(key)
        hasRead.resolve()
        await gate.promise
        return value
      })
      const first = slow.get('a')
      await hasRead.promise
      await DROPS[drop](start(), () => source.change('a'))
      const second = slow.get('a')
      gate.resolve()
      expect([await first, await second, await slow.get('a')]).toEqual([1, 2, 2])
    })
  })

  test('near copies of the outer value go too, and other keys stay', async (context) => {
    const { source, start } = setUp(context, { near: true })
    const app = start()
    await Promise.all([app.fill('a', app.sites), app.fill('b', app.sites)])
    source.change('a')
    await start().rows.invalidate('a')
    await eventually(async () => expect(await app.sites.get('a')).toBe(2))
    expect((await app.sites.getEntry('b')).source).not.toBe('load')
  })

  test('a dependency lasts as long as the outermost value, however short the one between', async (context) => {
    const { source, start } = setUp(context)
    const app = start()
    const brief = app.built('brief', (key) => app.rows.get(key), {
      maxStaleness: '400ms',
      loadTimeout: '300ms',
    })
    const lasting = app.built('lasting', (key, { read }) => read(brief, key))
    await app.fill('a', lasting)
    if (kind !== 'memory') await sleep(1400)
    expect((await lasting.getEntry('a')).source).not.toBe('load')
    source.change('a')
    await start().rows.invalidate('a')
    expect(await lasting.get('a')).toBe(2)
  })

  test.skipIf(kind === 'memory')(
    'a dependency holds through an instance that does not declare it',
    async (context) => {
      const { source, start } = setUp(context)
      const [app, other] = [start(), start()]
      const leaves = app.declare('leaf')
      const brief = { maxStaleness: '1s', loadTimeout: '300ms' }
      await app.fill(
        'a',
        app.built('brief', (key) => leaves.get(key), brief),
      )
      const stored = other.built('brief', source.load, brief)
      const lasting = other.built('lasting', (key, { read }) => read(stored, key))
      await other.fill('a', lasting)
      await sleep(2100)
      await start()
        .declare('leaf')
        .write('a', () => source.change('a'))
      expect(await lasting.get('a')).toBe(2)
    },
  )

  test('an inner value that is not kept makes the outer not kept', async (context) => {
    const { source, start } = setUp(context)
    for (const options of [{ ttl: () => 0 }, { enabled: false }]) {
      const app = start(options)
      await app.sites.get('a')
      await app.idle()
      expect(source.change('a')).toBe(await app.sites.get('a'))
    }
  })

  test('stale passes outward', async (context) => {
    const { source, start } = setUp(context)
    const app = start({ maxStaleness: '200ms', staleIfError: '1m' })
    await app.fill('a')
    source.failing = true
    await sleep(220)
    expect(await app.pages.getEntry('a')).toMatchObject({ value: 1, stale: true })
    expect(await app.pages.getEntry('a')).toMatchObject({ value: 1, stale: true })
    source.failing = false
    source.change('a')
    await eventually(async () =>
      expect(await app.pages.getEntry('a')).toMatchObject({ value: 2, stale: false }),
    )
  })

  test('a strong loader gets a new load of a bounded value, unless it does not track it', async (context) => {
    const { source, start } = setUp(context)
    const { rows, built, fill } = start()
    await fill('a')
    source.change('a')
    const strong = { consistency: 'strong' }
    expect(await built('loose', (key) => rows.get(key, { track: false }), strong).get('a')).toBe(1)
    expect(await built('strict', (key) => rows.get(key), strong).get('a')).toBe(2)
  })

  test('an untracked read, and one after the loader has ended, are no dependencies', async (context) => {
    const { rows, built, fill } = setUp(context).start()
    const gate = deferred()
    let later
    const outer = built('outer', (key) => {
      later = gate.promise.then(() => rows.get(key))
      return rows.get(key, { track: false })
    })
    await fill('a', outer)
    gate.resolve()
    await later
    await rows.invalidate('a')
    expect((await outer.getEntry('a')).source).not.toBe('load')
  })

  test('cycles fail at once, by name', async (context) => {
    const { built } = setUp(context).start()
    const own = built('own', (key) => own.get(key))
    await expect(own.get(1)).rejects.toThrow('"own" → "own"')
    const hen = built('hen', (key) => sleep(5).then(() => egg.get(key)))
    const egg = built('egg', (key) => sleep(5).then(() => hen.get(key)))
    const loadMany = async (keys) => new Map([[keys[0], await many.getMany(keys)]])
    const many = built('many', undefined, { loadMany })
    const reads = [hen.get(1), egg.get(1), many.get(1), many.get(2)]
    for (const message of await Promise.all(reads.map((read) => read.catch((error) => error.message))))
      expect(message).toMatch('waits for its own result')
  })

  test('loaders nest 200 deep and no more', async (context) => {
    const { built } = setUp(context).start()
    const chain = built('chain', async (n) => (n % 1000 === 1 ? 1 : 1 + (await chain.get(n - 1))))
    expect(await chain.get(200)).toBe(200)
    await expect(chain.get(1201)).rejects.toThrow('more than 200 deep')
  })

  test('past 1,000 dependencies, any tag or inner key drops the value', async (context) => {
    const { source, start } = setUp(context)
    const { rows, built, fill, cache } = start()
    const sum = built('sum', async () => (await rows.getMany(range(1100))).reduce((a, b) => a + b))
    expect(await fill('a', sum)).toBe(1100)
    source.change(1099)
    await start().rows.invalidate(1099)
    expect(await sum.get('a')).toBe(1101)
    await fill('a', sum)
    await cache.invalidateTag('unrelated')
    expect((await sum.getEntry('a')).source).toBe('load')
  })

  test('a value built from another namespace is not cached, with one warning', async (context) => {
    const [app, other] = [setUp(context).start(), setUp(context).start()]
    const outer = app.built('outer', (key) => other.rows.get(key))
    for (const _ of range(3)) expect((await outer.getEntry('a')).source).toBe('load')
    expect([...app.warnings, ...other.warnings].filter((code) => code === 'FOREIGN_DEPENDENCY')).toHaveLength(
      1,
    )
  })

  test('wrap and memoized functions are dependencies', async (context) => {
    const { source, start } = setUp(context)
    const { cache, built, fill } = start()
    const options = { maxStaleness: '10m' } as const
    const memoized = cache.memoize('memoized', source.load, options)
    const outer = built('outer', async () => [
      await memoized('a'),
      await cache.wrap(['b'], () => source.load('b'), options),
    ])
    await fill('a', outer)
    source.change('a')
    await memoized.invalidate('a')
    expect(await fill('a', outer)).toEqual([2, 1])
    source.change('b')
    await start().cache.invalidate(['b'])
    expect(await outer.get('a')).toEqual([2, 2])
  })
})

describe('how long the outer value lasts', () => {
  const ways = {
    get: (inner) => inner.get('a'),
    read: (inner, { read }) => read(inner, 'a'),
    untracked: (inner) => inner.get('a', { track: false }),
  }
  // The inner value is 40 s old when the outer loads.
  test.for([
    ['get', { maxStaleness: '60s' }, '60s', 1, 20_000],
    ['get', { maxStaleness: '1h' }, '2s', 1, 2000],
    ['get', { maxStaleness: '1h', ttl: () => '45s' }, '60s', 1, 5000],
    ['read', { maxStaleness: '1h' }, '2s', 2, 2000],
    ['read', { maxStaleness: '60s' }, '100s', 1, 60_000],
    ['read', { maxStaleness: '1h', ttl: () => '45s' }, '60s', 1, 5000],
    ['untracked', { maxStaleness: '60s' }, '60s', 1, 60_000],
  ] as any[])('%s of %o within %s', async ([way, options, maxStaleness, innerLoads, remainingMs]) => {
    const [clock, source] = [new ManualClock(0), versionedSource()]
    const cache = createCache({ clock })
    const inner = cache.resource('inner', { ...options, load: source.load })
    const load = (_, context) => ways[way](inner, context)
    const outer = cache.resource('outer', { maxStaleness, load, refreshAhead: false })
    await inner.get('a')
    await clock.advance('40s')
    expect([(await outer.getEntry('a')).remainingMs, source.loads]).toEqual([remainingMs, innerLoads])
    await clock.advance({ milliseconds: remainingMs - 1 })
    expect(await outer.peek('a')).toBeDefined()
    await clock.advance('1ms')
    expect(await outer.peek('a')).toBeUndefined()
  })
})

test.for([
  [10, 'memory'],
  [1000, 'load'],
] as const)(
  'a value outlives an inner entry only if that can name its sources (%i tags)',
  async ([count, later]) => {
    const clock = new ManualClock()
    const cache = createCache({ clock, commitWindow: '0s' })
    const rows = cache.resource('row', { maxStaleness: '1h', load: (id: string) => id })
    const tags = () => range(count).map(String)
    const wide = cache.resource('wide', { maxStaleness: '1m', tags, load: (id: string) => rows.get(id) })
    const outer = cache.resource('outer', {
      maxStaleness: '1h',
      load: (id: string, { read }) => read(wide, id),
    })
    await outer.get('a')
    await clock.advance('30s')
    expect((await outer.getEntry('a')).source).toBe('memory')
    await clock.advance('20m')
    expect((await outer.getEntry('a')).source).toBe(later)
  },
)

test('a call with many tags hits only an entry that has them all', async () => {
  const cache = createCache({ commitWindow: '0s' })
  let loads = 0
  const read = (count) =>
    cache.wrap('k', () => ++loads, { maxStaleness: '1h', tags: range(count).map(String) })
  expect([await read(10), await read(10), await read(9), await read(11)]).toEqual([1, 1, 1, 2])
  await cache.invalidateTag('10')
  expect(await read(10)).toBe(3)
})

test('the early refreshes of a getMany go in one call, which nobody waits for', async () => {
  const clock = new ManualClock()
  const [batches, gate] = [[] as string[][], deferred()]
  const rows = createCache({ clock, commitWindow: '0s' }).resource('row', {
    maxStaleness: '100s',
    jitter: 'off',
    load: (_: string) => 0,
    async loadMany(keys) {
      const round = batches.push([...keys])
      if (round > 1) await gate.promise
      else await clock.advance('1s')
      return new Map(keys.map((key) => [key, round]))
    },
  })
  await rows.getMany(['a', 'b'])
  await rows.getMany(['a', 'b'])
  await clock.advance('98999ms')
  expect(await rows.getMany(['a', 'b'])).toEqual([1, 1])
  await eventually(() => expect(batches.map(String)).toEqual(['a,b', 'a,b']))
  gate.resolve()
  await eventually(async () => expect(await rows.getMany(['a', 'b'])).toEqual([2, 2]))
})
