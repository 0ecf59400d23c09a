import * as Plot from '@observablehq/plot'
import type { Fleet, ResourceFigures } from '../operate/fleet.js'
import { ageOfBudget, fleetTable, formatRate, headline, remarks } from './fleet.js'
import { COLOURS, chart, html, htmlTable, legend, page } from './page.js'
import { formatRoughDuration, printable } from './terminal.js'

const RESOURCES_CHARTED = 20
/** A phone shows a chart of this width at its own size. */
const CHART_WIDTH = 360
const ROW_HEIGHT = 40
const LONGEST_LABEL = 26

const TIERS = [
  { label: 'Near hits', colour: COLOURS.green },
  { label: 'Redis hits', colour: COLOURS.blue },
  { label: 'Misses', colour: COLOURS.orange },
] as const
const AGES = [
  { label: 'Within the budget', colour: COLOURS.blue },
  { label: 'Past it', colour: COLOURS.red },
] as const

/** A bar whose parts are shares of its whole width. */
interface Bar {
  readonly name: string
  readonly figure: string
  readonly parts: readonly { share: number; colour: string }[]
}

/** Each name stands above its bar, so that a narrow screen loses no width to it. */
function barChart(description: string, bars: Bar[]) {
  const rows = bars.map((bar, row) => ({ ...bar, row }))
  const parts = rows.flatMap(({ row, parts }) => parts.map((part) => ({ row, ...part })))
  const label = ({ name }: Bar) =>
    name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL - 1)}…` : name
  const inset = { y: 'row', insetTop: 22, insetBottom: 4 }
  const text = { y: 'row', dy: -8, fontSize: 13 }
  return chart(description, {
    width: CHART_WIDTH,
    height: rows.length * ROW_HEIGHT,
    margin: 0,
    x: { domain: [0, 1], axis: null },
    y: { type: 'band', padding: 0, axis: null },
    color: { type: 'identity' },
    marks: [
      Plot.barX(rows, { ...inset, x: 1, fill: COLOURS.grey, fillOpacity: 0.2 }),
      Plot.barX(parts, { ...inset, x: 'share', fill: 'colour' }),
      Plot.text(rows, { ...text, x: 0, text: label, textAnchor: 'start' }),
      Plot.text(rows, { ...text, x: 1, text: 'figure', textAnchor: 'end' }),
    ],
  })
}

function tierBar(name: string, { recent }: ResourceFigures): Bar {
  const [near, redis] = [recent.nearHitRatio ?? 0, recent.redisHitRatio ?? 0]
  const shares = [near, redis, Math.max(0, 1 - near - redis)]
  const parts = TIERS.map(({ colour }, i) => ({ share: shares[i] as number, colour }))
  return { name, figure: `${formatRate(recent.readsPerSecond)} reads/s`, parts }
}

function ageBar(name: string, figures: ResourceFigures): Bar {
  const share = (figures.recent.oldestAgeMs ?? 0) / figures.budgetMs
  const parts = [{ share: Math.min(1, share), colour: AGES[share > 1 ? 1 : 0].colour }]
  return { name, figure: ageOfBudget(figures), parts }
}

function charts({ resources }: Fleet) {
  const read = Object.entries(resources).filter(([, { recent }]) => recent.nearHitRatio !== null)
  const bars = (bar: typeof ageBar) =>
    read.slice(0, RESOURCES_CHARTED).map(([name, figures]) => bar(printable(name), figures))
  const section = (title: string, key: Parameters<typeof legend>[0], bar: typeof ageBar) =>
    html`<section><h2>${title}</h2>${legend(key)}${barChart(title, bars(bar))}</section>`
  return (
    read.length > 0 &&
    html`<div class="beside">${section('Where reads were answered', TIERS, tierBar)}
${section('The oldest age served', AGES, ageBar)}</div>
${read.length > RESOURCES_CHARTED && html`<p class="soft">The charts show the ${RESOURCES_CHARTED} busiest resources.</p>`}`
  )
}

/** A table of this many columns would hide most of them on a phone, and these wrap. */
function resourceCards(fleet: Fleet) {
  const { columns, rows } = fleetTable(fleet)
  const figure = (cell: string, i: number) =>
    html`<div><dt class="soft">${columns[i + 1]?.title}</dt><dd>${printable(cell)}</dd></div>`
  return rows.map(
    ([name = '', ...cells]) =>
      html`<h3>${printable(name)}</h3><dl class="figures">${cells.map(figure)}</dl>\n`,
  )
}

function instanceTable({ reporters }: Fleet) {
  const figures = ['Process', 'Reads/s', 'Reported'].map((title) => ({ title, align: 'right' as const }))
  const rows = reporters.map(({ host, pid, readsPerSecond, reportedAgoMs }) => [
    host,
    String(pid),
    formatRate(readsPerSecond),
    `${formatRoughDuration(reportedAgoMs)} ago`,
  ])
  return htmlTable({ columns: [{ title: 'Host' }, ...figures], rows })
}

export function fleetPage(fleet: Fleet): string {
  const notes = remarks(fleet).map((remark) => html`<li><strong>${remark}</strong></li>`)
  return page(
    `The cache ${printable(fleet.namespace)}`,
    html`<p>${headline(fleet)}</p><p class="soft">Read at ${fleet.readAt.slice(0, 19).replace('T', ' ')} UTC.</p>
${notes.length > 0 && html`<ul>${notes}</ul>`}
${charts(fleet)}
<h2>Resources</h2>
<p class="soft">From each instance's latest report, which covers about 10 seconds. Near and Redis are the shares of reads that each answered. Stale is the share of hits that <code>verify</code> found to differ from the source, and Proof is the age of the feed's proof.</p>
${resourceCards(fleet)}
${fleet.instances > 0 && html`<h2>Instances</h2>${instanceTable(fleet)}`}`,
  )
}
