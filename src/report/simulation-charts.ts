import * as Plot from '@observablehq/plot'
import type { PolicyResult } from '../simulate/run.js'
import type { Simulation } from '../simulate/simulate.js'
import { formatDuration } from '../time/duration.js'
import { COLOURS, chart, type Markup } from './page.js'
import { formatCount } from './terminal.js'

const POLICY_COLOURS: Record<string, string> = {
  fixed: COLOURS.red,
  jitter: COLOURS.orange,
  level: COLOURS.blue,
  heat: COLOURS.purple,
  learned: COLOURS.green,
  follow: COLOURS.teal,
}
export const colourOf = ({ name }: { name: string }) => POLICY_COLOURS[name] ?? COLOURS.grey

const TIME_UNITS = [
  { name: 'days', ms: 86_400_000 },
  { name: 'hours', ms: 3_600_000 },
  { name: 'minutes', ms: 60_000 },
  { name: 'seconds', ms: 1000 },
]
/** The largest unit in which an axis of that length has several ticks. */
const unitFor = (spanMs: number) =>
  TIME_UNITS.find(({ ms }) => spanMs >= 4 * ms) ?? { name: 'seconds', ms: 1000 }

const percentTick = (share: number) => `${Number((share * 100).toPrecision(2))}%`

/** A row of its own for each policy, since their lines would hide one another. */
function rowPerPolicy(policies: readonly PolicyResult[], rowHeight: number) {
  return {
    height: 70 + policies.length * rowHeight,
    marginTop: 40,
    marginBottom: 40,
    marginLeft: 56,
    fy: { domain: policies.map(({ name }) => name), axis: null, padding: 0.28 },
  } satisfies Plot.PlotOptions
}

function rowTitles(policies: readonly PolicyResult[], text: (policy: PolicyResult) => string) {
  const placement = { frameAnchor: 'top-left', dx: 4, dy: -17 } as const
  return Plot.text(policies, {
    fy: 'name',
    text,
    fill: colourOf,
    fontWeight: 600,
    fontSize: 13,
    ...placement,
  })
}

export function loadsOverTime(
  { policies, durationMs }: Pick<Simulation, 'policies' | 'durationMs'>,
  title = ({ name, peakLoadsPerSecond }: PolicyResult) => `${name}: peak ${formatCount(peakLoadsPerSecond)}`,
): Markup {
  const unit = unitFor(durationMs)
  const steps = policies.flatMap(({ name, timeline: { binSeconds, peaks } }) =>
    [...peaks, 0].map((loads, bin) => ({ name, loads, time: (bin * binSeconds * 1000) / unit.ms })),
  )
  const highest = Math.max(2, ...policies.map(({ peakLoadsPerSecond }) => peakLoadsPerSecond))
  return chart('Source loads per second over time, for each policy', {
    ...rowPerPolicy(policies, policies.length > 2 ? 100 : 130),
    x: { label: `Time (${unit.name})` },
    y: { label: 'Loads per second', domain: [0, highest], ticks: 2, grid: true },
    marks: [
      Plot.areaY(steps, {
        x: 'time',
        y: 'loads',
        fy: 'name',
        fill: colourOf,
        fillOpacity: 0.5,
        curve: 'step-after',
      }),
      Plot.lineY(steps, {
        x: 'time',
        y: 'loads',
        fy: 'name',
        stroke: colourOf,
        strokeWidth: 1,
        curve: 'step-after',
      }),
      rowTitles(policies, title),
    ],
  })
}

/** Loads against stale reads. Where those are unknown, loads against the oldest age that is allowed or served. */
export function tradeOff({ policies, curve, budgetMs }: Simulation, target: number | null): Markup {
  const isKnown = policies.some(({ staleRatio }) => staleRatio !== null)
  const onCurve = curve.map((point) => ({ ...point, x: point.staleRatio ?? point.ttlMs }))
  const dots = policies.map((policy) => ({ ...policy, x: policy.staleRatio ?? budgetMs }))
  const widest = Math.max(isKnown ? 0.001 : 0, target ?? 0, ...[...onCurve, ...dots].map(({ x }) => x))
  const staleTicks = [0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1].filter(
    (tick) => tick <= widest,
  )
  const x: Plot.ScaleOptions = isKnown
    ? {
        label: 'Stale reads',
        type: 'sqrt',
        domain: [0, widest],
        ticks: staleTicks,
        tickFormat: percentTick,
      }
    : { label: 'TTL', type: 'point', tickFormat: formatDuration }
  const at = { x: 'x', y: 'loads' }
  // Short TTLs often come to the same figures, and their labels would pile up.
  const labelled = onCurve.filter(
    ({ x }, i) => Math.sqrt(onCurve[i + 1]?.x ?? Infinity) - Math.sqrt(x) > Math.sqrt(widest) / 40,
  )
  return chart(`Loads against ${isKnown ? 'stale reads' : 'TTL'}, with the curve of fixed TTLs`, {
    height: 380,
    marginTop: 36,
    marginBottom: 40,
    marginLeft: 72,
    x: { ...x, inset: 16, grid: true },
    y: { label: 'Loads', zero: true, grid: true, insetTop: 16, tickFormat: formatCount },
    marks: [
      isKnown && target !== null ? Plot.ruleX([target], { strokeDasharray: '4 3' }) : null,
      isKnown && target !== null
        ? Plot.text([target], { x: Plot.identity, text: () => 'target', frameAnchor: 'top', dx: 22 })
        : null,
      Plot.line(onCurve, { ...at, stroke: COLOURS.grey, marker: 'dot' }),
      isKnown
        ? Plot.text(labelled, {
            ...at,
            text: ({ ttlMs }) => formatDuration(ttlMs),
            fill: COLOURS.grey,
            dx: 4,
            textAnchor: 'start',
            dy: -10,
          })
        : null,
      // Rings of different sizes, so that policies with the same figures all show.
      ...dots.map((dot, i) =>
        Plot.dot([dot], { ...at, stroke: colourOf, strokeWidth: 2, r: 3 + 2 * (i % 3), title: 'name' }),
      ),
    ],
  })
}

export function agesServed({ policies, budgetMs, reads }: Simulation): Markup {
  const unit = unitFor(budgetMs)
  const budget = budgetMs / unit.ms
  const bars = policies.flatMap(({ name, hitsByAge }) =>
    hitsByAge.map((hits, step) => ({
      name,
      from: (budget * step) / hitsByAge.length,
      to: (budget * (step + 1)) / hitsByAge.length,
      share: hits / reads,
    })),
  )
  const highest = Math.max(0.01, ...bars.map(({ share }) => share))
  return chart('The ages of the values served, against the budget, for each policy', {
    ...rowPerPolicy(policies, 90),
    x: { label: `Age (${unit.name})`, domain: [0, budget * 1.12] },
    y: {
      label: 'Share of reads',
      type: 'sqrt',
      domain: [0, highest],
      ticks: [0, highest / 4, highest],
      tickFormat: percentTick,
      grid: true,
    },
    marks: [
      Plot.rectY(bars, { x1: 'from', x2: 'to', y: 'share', fy: 'name', fill: colourOf, insetRight: 1 }),
      Plot.ruleY([0], { strokeOpacity: 0.4 }),
      Plot.ruleX([budget], { strokeDasharray: '4 3' }),
      Plot.text([budget], {
        x: Plot.identity,
        text: () => 'budget',
        frameAnchor: 'top',
        textAnchor: 'start',
        dx: 6,
      }),
      rowTitles(policies, ({ name }) => name),
    ],
  })
}
