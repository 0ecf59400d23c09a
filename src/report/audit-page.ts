import * as Plot from '@observablehq/plot'
import type { AuditResult, Finding } from '../audit/result.js'
import { parseDuration } from '../time/duration.js'
import { alike, patternTable, scope, verdict } from './audit.js'
import { COLOURS, chart, html, htmlTable, legend, page } from './page.js'
import { formatCount, formatRoughDuration, plural, printable } from './terminal.js'

const PATTERNS_SHOWN = 200
const TICKS_MS = '1s 10s 1m 10m 1h 6h 1d 7d 30d'.split(' ').map((tick) => parseDuration('tick', tick))

function forecastChart({ forecast, findings }: AuditResult) {
  const last = forecast.at(-1)
  if (last === undefined) return html`<p>No key expires within 48 days.</p>`
  const cliffs = findings.flatMap(({ inMs, spanMs = 0 }) => (inMs === undefined ? [] : [{ inMs, spanMs }]))
  const spans = forecast.map((span) => ({
    ...span,
    isCliff: cliffs.some(({ inMs, spanMs }) => inMs < span.toMs && inMs + spanMs > span.fromMs),
  }))
  // The axis is logarithmic, so the first second is drawn from its middle.
  const start = (fromMs: number) => Math.max(fromMs, 500)
  const domain = [start((forecast[0] ?? last).fromMs) / 4, last.toMs * 3].map((ms) => Math.max(ms, 500))
  const ticks = TICKS_MS.filter((ms) => ms >= (domain[0] as number) && ms <= (domain[1] as number))
  const peak = Math.max(5, ...spans.map(({ peakPerSecond }) => peakPerSecond))
  const svg = chart('The most keys that expire in one second, over time', {
    height: 300,
    marginLeft: 60,
    marginTop: 30,
    marginBottom: 44,
    x: { type: 'log', domain },
    y: { domain: [0, peak], nice: true, grid: true, ticks: 5, label: 'Keys expiring in the busiest second' },
    marks: [
      // A logarithmic scale's own axis would label only the powers of ten.
      Plot.axisX(ticks, { text: (ms) => formatRoughDuration(ms), label: 'Time after the audit began' }),
      Plot.rectY(spans, {
        x1: ({ fromMs }) => start(fromMs),
        x2: 'toMs',
        y: 'peakPerSecond',
        fill: ({ isCliff }) => (isCliff ? COLOURS.red : COLOURS.blue),
        title: ({ fromMs, toMs, keys, peakPerSecond }) =>
          `${formatRoughDuration(fromMs)} to ${formatRoughDuration(toMs)}: ${plural(keys, 'key')}, at most ${formatCount(peakPerSecond)} in a second`,
      }),
      Plot.ruleY([0]),
    ],
  })
  const colours = [
    { label: 'Expiries', colour: COLOURS.blue },
    { label: 'A reported cliff', colour: COLOURS.red },
  ]
  return html`${cliffs.length > 0 && legend(colours)}${svg}`
}

function findingsSection(findings: [Finding, ...Finding[]]) {
  const [{ rule, message, fix }] = findings
  const items = findings.map(
    ({ pattern, keys }) => html`<li><code>${printable(pattern)}</code>: ${plural(keys, 'key')}</li>`,
  )
  return html`<section><h3>${rule}</h3><ul>${items}</ul>
<p>${printable(message)}</p><p><strong>Fix:</strong> ${fix}</p></section>\n`
}

export function auditPage(result: AuditResult): string {
  const { findings, passed, skipped, notes, patterns, startedAt } = result
  return page(
    'TTL audit',
    html`<p><strong>${verdict(result)}</strong> ${scope(result)}, at ${startedAt.slice(0, 19).replace('T', ' ')} UTC.</p>
<h2>Expiry forecast</h2>
<p class="soft">When the present keys expire, if nothing renews them. Each bar is the busiest second of its span.</p>
${forecastChart(result)}
${findings.length > 0 && html`<h2>Findings</h2>${alike(findings).map(findingsSection)}`}
<h2>Checks</h2>
<ul>${passed.length > 0 && html`<li>Passed: ${passed.join(', ')}.</li>`}
${skipped.map(({ rule, reason }) => html`<li><strong>Skipped:</strong> ${rule}. ${reason}</li>`)}
${notes.map((note) => html`<li class="soft">${printable(note)}</li>`)}</ul>
<h2>Patterns</h2>
<p class="soft">Memory is estimated from a sample. TTLs are the time that the keys had left.</p>
${htmlTable(patternTable(patterns, PATTERNS_SHOWN))}`,
  )
}
