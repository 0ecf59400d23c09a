import { execFile } from 'node:child_process'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus'
import { MeterProvider } from '@opentelemetry/sdk-metrics'
import { createCache } from 'stalebound'
import { instrument } from 'stalebound/otel'
import { ManualClock } from 'stalebound/testing'
import { beforeAll, expect, test } from 'vitest'
import { serverCommand } from '../../scripts/install-servers.js'
import { range } from '../cache/fleet.js'
import { fakeDatabase } from '../follow/database.js'
import { availableFlavors } from '../support/servers.js'

const hasPromtool = (await availableFlavors(['promtool'])).length > 0
const MINUTES = { trouble: 2, mended: 9, end: 16 }

/** Each series' value at each minute's scrape. */
const scraped = new Map<string, string[]>()

/** Three resources get into trouble, and two of those are mended. One is broken before any scrape, and one never. */
beforeAll(async () => {
  const [clock, db] = [new ManualClock(), fakeDatabase()]
  const [sound, failing] = [db.connect(), fakeDatabase().connect()]
  const cache = createCache({ clock })
  const exporter = new PrometheusExporter({ preventServerStart: true })
  instrument(cache, { meterProvider: new MeterProvider({ readers: [exporter] }) })
  cache.on('warning', () => {})
  const declare = (name, own) =>
    cache.resource(name, { maxStaleness: '2s', verify: '100%', load: (id) => db.read(name, id), ...own })
  let isSourceDown = false
  const resources = [
    declare('well', { follows: sound.feed.rows('well', 'id') }),
    declare('unseen', { follows: sound.feed.rows('unseen', 'id') }),
    declare('early', { follows: sound.feed.rows('early', 'id') }),
    declare('unproved', { follows: failing.feed.rows('unproved', 'id') }),
    declare('failing', { staleIfError: '1h', load: () => (isSourceDown ? Promise.reject(new Error()) : 1) }),
  ]
  async function readFor(seconds: number) {
    for (const _ of range(seconds))
      await Promise.all([...resources.map((resource) => resource.get(1)), clock.advance('1s')])
  }
  await readFor(5)
  db.changeUnseen('early', 1)
  for (const minute of range(MINUTES.end + 1)) {
    if (minute === MINUTES.trouble) db.changeUnseen('unseen', 1)
    isSourceDown = minute >= MINUTES.trouble && minute < MINUTES.mended
    failing.before = isSourceDown ? () => Promise.reject(new Error()) : undefined
    db.change('well', 1)
    await readFor(20)
    const text = new PrometheusSerializer().serialize((await exporter.collect()).resourceMetrics)
    for (const [, series, value] of text.matchAll(/^(stalebound_\S+) (\S+)$/gm)) {
      if (!scraped.has(series))
        scraped.set(
          series,
          range(MINUTES.end + 1).map(() => '_'),
        )
      scraped.get(series)![minute] = value
    }
  }
  await cache.close()
})

const valuesOf = (name: string, ...labels: string[]) =>
  [...scraped].find(
    ([series]) => series.startsWith(`${name}{`) && labels.every((label) => series.includes(`"${label}"`)),
  )?.[1]

test("the proof's gauge has its reason, and goes back to 0 for a reason that has ended", () => {
  expect(valuesOf('stalebound_proof', 'unproved', 'proved')?.join('')).toBe('11000000011111111')
  expect(valuesOf('stalebound_proof', 'unproved', 'feed-failed')?.join('')).toBe('__111111100000000')
  expect(valuesOf('stalebound_proof', 'unseen', 'mismatch')?.[MINUTES.trouble]).toBe('1')
  expect(valuesOf('stalebound_proof', 'failing')).toBeUndefined()
  expect(Number(valuesOf('stalebound_proof_age', 'well')?.at(-1))).toBeLessThan(1)
  expect(Number(valuesOf('stalebound_stale_measured', 'unseen')?.at(-1))).toBeGreaterThan(0)
  expect(Number(valuesOf('stalebound_verified_total', 'well')?.at(-1))).toBeGreaterThan(100)
})

test.runIf(hasPromtool)(
  "promtool finds that the on-call page's alerts fire and end",
  async ({ onTestFinished }) => {
    const folder = mkdtempSync(join(tmpdir(), 'stalebound-alerts-'))
    onTestFinished(() => rmSync(folder, { recursive: true }))
    const firing = (minute: number, alerts: string[][]) => ({
      expr: 'count by (alertname, stalebound_resource) (ALERTS{alertstate="firing"})',
      eval_time: `${minute}m`,
      exp_samples: alerts.map(([alert, resource]) => ({
        labels: `{alertname="${alert}",stalebound_resource="${resource}"}`,
        value: 1,
      })),
    })
    const unproved = (...resources) => resources.map((resource) => ['CacheFeedHasNoProof', resource])
    const tests = [
      {
        input_series: [...scraped].map(([series, values]) => ({ series, values: values.join(' ') })),
        promql_expr_test: [
          firing(1, [['CacheBoundBroken', 'early']]),
          firing(8, [
            ['CacheBoundBroken', 'early'],
            ['CacheBoundBroken', 'unseen'],
            ['CacheServesPastBudget', 'failing'],
            ...unproved('early', 'unseen', 'unproved'),
          ]),
          // A feed that was proved wrong is not trusted again.
          firing(MINUTES.end, unproved('early', 'unseen')),
        ],
      },
    ]
    const [, rules] = /```yaml\n(.*?)```/s.exec(readFileSync('docs/on-call.md', 'utf8'))!
    writeFileSync(join(folder, 'rules.yml'), rules)
    writeFileSync(join(folder, 'test.yml'), JSON.stringify({ rule_files: ['rules.yml'], tests }))
    const [program, ...leading] = await serverCommand('promtool')
    const { stdout, stderr } = await promisify(execFile)(program, [...leading, 'test', 'rules', 'test.yml'], {
      cwd: folder,
    }).catch((error) => error)
    expect(stdout + stderr).toContain('SUCCESS')
  },
)
