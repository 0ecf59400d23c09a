// In-process hits per second, with or without an observer, in its own process.
import { subscribe } from 'node:diagnostics_channel'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { type Cache, createCache } from 'stalebound'
import { publishDiagnostics } from 'stalebound/diagnostics'
import { instrument } from 'stalebound/otel'
import { callsPerSecond, serve } from '../suite.js'

class IdleReader extends MetricReader {
  protected async onShutdown() {}
  protected async onForceFlush() {}
}

const withSdk = (cache: Cache) =>
  instrument(cache, { meterProvider: new MeterProvider({ readers: [new IdleReader()] }) })

const OBSERVERS = {
  plain() {},
  OpenTelemetry: withSdk,
  diagnostics_channel(cache: Cache) {
    subscribe('stalebound:hit', () => {})
    publishDiagnostics(cache)
  },
  'both, stopped'(cache: Cache) {
    withSdk(cache)()
    publishDiagnostics(cache)()
  },
}

export type Observer = keyof typeof OBSERVERS

const KEYS = Array.from({ length: 1000 }, (_, i) => `user:${i}`)

await serve(async (observer: Observer) => {
  const cache = createCache()
  const users = cache.resource('user', { maxStaleness: '1h', load: (key: string) => ({ key }) })
  await users.getMany(KEYS)
  OBSERVERS[observer](cache)
  // In rounds, so that the harness's own cost does not shrink the ratio.
  const readAll = async () => {
    for (const key of KEYS) await users.get(key)
  }
  return KEYS.length * (await callsPerSecond(1, readAll))
})
