import { subscribe, tracingChannel, unsubscribe } from 'node:diagnostics_channel'
import { SpanStatusCode, trace } from '@opentelemetry/api'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node'
import { createCache } from 'stalebound'
import { publishDiagnostics } from 'stalebound/diagnostics'
import { instrument } from 'stalebound/otel'
import { ManualClock } from 'stalebound/testing'
import { beforeEach, expect, onTestFinished, test } from 'vitest'
import { STORE_KINDS, uniqueName, useStores } from './support.js'

const stores = useStores()
const spans = new InMemorySpanExporter()
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] }).register()
beforeEach(() => spans.reset())

class Reader extends MetricReader {
  async onShutdown() {}
  async onForceFlush() {}
}

function observe(cache, options = {}) {
  const reader = new Reader()
  const stop = instrument(cache, { meterProvider: new MeterProvider({ readers: [reader] }), ...options })
  async function collect() {
    const { resourceMetrics, errors } = await reader.collect()
    expect(errors).toEqual([])
    const all = resourceMetrics.scopeMetrics.flatMap(({ metrics }) => metrics)
    return Object.fromEntries(
      all.map(({ descriptor, dataPoints }) => [descriptor.name.replace('stalebound.', ''), dataPoints]),
    )
  }
  return { stop, collect }
}

const load = (key) => (key === 'secret-bad' ? Promise.reject(new RangeError(`No ${key}`)) : 'secret-value')

test.each(STORE_KINDS)('counts reads and loads by resource, and names no key, on %s', async (kind) => {
  const cache = createCache({ store: stores.open(kind), namespace: uniqueName() })
  const { collect } = observe(cache, { attributes: { cache: 'main' }, sampleAgeEvery: 1 })
  const users = cache.resource('user', { maxStaleness: '1h', load })
  for (const key of ['secret-1', 'secret-2']) await users.set(key, 'secret-value')
  for (const key of ['secret-1', 'secret-2', 'secret-1', 'secret-3']) await users.get(key)
  await expect(users.get('secret-bad')).rejects.toThrow(RangeError)

  const attributes = { cache: 'main', 'stalebound.resource': 'user' }
  const metrics = await collect()
  expect(metrics).toMatchObject({
    hits: [{ value: 3, attributes }],
    misses: [{ value: 2 }],
    loads: [{ value: 2 }],
    'load.errors': [{ value: 1 }],
    age: [{ value: { count: 3 }, attributes }],
    'load.duration': [{ value: { count: 1 } }, { attributes: { 'error.type': 'RangeError' } }],
    'store.errors': [{ value: 0 }],
  })
  const loads = spans
    .getFinishedSpans()
    .map(({ name, attributes, status, events }) => ({ name, attributes, status, events }))
  expect(loads).toMatchObject([
    {
      name: 'load user',
      attributes: { ...attributes, 'stalebound.keys': 1 },
      status: { code: SpanStatusCode.UNSET },
    },
    { attributes: { 'error.type': 'RangeError' }, status: { code: SpanStatusCode.ERROR } },
  ])
  expect(JSON.stringify([metrics, loads])).not.toContain('secret')
})

async function expectSpansToNest(kind) {
  const cache = createCache({ store: stores.open(kind), namespace: uniqueName() })
  observe(cache)
  const tracer = trace.getTracer('test')
  const users = cache.resource('user', {
    maxStaleness: '1h',
    load: (id) => tracer.startSpan(`query ${id}`).end(),
  })
  const request = (id) =>
    tracer.startActiveSpan(`request ${id}`, (span) => users.get(id).then(() => span.end()))
  await request(1)
  await Promise.all([request(2), request(3)])

  const all = spans.getFinishedSpans()
  const parentOf = (span) =>
    all.find((other) => other.spanContext().spanId === span?.parentSpanContext?.spanId)
  for (const id of [1, 2, 3]) {
    const loading = parentOf(all.find(({ name }) => name === `query ${id}`))
    expect([loading?.name, parentOf(loading)?.name]).toEqual(['load user', `request ${id}`])
  }
}

test('a load’s span lies between its own request’s and the query’s, in process', () =>
  expectSpansToNest('memory'))

test('a load’s span lies between its own request’s and the query’s, on Redis', () =>
  expectSpansToNest('redis'))

test('times and ages are in seconds, ages are sampled, and stopping ends it all', async () => {
  const clock = new ManualClock()
  const cache = createCache({ clock })
  const { collect, stop } = observe(cache)
  const users = cache.resource('user', { maxStaleness: '1h', load: () => clock.advance('250ms') })
  await users.get(1)
  await clock.advance('2s')
  for (let i = 0; i < 20_000; i++) await users.get(1)
  const metrics = await collect()
  expect(metrics).toMatchObject({
    'load.duration': [{ value: { sum: 0.25 } }],
    age: [{ value: { min: 2.25, max: 2.25 } }],
    'age.oldest': [{ value: 2.25 }],
  })
  expect(metrics.age[0].value.count).toSatisfy((count) => count > 100 && count < 400)

  stop()
  for (let i = 0; i < 500; i++) await users.get(2)
  expect(await collect()).toMatchObject({ hits: [{ value: 20_000 }], age: [{ value: metrics.age[0].value }] })
  expect(spans.getFinishedSpans()).toHaveLength(1)
})

test('reports the stale ratio of a learned resource, once it can be trusted', async () => {
  // The versions below depend on the date.
  const clock = new ManualClock(Date.UTC(2030, 0))
  let draws = 0
  const cache = createCache({ clock, random: () => (++draws * 0.618_033_988_7) % 1 })
  const { collect } = observe(cache)
  const version = (id) => Math.floor((clock.now() + id * 7919) / (100_000 + id * 3571))
  const prices = cache.resource('price', {
    maxStaleness: '1m',
    ttl: { strategy: 'learned', targetStaleRatio: '5%' },
    load: version,
  })
  expect((await collect())['stale.ratio'] ?? []).toEqual([])
  const ids = Array.from({ length: 30 }, (_, id) => id)
  for (let second = 0; second < 1500; second++) await prices.getMany(ids).then(() => clock.advance('1s'))
  const { estimatedStaleRatio, staleRatioDoubt } = prices.stats()
  expect([estimatedStaleRatio > 0, staleRatioDoubt]).toEqual([true, undefined])
  expect((await collect())['stale.ratio']).toMatchObject([{ value: estimatedStaleRatio }])
})

test('counts the store’s failures', async () => {
  const cache = createCache({ store: await stores.silent(), namespace: 'shop' })
  const { collect } = observe(cache)
  const users = cache.resource('user', { maxStaleness: '1h', load })
  let id = 0
  const outages = () => users.get(id++).then(async () => (await collect())['store.outages'][0].value)
  await expect.poll(outages, { timeout: 20_000 }).toBe(1)
  expect((await collect())['store.errors'][0].value).toBeGreaterThan(0)
})

test.each(STORE_KINDS)('diagnostics_channel carries events and loads until stopped, on %s', async (kind) => {
  const cache = createCache({ store: stores.open(kind), namespace: uniqueName() })
  const users = cache.resource('user', { maxStaleness: '1h', load })
  const heard: string[] = []
  const hear = ({ type, key }) => heard.push(`${type} ${key}`)
  for (const type of ['hit', 'miss', 'invalidate']) {
    subscribe(`stalebound:${type}`, hear)
    onTestFinished(() => void unsubscribe(`stalebound:${type}`, hear))
  }
  const tracing = {
    asyncEnd: ({ resource, result, error }) => heard.push(`${resource}: ${error?.name ?? result}`),
  }
  tracingChannel('stalebound:load').subscribe(tracing)
  onTestFinished(() => void tracingChannel('stalebound:load').unsubscribe(tracing))

  const stop = publishDiagnostics(cache)
  await users.get(1)
  await users.set(2, 'two')
  await users.get(2)
  await expect(users.get('secret-bad')).rejects.toThrow(RangeError)
  stop()
  await users.get(3)
  expect(heard).toEqual([
    'miss 1',
    'user: secret-value',
    'invalidate 2',
    'hit 2',
    'miss secret-bad',
    'user: RangeError',
  ])
})

test('both refuse wrong arguments', () => {
  const cache = createCache()
  const users = cache.resource('user', { maxStaleness: '1h', load })
  for (const start of [instrument, publishDiagnostics])
    expect(() => start(users)).toThrow('a cache from createCache')
  expect(() => instrument(cache, { meter: {} })).toThrow('unknown option "meter"')
  expect(() => instrument(cache, { meterProvider: {} })).toThrow('meterProvider.getMeter must be a function')
  expect(() => instrument(cache, { sampleAgeEvery: 0 })).toThrow('sampleAgeEvery')
})
