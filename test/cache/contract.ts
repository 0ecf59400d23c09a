import { AsyncLocalStorage } from 'node:async_hooks'
import { randomUUID } from 'node:crypto'
import { createCache, type Store } from 'stalebound'
import { expect, onTestFinished, test } from 'vitest'
import { deferred, versionedSource } from './source.js'

export function open(store: Store, options = {}) {
  const cache = createCache({ store, namespace: randomUUID(), ...options })
  onTestFinished(() => cache.close())
  return cache
}

/** What holds on every store, with no time passing. */
export function cacheContract(storeOf: () => Store, cacheOptions = {}) {
  const newCache = () => open(storeOf(), cacheOptions)
  function setUp(options = {}) {
    const cache = newCache()
    const source = versionedSource()
    const tags = (key) => [`tag:${key}`, 'all']
    const rows = cache.resource('row', { maxStaleness: '10m', load: source.load, tags, ...options })
    return { cache, source, rows }
  }

  test('loads once for concurrent misses, then hits', async () => {
    const { source, rows } = setUp()
    expect(await Promise.all([rows.get(42), rows.get('42'), rows.get(42n as never)])).toEqual([1, 1, 1])
    source.change(42)
    expect(await rows.getEntry(42)).toMatchObject({ value: 1, stale: false })
    expect(rows.stats()).toMatchObject({ hits: 1, misses: 3, loads: 1 })
  })

  test('a read that joins a running load shares it', async () => {
    const { source, rows } = setUp()
    const load = source.hold()
    const first = rows.get('a')
    await load.started
    const second = rows.get('a')
    load.release()
    expect([await first, await second, source.loads]).toEqual([1, 1, 1])
  })

  const drops = {
    invalidate: ({ rows }) => rows.invalidate('a'),
    invalidateMany: ({ rows }) => rows.invalidateMany(['b', 'a', 'a']),
    invalidateTag: ({ cache }) => cache.invalidateTag('tag:a'),
    clear: ({ rows }) => rows.clear(),
    write: ({ rows }) => rows.write('a', () => {}),
    writeMany: ({ rows }) => rows.writeMany(['a', 'b'], () => {}),
    writeThrough: ({ rows }) => rows.writeThrough('a', () => 2),
    set: ({ rows }) => rows.set('a', 2),
  }
  for (const [name, drop] of Object.entries(drops)) {
    test(`${name} drops an entry, and beats a running load`, async () => {
      const cached = setUp()
      await cached.rows.get('a')
      await cached.rows.get('a')
      cached.source.change('a')
      await drop(cached)
      expect(await cached.rows.get('a')).toBe(2)

      const racing = setUp()
      const load = racing.source.hold()
      const before = racing.rows.get('a')
      await load.started
      racing.source.change('a')
      await drop(racing)
      const after = racing.rows.get('a')
      load.release()
      expect([await before, await after, await racing.rows.get('a')]).toEqual([1, 2, 2])
      expect(racing.source.loads).toBeLessThanOrEqual(2)
    })
  }

  test('invalidations leave other keys, tags and resources alone', async () => {
    const { cache, source, rows } = setUp()
    const others = cache.resource('other', { maxStaleness: '10m', load: source.load })
    const keys = Array.from({ length: 50 }, (_, i) => i)
    const readAll = () => Promise.all([rows.getMany(keys), others.getMany(keys)])
    await readAll()
    await readAll()
    await rows.invalidate(1)
    await cache.invalidateTag('tag:2')
    await readAll()
    expect(source.loads).toBe(102)
    await rows.clear()
    await readAll()
    expect(source.loads).toBe(152)
  })

  test('a row read while a transaction is open does not outlive the commit', async () => {
    const { source, rows } = setUp()
    const [begun, commit] = [deferred(), deferred()]
    const writing = rows.write('a', async () => {
      begun.resolve()
      await commit.promise
      return source.change('a')
    })
    await begun.promise
    expect(await rows.get('a')).toBe(1)
    commit.resolve()
    expect([await writing, await rows.get('a')]).toEqual([2, 2])
  })

  test('a strong read is current between the commit and the end of the write', async () => {
    const { source, rows } = setUp({ consistency: 'strong', commitWindow: '0s' })
    await rows.get('a')
    await rows.write('a', async () => {
      const load = source.hold()
      const early = rows.get('a')
      await load.started
      source.change('a')
      const late = rows.get('a')
      load.release()
      expect([await early, await late]).toEqual([1, 2])
      source.change('a')
      expect(await rows.get('a')).toBe(3)
    })
    await rows.get('a')
    expect((await rows.getEntry('a')).source).not.toBe('load')
    await expect(rows.set('a', 1)).rejects.toMatchObject({ code: 'INVALID_OPTION' })
  })

  test('a write that throws still drops the entry', async () => {
    const { source, rows } = setUp()
    await rows.get('a')
    const change = () => {
      source.change('a')
      throw new Error('Lost the connection after the commit.')
    }
    await expect(rows.write('a', change)).rejects.toThrow('Lost the connection')
    expect(await rows.get('a')).toBe(2)
  })

  test('writeThrough caches its result, unless something overlapped', async () => {
    const { cache, source, rows } = setUp()
    expect(await rows.writeThrough('a', () => 7)).toBe(7)
    expect([await rows.get('a'), source.loads]).toEqual([7, 0])
    const overlaps = [
      () => rows.write('a', () => {}),
      () => rows.invalidate('a'),
      () => rows.clear(),
      () => cache.invalidateTag('all'),
    ]
    for (const overlap of overlaps) {
      await rows.writeThrough('a', () => overlap().then(() => 8))
      expect(await rows.get('a')).toBe(1)
    }
  })

  test('errors reach every caller and are not cached', async () => {
    const { source, rows } = setUp()
    source.failing = true
    const outcomes = await Promise.allSettled([rows.get('a'), rows.get('a')])
    expect(outcomes.map(({ status }) => status)).toEqual(['rejected', 'rejected'])
    source.failing = false
    expect([await rows.get('a'), source.loads, rows.stats().loadErrors]).toEqual([1, 2, 1])
  })

  test('getMany settles over fresh, loading, repeated, omitted and failing keys', async () => {
    const calls: string[][] = []
    const loadMany = (keys: string[]) => {
      calls.push([...keys].sort())
      if (keys.includes('bad')) throw new Error('No such table.')
      return new Map(keys.filter((key) => key !== 'omitted').map((key) => [key, key.length]))
    }
    const { source, rows } = setUp({ loadMany })
    await rows.get('fresh')
    await rows.get('fresh')
    const load = source.hold()
    const loading = rows.get('loading')
    await load.started
    const many = rows.getMany(['fresh', 'xx', 'loading', 'xx', 'omitted', 'yyy'])
    load.release()
    expect([await many, await loading]).toEqual([[1, 2, 1, 2, undefined, 3], 1])
    await expect(rows.getMany(['xx', 'omitted', 'bad', 'z'])).rejects.toThrow('No such table.')
    expect(calls).toEqual([
      ['omitted', 'xx', 'yyy'],
      ['bad', 'z'],
    ])
    expect(await rows.getMany([])).toEqual([])

    const wide = Array.from({ length: 300 }, (_, i) => `wide${i}`)
    await rows.getMany(wide)
    expect(calls.slice(2).map((keys) => keys.length)).toEqual([300])
  })

  test('a set is served with no load, and never outlasts a later one', async () => {
    const { source, rows } = setUp()
    await Promise.all([rows.set('a', 7), rows.set('a', 8)])
    expect(await rows.get('a')).not.toBe(7)
    const { loads } = source
    await rows.set('a', 9)
    expect([await rows.get('a'), source.loads]).toEqual([9, loads])
  })

  test.each(['invalidate', 'invalidateTag', 'clear'])(
    'a set does not outlast the %s that follows it',
    async (how) => {
      const parts = setUp()
      await parts.rows.get('b')
      // Work of another kind that is already waiting leaves first.
      await Promise.all([parts.cache.invalidateTag('other'), parts.rows.set('a', 7), drops[how](parts)])
      expect(await parts.rows.get('a')).toBe(1)
    },
  )

  test('a large value is read again as it is now', async () => {
    const { rows } = setUp()
    for (const last of ['a', 'b']) {
      const value = { text: 'x'.repeat(20_000) + last }
      await rows.set('a', value as never)
      expect([await rows.get('a'), await rows.get('a')]).toEqual([value, value])
    }
  })

  test('a hit equals the miss', async () => {
    const cyclic: any = { name: 'loop' }
    cyclic.self = cyclic
    const values = [
      ...[0, -0, '', false, null, undefined, Number.NaN, -Infinity, 12n ** 30n, 'a\n\t\0\ud800😀'],
      ...[new Date(5), new Map([[1, { at: new Date(6) }]]), new Set(['a']), Buffer.from([0, 255]), /a\n/g],
      { list: [1, undefined, { deep: Buffer.from('x') }], gone: undefined, text: '\ud800\n' },
      ...[new Float64Array([1.5]), Object.assign(Object.create(null), { a: 1 }), cyclic],
      JSON.parse('{"__proto__": {"admin": true}}'),
    ]
    const rows = newCache().resource('value', { maxStaleness: '10m', load: (i: number) => values[i] })
    for (const [i, value] of values.entries()) {
      expect(await rows.get(i)).toStrictEqual(value)
      expect(await rows.get(i)).toStrictEqual(value)
    }
    expect(rows.stats().loads).toBe(values.length)
  })

  test('neither the loader nor a caller can change a cached value', async () => {
    const row = { tags: ['a'], at: new Date(1) }
    const rows = newCache().resource('row', { maxStaleness: '10m', load: () => row })
    for (const served of [await rows.get(1), await rows.get(1)] as any[]) {
      expect(() => served.tags.push('b')).toThrow(TypeError)
    }
    row.tags.push('c')
    row.at.setTime(2)
    expect(await rows.get(1)).toEqual({ tags: ['a'], at: new Date(1) })
  })

  test('keys and tags of any spelling stay apart', async () => {
    const keys = [
      '',
      '{a}',
      '}',
      'a:b',
      '%41',
      'A',
      '\ud800',
      '\udc00',
      '\n',
      '\t',
      '01',
      '1',
      '1.0',
      '-1',
      1.5,
    ]
    const cache = newCache()
    const tags = (key) => [`t${key}`]
    const rows = cache.resource('a:{b}', { maxStaleness: '10m', load: (key: string | number) => key, tags })
    expect([await rows.getMany(keys), await rows.getMany(keys)]).toEqual([keys, keys])
    await cache.invalidateTag('t\ud800')
    await rows.invalidate('%41')
    expect(await rows.getMany(keys)).toEqual(keys)
    expect(rows.stats().loads).toBe(keys.length + 2)
  })

  test('context.read passes tags on, and context.aged passes age on', async () => {
    const { cache, rows, source } = setUp()
    const pages = cache.resource('page', {
      maxStaleness: '5m',
      async load(key: string, { read, aged }) {
        aged('2m')
        return `v${await read(rows, key)}`
      },
    })
    await pages.get('a')
    const { ageMs, remainingMs } = await pages.getEntry('a')
    expect(ageMs).toBeGreaterThanOrEqual(120_000)
    expect(ageMs + remainingMs).toBe(300_000)
    await expect(pages.get('a', { maxStaleness: '1m' })).rejects.toMatchObject({ code: 'OVER_BUDGET' })
    source.change('a')
    await cache.invalidateTag('tag:a')
    expect(await pages.get('a')).toBe('v2')
  })

  test("a signal ends only its own caller's wait", async () => {
    const { source, rows } = setUp()
    const load = source.hold()
    const controller = new AbortController()
    const [impatient, patient] = [rows.get('a', { signal: controller.signal }), rows.get('a')]
    await load.started
    controller.abort(new Error('Gone away.'))
    await expect(impatient).rejects.toThrow('Gone away.')
    load.release()
    expect(await patient).toBe(1)
    await expect(rows.get('a', { signal: controller.signal })).rejects.toThrow('Gone away.')
  })

  test("each loader runs in its own caller's async context", async () => {
    const tenant = new AsyncLocalStorage()
    const { rows } = setUp({ load: async () => tenant.getStore(), maxConcurrentLoads: 1 })
    const tenants = ['a', 'b', 'c']
    expect(await Promise.all(tenants.map((name) => tenant.run(name, () => rows.get(name))))).toEqual(tenants)
  })

  test('a key object that is changed during its read caches nothing wrong', async () => {
    const { rows } = setUp({
      key: ({ page }) => `${page}`,
      load: async (query) => (await null) ?? query.page,
    })
    const query: any = { page: 1 }
    const reading = rows.get(query).catch((error) => expect(error.code).toBe('INVALID_KEY'))
    query.page++
    await reading
    expect(await rows.get({ page: 1 } as never)).toBe(1)
  })

  test('a batch that inherits more tags than fit is still cached, and still dropped', async () => {
    const { cache, rows, source } = setUp()
    const loadMany = async (keys, { read }) =>
      new Map(await Promise.all(keys.map(async (key) => [key, await read(rows, key)] as const)))
    const pages = cache.resource('page', { maxStaleness: '10m', load: (_: number) => 0, loadMany })
    const keys = Array.from({ length: 120 }, (_, i) => i)
    await pages.getMany(keys)
    await pages.getMany(keys)
    expect(pages.stats().loads).toBe(120)
    source.change(7)
    await cache.invalidateTag('tag:7')
    expect((await pages.getMany(keys))[7]).toBe(2)
  })

  test('a ttl shorter than an inherited age still caches', async () => {
    const { rows } = setUp({ ttl: '1m', load: (_, { aged }) => aged('5m') })
    for (let i = 0; i < 3; i++) await rows.get('a')
    expect(rows.stats().loads).toBe(1)
  })

  test('a closed cache says so', async () => {
    const { cache, rows } = setUp()
    await rows.get('a')
    await cache.close()
    for (const call of [rows.get('a'), rows.getMany(['a']), rows.invalidate('a'), cache.invalidateTag('a')]) {
      await expect(call).rejects.toMatchObject({ code: 'CLOSED' })
    }
  })
}
