import express from 'express'
import fc from 'fast-check'
import CachePolicy from 'http-cache-semantics'
import { createCache } from 'stalebound'
import { cacheHeaders } from 'stalebound/http'
import { ManualClock } from 'stalebound/testing'
import { expect, test } from 'vitest'
import { listen, STORE_KINDS, uniqueName, useStores } from './support.js'

const stores = useStores()
const REQUEST = { method: 'GET', url: '/', headers: {} }
const entryWith = (more = {}) => ({
  value: 1,
  ageMs: 0,
  remainingMs: 60_000,
  source: 'memory',
  stale: false,
  ...more,
})

/** A browser's or a CDN's copy of a response, on the given clock. */
function copyOf(headers, shared, clock) {
  class Copy extends CachePolicy {
    now() {
      return clock.now()
    }
  }
  return new Copy(REQUEST, { status: 200, headers: Object.fromEntries(new Headers(headers)) }, { shared })
}

test('a CDN and a browser behind it keep a value for nearly the whole budget, and never past it', async () => {
  const share = fc.double({ min: 0, max: 1, noNaN: true })
  const scenario = fc.record({
    budgetMs: fc.integer({ min: 1, max: 600_000 }),
    lagMs: fc.integer({ min: 0, max: 5000 }),
    inCache: share,
    inCdn: share,
    transitMs: fc.integer({ min: 0, max: 250 }),
  })
  let relayed = 0
  const property = fc.asyncProperty(scenario, async ({ budgetMs, lagMs, inCache, inCdn, transitMs }) => {
    const clock = new ManualClock(Date.UTC(2030, 0))
    const wait = (ms) => clock.advance({ milliseconds: Math.floor(ms) })
    const resource = createCache({ clock }).resource('page', {
      maxStaleness: { milliseconds: budgetMs + lagMs },
      lag: { milliseconds: lagMs },
      refreshAhead: false,
      load: () => clock.now(),
    })
    await resource.get(1)
    await wait(inCache * budgetMs)
    const entry = await resource.getEntry(1)
    const deadline = entry.value + budgetMs
    const headers = cacheHeaders(entry, { scope: 'public' })
    await wait(transitMs)
    const cdn = copyOf(headers, true, clock)
    expect(clock.now() + cdn.timeToLive()).toBeGreaterThan(deadline - 2000)
    await wait(inCdn * cdn.timeToLive())
    const copies = [cdn]
    if (!cdn.stale()) {
      const passedOn = cdn.responseHeaders()
      await wait(transitMs)
      copies.push(copyOf(passedOn, false, clock))
      relayed++
    }
    await wait(Math.max(0, deadline - clock.now()))
    for (const copy of copies) {
      expect(copy.stale()).toBe(true)
      expect(
        copy.satisfiesWithoutRevalidation({ ...REQUEST, headers: { 'cache-control': 'max-stale' } }),
      ).toBe(false)
    }
  })
  await fc.assert(property, { seed: 7, numRuns: 300 })
  expect(relayed).toBeGreaterThan(50)
})

test.each(STORE_KINDS)('by default only a browser may keep the response, on %s', async (kind) => {
  const cache = createCache({
    store: stores.open(kind),
    namespace: uniqueName(),
    near: kind === 'redis' ? false : undefined,
  })
  const pages = cache.resource('page', { maxStaleness: '1h', load: () => 'text' })
  const url = await listen(
    express().get('/', async (_request, response) => {
      const entry = await pages.getEntry(1)
      response.set(cacheHeaders(entry)).send(entry.value)
    }),
  )
  const { headers } = await fetch(url)
  expect(headers.get('cache-status')).toMatch(/^stalebound; fwd=miss; ttl=3\d{3}$/)
  expect(copyOf(headers, true, Date).storable()).toBe(false)
  expect(copyOf(headers, false, Date).timeToLive()).toBeGreaterThan(3_500_000)
  await expect
    .poll(async () => (await fetch(url)).headers.get('cache-status'), { timeout: 20_000 })
    .toContain(`stalebound; hit; detail=${kind}; ttl=3`)
})

test('what staleIfError served is not stored', async () => {
  const clock = new ManualClock()
  const load = () => (clock.now() === startedAt ? 'text' : Promise.reject(new Error('down')))
  const startedAt = clock.now()
  const pages = createCache({ clock }).resource('page', { maxStaleness: '1m', staleIfError: '1h', load })
  await pages.get(1)
  await clock.advance('2m')
  const headers = cacheHeaders([entryWith(), await pages.getEntry(1)], { scope: 'public' })
  expect(headers['Cache-Status']).toBe('stalebound; fwd=stale; detail=stale-if-error')
  expect(copyOf(headers, false, clock).storable()).toBe(false)
})

test('the part with the least time left decides, under the cap and the margin', () => {
  const parts = [entryWith({ source: 'load' }), entryWith({ remainingMs: 10_900 })]
  expect(cacheHeaders(parts, { name: 'shop' })).toEqual({
    'Cache-Control': 'private, max-age=9, must-revalidate',
    'Cache-Status': 'shop; fwd=miss; ttl=10',
  })
  expect(cacheHeaders(parts, { margin: '0s' })['Cache-Control']).toContain('max-age=10,')
  expect(cacheHeaders(parts, { maxAge: '0s' })['Cache-Control']).toContain('max-age=0,')
  expect(cacheHeaders([])['Cache-Control']).toBe('no-store')
})

test.each([
  [Promise.resolve(entryWith()), {}, 'awaited result of getEntry'],
  [undefined, {}, 'awaited result of getEntry'],
  [entryWith(), { public: true }, 'unknown option "public"'],
  [entryWith(), { scope: 'shared' }, 'scope must be'],
  [entryWith(), { maxAge: 60 }, 'maxAge'],
  [entryWith(), { name: 'a\r\nb' }, 'name must be'],
])('refuses wrong arguments (%#)', (entry, options, message) => {
  expect(() => cacheHeaders(entry, options)).toThrow(message)
})

test('nobody downstream may keep a strong value', async () => {
  const stock = createCache().resource('stock', { maxStaleness: '1h', consistency: 'strong', load: () => 3 })
  for (const entry of [await stock.getEntry(1), await stock.getEntry(1)]) {
    expect(cacheHeaders([entryWith(), entry])['Cache-Control']).toContain('max-age=0,')
  }
})
