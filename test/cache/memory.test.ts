import { createCache, memoryStore } from 'stalebound'
import { ManualClock } from 'stalebound/testing'
import { afterEach, describe, expect, test, vi } from 'vitest'
import { cacheContract } from './contract.js'
import { versionedSource } from './source.js'

describe('the contract', () => cacheContract(memoryStore))

function setUp(options = {}, loadTime = '0s') {
  const clock = new ManualClock()
  const cache = createCache({ clock })
  const source = versionedSource()
  const load = async (key: string) => {
    const loading = source.load(key)
    loading.catch(() => {})
    if (loadTime !== '0s') await clock.sleep(loadTime)
    return loading
  }
  const rows = cache.resource('row', { maxStaleness: '10s', load, ...options })
  const fill = async (key = 'a') => {
    const reading = rows.get(key)
    await clock.advance(loadTime)
    return reading
  }
  return { clock, cache, source, rows, fill }
}

describe('the bound', () => {
  test('age counts from the start of the load, and no hit restarts it', async () => {
    const { clock, rows, fill, source } = setUp({ refreshAhead: false }, '4s')
    await fill()
    await clock.advance('5999ms')
    expect(await rows.getEntry('a')).toEqual({
      value: 1,
      ageMs: 9999,
      remainingMs: 1,
      source: 'memory',
      stale: false,
    })
    source.change('a')
    clock.jump('1ms')
    expect(await fill()).toBe(2)
    expect(rows.stats().oldestAgeServedMs).toBe(9999)
  })

  test.each([
    [{ maxStaleness: '120s', lag: '15s' }, 105_000],
    [{ ttl: '3s' }, 3000],
    [{ ttl: () => '1h' }, 10_000],
    [{ ttl: () => ({ seconds: 5.0555 }) }, 5055],
    [{ maxStaleness: '400d' }, 400 * 86_400_000],
  ])('%o gives a TTL of %d ms, with no timer firing', async (options, milliseconds) => {
    const { clock, rows, source } = setUp(options)
    await rows.get('a')
    expect(rows.explain('a').entry?.ttlMs).toBe(milliseconds)
    clock.jump({ milliseconds: milliseconds - 1 })
    await rows.get('a')
    expect(source.loads).toBe(1)
    clock.jump('1ms')
    await rows.get('a')
    expect(source.loads).toBe(2)
  })

  test('a call can tighten the budget but not widen it', async () => {
    const { clock, rows, source } = setUp()
    await rows.get('a')
    source.change('a')
    clock.jump('5s')
    expect([
      await rows.get('a', { maxStaleness: '6s' }),
      await rows.get('a', { maxStaleness: '5s' }),
    ]).toEqual([1, 2])
    source.change('a')
    clock.jump('10s')
    expect(await rows.get('a', { maxStaleness: '1h' })).toBe(3)
  })

  test('loads slower than the budget starve nobody, and values advance', async () => {
    const { clock, rows, source } = setUp({ maxStaleness: '1s' }, '3s')
    const reads: Promise<number>[] = []
    for (let i = 0; i < 10; i++) {
      reads.push(rows.get('a'))
      await clock.advance('500ms')
      source.change('a')
    }
    await clock.advance('3s')
    expect(await Promise.all(reads)).toEqual([1, 1, 3, 3, 5, 5, 7, 7, 9, 9])
  })

  test.each(['invalidate', 'invalidateTag', 'clear'])(
    'a load within the lag of %s is kept only that long',
    async (how) => {
      const { clock, cache, rows, source } = setUp({ lag: '2s', commitWindow: '0s', tags: () => ['a'] })
      await (how === 'invalidateTag' ? cache : rows)[how]('a')
      clock.jump('1s')
      await rows.get('a')
      source.change('a')
      clock.jump('999ms')
      expect(await rows.get('a')).toBe(1)
      clock.jump('1ms')
      expect(await rows.get('a')).toBe(2)
      expect(rows.explain('a').entry?.ttlMs).toBe(8000)
    },
  )

  test('explain tells inherited age from what jitter took off', async () => {
    const load = (_, { aged }) => aged('20s')
    const options = { maxStaleness: '60s', ttl: '10s', jitter: '10%', load } as const
    const rows = createCache({ clock: new ManualClock(), random: () => 0.5 }).resource('row', options)
    await rows.get('a')
    expect(rows.explain('a').entry).toEqual({ ageMs: 20_000, ttlMs: 29_500, shortenedByMs: 500 })
  })

  test('bytes are counted once when a strategy reloads a key', async () => {
    const ttl = { strategy: 'heat', base: '1s', perHit: '1ms' }
    const { clock, rows, source } = setUp({ ttl, maxBytes: 100, sizeOf: (version) => 10 * version })
    await rows.get('a')
    source.change('a')
    clock.jump('2s')
    await rows.get('a')
    expect(rows.stats()).toMatchObject({ entries: 1, bytes: 20 })
  })

  test('ages and lag add up through context.read', async () => {
    const { clock, cache, rows, source } = setUp({ maxStaleness: '1m', lag: '1s' })
    const pages = cache.resource('page', {
      maxStaleness: '10s',
      load: (key: string, { read }) => read(rows, key),
    })
    await rows.get('a')
    source.change('a')
    clock.jump('6s')
    expect(await pages.getEntry('a')).toMatchObject({ value: 1, remainingMs: 3000 })
    clock.jump('3s')
    expect(await pages.get('a')).toBe(2)

    const strong = cache.resource('stock', { maxStaleness: '1s', consistency: 'strong', load: () => 1 })
    const copies = cache.resource('copy', { maxStaleness: '1s', load: (_, { read }) => read(strong, 1) })
    await expect(copies.get(1)).rejects.toThrow(/refuses "stock"/)
  })

  test('a result that context.aged puts over the budget is a failed load', async () => {
    const { rows } = setUp({ load: (_, { aged }) => aged('10s') })
    await expect(rows.get('a')).rejects.toMatchObject({ code: 'OVER_BUDGET' })
    expect(rows.stats()).toMatchObject({ loadErrors: 1, entries: 0 })
  })
})

describe('refresh-ahead', () => {
  test('reads during a refresh return at once, and the new value follows', async () => {
    const { clock, rows, source, fill } = setUp({}, '1s')
    await fill()
    source.change('a')
    await clock.advance('5s')
    await rows.get('a')
    expect(source.loads).toBe(1)
    await clock.advance('2s')
    expect([await rows.get('a'), await rows.get('a'), source.loads]).toEqual([1, 1, 2])
    await clock.advance('1s')
    expect(await rows.getEntry('a')).toMatchObject({ value: 2, ageMs: 1000, source: 'memory' })
  })

  test('a tag invalidated during a refresh drops the refreshed value', async () => {
    const { clock, cache, rows, source, fill } = setUp({ tags: () => ['t'] }, '1s')
    await fill()
    await clock.advance('7s')
    await rows.get('a')
    source.change('a')
    await cache.invalidateTag('t')
    await clock.advance('1s')
    expect(await fill()).toBe(2)
  })

  test('a failed refresh is reported, and not repeated on each read', async () => {
    const { clock, cache, source, fill } = setUp({}, '1s')
    const failures: boolean[] = []
    cache.on('load-error', ({ background }) => failures.push(background))
    await fill()
    source.failing = true
    await clock.advance('6s')
    for (let i = 0; i < 3; i++) expect(await fill()).toBe(1)
    expect(failures).toEqual([true])
  })

  test('waitUntil is handed the refresh', async () => {
    const clock = new ManualClock()
    const work: Promise<unknown>[] = []
    const cache = createCache({ clock, waitUntil: (promise) => work.push(promise) })
    const rows = cache.resource('row', { maxStaleness: '10s', load: () => clock.sleep('1s') })
    await Promise.all([rows.get(1), clock.advance('8s')])
    await rows.get(1)
    let isDone = false
    void Promise.all(work).then(() => (isDone = true))
    await clock.advance('999ms')
    expect([work.length, isDone]).toEqual([1, false])
    await clock.advance('1ms')
    expect(isDone).toBe(true)
  })
})

describe('staleIfError', () => {
  async function failing(options = {}) {
    const parts = setUp({ staleIfError: '1m', tags: () => ['t'], ...options })
    await parts.rows.get('a')
    parts.source.failing = true
    await parts.clock.advance('20s')
    return parts
  }

  test('serves the old value, marked, until its window ends', async () => {
    const { clock, rows } = await failing()
    expect(await rows.getEntry('a')).toEqual({
      value: 1,
      ageMs: 20_000,
      remainingMs: 0,
      source: 'memory',
      stale: true,
    })
    await expect(rows.get('a', { maxStaleness: '9s' })).rejects.toThrow('down')
    clock.jump('50s')
    await expect(rows.get('a')).rejects.toThrow('down')
  })

  test.each(['invalidate', 'invalidateTag', 'clear'])(
    'never serves a value dropped by %s during the load',
    async (how) => {
      const { cache, rows, source } = await failing()
      const load = source.hold()
      const reading = rows.get('a')
      await (how === 'invalidateTag' ? cache.invalidateTag('t') : rows[how]('a'))
      load.release()
      await expect(reading).rejects.toThrow('down')
    },
  )

  test('marks what is built on a stale value, and only within the outer bound', async () => {
    const { cache, clock, rows, source } = await failing()
    const load = (key: string, { read }) => read(rows, key)
    const loose = cache.resource('loose', { maxStaleness: '1m', load })
    expect(await loose.getEntry('a')).toMatchObject({ value: 1, stale: true, ageMs: 20_000 })
    await expect(cache.resource('tight', { maxStaleness: '15s', load }).get('a')).rejects.toThrow('down')
    source.failing = false
    await clock.advance('15s')
    expect(await loose.getEntry('a')).toMatchObject({ stale: false, ageMs: 0 })
  })
})

describe('protecting the source', () => {
  test('loadTimeout rejects the callers, aborts the signal and drops the late result', async () => {
    const signals: AbortSignal[] = []
    const { clock, rows } = setUp({
      maxStaleness: '1h',
      load: (_, { signal }) => signals.push(signal) && clock.sleep('40s'),
    })
    const reading = expect(rows.get('a')).rejects.toMatchObject({ code: 'LOAD_TIMEOUT' })
    await clock.advance('29999ms')
    expect(signals[0]?.aborted).toBe(false)
    await clock.advance('20s')
    await reading
    expect([signals[0]?.aborted, rows.stats().entries]).toEqual([true, 0])
  })

  test('maxConcurrentLoads queues the rest, whose age starts with their load', async () => {
    const { clock, rows, source } = setUp({ maxConcurrentLoads: 2, refreshAhead: false }, '1s')
    const reading = rows.getMany(['a', 'b', 'c', 'd', 'e'])
    const started = [source.loads]
    for (let i = 0; i < 3; i++) started.push(await clock.advance('1s').then(() => source.loads))
    await reading
    expect(started).toEqual([2, 4, 5, 5])
    expect((await rows.getEntry('e')).ageMs).toBe(1000)
  })
})

test('an overloaded queue goes on serving at the pace of the source', async () => {
  const { clock, rows } = setUp({ maxConcurrentLoads: 1, loadTimeout: '5s' }, '1s')
  let served = 0
  for (let key = 0; key < 120; key++) {
    rows.get(`${key}`).then(
      () => served++,
      () => {},
    )
    await clock.advance('500ms')
  }
  expect(served).toBe(60)
})

test('a resource can read itself under maxConcurrentLoads', async () => {
  const load = async (n, { read }) => (n === 0 ? 0 : 1 + (await read(rows, n - 1)))
  const { rows } = setUp({ maxConcurrentLoads: 1, load })
  expect(await rows.get(5 as never)).toBe(5)
})

test('a refresh of a nested resource gets a newer inner value, so nobody waits', async () => {
  const { clock, cache, rows } = setUp({ maxStaleness: '1h' })
  const load = (key: string, { read }) => read(rows, key).then(() => clock.sleep('300ms'))
  const pages = cache.resource('page', { maxStaleness: '10s', load })
  await Promise.all([pages.get('a'), clock.advance('300ms')])
  for (let i = 0; i < 300; i++) await Promise.all([pages.get('a'), clock.advance('100ms')])
  expect(pages.stats()).toMatchObject({ misses: 1, loads: 4 })
})

test('staleIfError does not keep a value from a lag window', async () => {
  const { clock, rows, source } = setUp({ lag: '2s', commitWindow: '0s', staleIfError: '1h' })
  await rows.invalidate('a')
  await rows.get('a')
  source.failing = true
  clock.jump('2s')
  await expect(rows.get('a')).rejects.toThrow('down')
})

describe('capacity', () => {
  test('maxEntries evicts, and says so', async () => {
    const { cache, rows } = setUp({ maxEntries: 2 })
    const evicted: string[] = []
    cache.on('evict', ({ key }) => evicted.push(key))
    for (const key of ['a', 'b', 'a', 'c']) await rows.get(key)
    expect([evicted, rows.stats().entries, rows.stats().evictions]).toEqual([['b'], 2, 1])
  })

  test('maxBytes holds, and a larger value still reaches its caller', async () => {
    const { cache, rows } = setUp({
      maxBytes: 100,
      sizeOf: (value) => value.length,
      load: (n) => 'x'.repeat(n),
    })
    const oversized: number[] = []
    cache.on('oversized', ({ bytes }) => oversized.push(bytes))
    for (const size of ['40', '50', '30', '101']) expect(await rows.get(size)).toHaveLength(Number(size))
    expect([rows.stats().bytes, oversized]).toEqual([80, [101]])
  })

  test('expired entries are freed without being read', async () => {
    const { clock, rows } = setUp()
    await rows.getMany(Array.from({ length: 20_000 }, (_, i) => `k${i}`))
    await clock.advance('15s')
    expect(rows.stats().entries).toBe(0)
  })
})

test('events tell the story, and a faulty listener harms no read', async () => {
  const { cache, rows } = setUp()
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {})
  const story: string[] = []
  for (const type of ['hit', 'miss', 'load', 'invalidate', 'clear'] as const)
    cache.on(type, () => story.push(type))
  const stop = cache.on('hit', () => expect.unreachable())
  await rows.get('a')
  await rows.get('a')
  stop()
  await rows.get('a')
  await rows.write('a', () => {})
  await rows.clear()
  expect(story).toEqual(['miss', 'load', 'hit', 'hit', 'invalidate', 'clear'])
  expect(warn).toHaveBeenCalledTimes(1)
})

test('invalidations reach other caches on the same store and namespace', async () => {
  const [store, source] = [memoryStore(), versionedSource()]
  const [one, two, apart] = ['a', 'a', 'b'].map((namespace) =>
    createCache({ store, namespace }).resource('row', { maxStaleness: '1h', load: source.load }),
  )
  await Promise.all([two.get(1), apart.get(1)])
  await one.write(1, () => source.change(1))
  expect([await two.get(1), await apart.get(1)]).toEqual([2, 1])
})

test('fake timers work, even when installed after first use', async () => {
  const source = versionedSource()
  const rows = createCache().resource('row', { maxStaleness: '1h', load: source.load })
  await rows.get('a')
  vi.useFakeTimers()
  source.change('a')
  vi.advanceTimersByTime(3_000_000)
  expect(await rows.get('a')).toBe(1)
  vi.advanceTimersByTime(600_000)
  expect(await rows.get('a')).toBe(2)
  source.hold()
  const hanging = expect(rows.get('b')).rejects.toMatchObject({ code: 'LOAD_TIMEOUT' })
  await vi.advanceTimersByTimeAsync(30_000)
  await hanging
})

afterEach(() => {
  vi.useRealTimers()
  vi.restoreAllMocks()
})
