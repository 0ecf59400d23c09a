import { formatDuration } from '../time/duration.js'
import { COLOURS, html, htmlTable, legend, page } from './page.js'
import {
  notes,
  optionsToPaste,
  overview,
  resultsTable,
  type SimulationReport,
  savings,
} from './simulation.js'
import { agesServed, colourOf, loadsOverTime, tradeOff } from './simulation-charts.js'
import { printable } from './terminal.js'

export function simulationPage(report: SimulationReport): string {
  const { policies, recommendation } = report
  const binSeconds = policies[0]?.timeline.binSeconds ?? 1
  const isStalenessKnown = policies.some(({ staleReads }) => staleReads !== null)
  const entries = policies.map((policy) => ({ label: policy.name, colour: colourOf(policy) }))
  return page(
    'What each TTL policy costs',
    html`<p><strong>${printable(report.input)}</strong><br>${overview(report)}</p>
${htmlTable(resultsTable(report))}
${notes(report).map((note) => html`<p class="soft">${printable(note)}</p>`)}

<h2>Recommendation: ${recommendation.policy}</h2>
<pre>${optionsToPaste(report)}</pre>
${savings(report).map((sentence) => html`<p>${sentence}</p>`)}

<h2>Source loads over time</h2>
<p class="soft">Tall, regular spikes are keys that expire together.
${binSeconds > 1 && `Each step shows the busiest second in ${formatDuration(binSeconds * 1000)}.`}</p>
${loadsOverTime(report)}

<h2>Loads against ${isStalenessKnown ? 'stale reads' : 'TTL'}</h2>
<p class="soft">${
      isStalenessKnown
        ? 'A policy below the curve needs fewer loads than any fixed TTL that is as fresh.'
        : 'Stale reads are unknown, so this shows only what a shorter TTL costs. The policies stand at their cap.'
    }</p>
${legend([...entries, { label: 'one TTL for all keys', colour: COLOURS.grey }])}
${tradeOff(report, report.targetStaleRatio)}

<h2>Ages served</h2>
<p class="soft">How old the value was, for the reads that the cache answered.</p>
${agesServed(report)}`,
  )
}
