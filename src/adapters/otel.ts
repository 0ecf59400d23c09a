import {
  type Attributes,
  type BatchObservableCallback,
  type Meter,
  type MeterProvider,
  metrics,
  type ObservableCallback,
  SpanStatusCode,
  type Tracer,
  type TracerProvider,
  trace,
} from '@opentelemetry/api'
import type { Cache, CacheEventOf, ResourceStats } from '../index.js'
import { checkCount, checkFunction, checkOptionNames } from '../options.js'
import { checkCache, stopAll } from './observing.js'

/** The options of `instrument`. */
export interface InstrumentOptions {
  /** Default: the global one, which must be registered first. */
  meterProvider?: MeterProvider | undefined
  /** Default: the global one. */
  tracerProvider?: TracerProvider | undefined
  /** Added to every metric and span, as to tell two caches apart. */
  attributes?: Attributes | undefined
  /** The age of one hit in this many, on average, goes in the histogram. Default: 100. */
  sampleAgeEvery?: number | undefined
}

type Label = (resource: string) => Attributes
type Stat = [name: string, unit: string, description: string, read: (s: ResourceStats) => number | undefined]

const COUNTERS: Stat[] = [
  ['hits', '{read}', 'Reads answered from memory or Redis.', (s) => s.hits],
  ['misses', '{read}', 'Reads that waited for a load.', (s) => s.misses],
  ['loads', '{key}', 'Keys asked of the source.', (s) => s.loads],
  ['load.errors', '{key}', 'Keys whose load failed.', (s) => s.loadErrors],
  ['refreshes', '{key}', 'Loads that began in the background.', (s) => s.refreshes],
  ['evictions', '{entry}', 'Live entries pushed out for room.', (s) => s.evictions],
  ['stale.served', '{read}', 'Reads that staleIfError answered.', (s) => s.staleServed],
  ['verified', '{read}', 'Hits that verify compared with the source.', (s) => s.verified],
  [
    'mismatches',
    '{read}',
    'Differences from the source that the promises do not allow.',
    (s) => s.mismatches,
  ],
]
const GAUGES: Stat[] = [
  ['entries', '{entry}', 'Entries in this process.', (s) => s.entries],
  ['age.oldest', 's', 'The greatest age of any answer so far.', (s) => s.oldestAgeServedMs / 1000],
  [
    'stale.ratio',
    '1',
    'The estimated share of reads that were out of date.',
    (s) => (s.staleRatioDoubt === undefined ? s.estimatedStaleRatio : undefined),
  ],
  ['stale.measured', '1', 'The share of verified hits that were out of date.', (s) => s.measuredStaleRatio],
  ['proof.age', 's', "The age of the feed's latest proof.", (s) => s.proofAgeMs && s.proofAgeMs / 1000],
]
const LOAD_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30]
const AGE_SECONDS = [0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 21_600, 86_400]

/** The cache counts these anyway, so they are read at collection and cost a hit nothing. */
function observeStats(cache: Cache<boolean>, meter: Meter, label: Label): () => void {
  const observe = (stats: Stat[], create: 'createObservableCounter' | 'createObservableGauge') =>
    stats.map(([name, unit, description, read]) => ({
      metric: meter[create](`stalebound.${name}`, { unit, description }),
      read,
    }))
  const all = [...observe(COUNTERS, 'createObservableCounter'), ...observe(GAUGES, 'createObservableGauge')]
  const collect: BatchObservableCallback = (result) => {
    for (const [resource, stats] of Object.entries(cache.stats())) {
      for (const { metric, read } of all) {
        const value = read(stats)
        if (value !== undefined) result.observe(metric, value, label(resource))
      }
    }
  }
  const observables = all.map(({ metric }) => metric)
  meter.addBatchObservableCallback(collect, observables)
  return () => meter.removeBatchObservableCallback(collect, observables)
}

/** The SDK repeats a series' last value for ever, so a state that has ended must be set to 0. */
function observeProofs(cache: Cache<boolean>, meter: Meter, label: Label): () => void {
  const description = "1 for the present state of a feed's proof: proved, or the reason why there is none."
  const gauge = meter.createObservableGauge('stalebound.proof', { unit: '{state}', description })
  const statesSeen = new Map<string, Set<string>>()
  const collect: ObservableCallback = (result) => {
    for (const [resource, { proofAgeMs, noProofReason }] of Object.entries(cache.stats())) {
      const present = proofAgeMs === undefined ? noProofReason : 'proved'
      if (present !== undefined)
        statesSeen.set(resource, (statesSeen.get(resource) ?? new Set(['proved'])).add(present))
      for (const state of statesSeen.get(resource) ?? [])
        result.observe(Number(state === present), { ...label(resource), 'stalebound.state': state })
    }
  }
  gauge.addCallback(collect)
  return () => gauge.removeCallback(collect)
}

function secondsHistogram(meter: Meter, name: string, description: string, boundaries: number[]) {
  return meter.createHistogram(name, {
    unit: 's',
    description,
    advice: { explicitBucketBoundaries: boundaries },
  })
}

/** Recording takes many times as long as a hit. The gaps are random, so no rhythm of reads hides a resource. */
function sampleAges(cache: Cache<boolean>, meter: Meter, label: Label, every: number): () => void {
  const ages = secondsHistogram(meter, 'stalebound.age', 'The ages of a sample of hits.', AGE_SECONDS)
  const nextGap = () => 1 + Math.floor(Math.random() * (2 * every - 1))
  let untilSample = nextGap()
  return cache.on('hit', ({ resource, ageMs }) => {
    if (--untilSample > 0) return
    untilSample = nextGap()
    ages.record(ageMs / 1000, label(resource))
  })
}

const errorType = (error: unknown) => ({ 'error.type': error instanceof Error ? error.name : '_OTHER' })

function timeLoads(cache: Cache<boolean>, meter: Meter, label: Label): () => void {
  const times = secondsHistogram(meter, 'stalebound.load.duration', "Each key's load time.", LOAD_SECONDS)
  const record = ({ resource, durationMs }: CacheEventOf<'load' | 'load-error'>, more?: Attributes) =>
    times.record(durationMs / 1000, { ...label(resource), ...more })
  return stopAll([
    cache.on('load', (event) => record(event)),
    cache.on('load-error', (event) => record(event, errorType(event.error))),
  ])
}

function countStoreFaults(
  cache: Cache<boolean>,
  meter: Meter,
  attributes: Attributes | undefined,
): () => void {
  const count = (type: 'store-error' | 'store-down', name: string, unit: string, description: string) => {
    const counter = meter.createCounter(`stalebound.store.${name}`, { unit, description })
    counter.add(0, attributes)
    return cache.on(type, () => counter.add(1, attributes))
  }
  return stopAll([
    count('store-error', 'errors', '{error}', 'Failures that the Redis store reported.'),
    count('store-down', 'outages', '{outage}', 'Times that a shard was given up on.'),
  ])
}

function traceLoads(cache: Cache<boolean>, tracer: Tracer, label: Label): () => void {
  return cache.wrapLoads(({ resource, keyCount, background }, load) => {
    const attributes = {
      ...label(resource),
      'stalebound.keys': keyCount,
      'stalebound.background': background,
    }
    return tracer.startActiveSpan(`load ${resource}`, { attributes }, async (span) => {
      try {
        return await load()
      } catch (error) {
        // Only the type, since a loader's message may quote a key or a value.
        span.setAttributes(errorType(error)).setStatus({ code: SpanStatusCode.ERROR })
        throw error
      } finally {
        span.end()
      }
    })
  })
}

/**
 * Reports the cache's metrics, and a span for each load, to OpenTelemetry until the returned function is
 * called. They are labelled by resource, never by key.
 */
export function instrument(cache: Cache<boolean>, options: InstrumentOptions = {}): () => void {
  checkCache('instrument', cache)
  checkOptionNames('instrument', options, ['meterProvider', 'tracerProvider', 'attributes', 'sampleAgeEvery'])
  const { meterProvider = metrics, tracerProvider = trace, attributes, sampleAgeEvery = 100 } = options
  checkCount('instrument: sampleAgeEvery', sampleAgeEvery)
  checkFunction('instrument: meterProvider.getMeter', meterProvider?.getMeter)
  checkFunction('instrument: tracerProvider.getTracer', tracerProvider?.getTracer)
  const meter = meterProvider.getMeter('stalebound')
  const label: Label = (resource) => ({ ...attributes, 'stalebound.resource': resource })
  return stopAll([
    observeStats(cache, meter, label),
    observeProofs(cache, meter, label),
    sampleAges(cache, meter, label, sampleAgeEvery),
    timeLoads(cache, meter, label),
    countStoreFaults(cache, meter, attributes),
    traceLoads(cache, tracerProvider.getTracer('stalebound'), label),
  ])
}
