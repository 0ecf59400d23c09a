import { inspect } from 'node:util'
import { OTHER_LINES } from '../simulate/formats/format.js'
import { REFILLS } from '../simulate/formats/refills.js'
import type { TraceSummary } from '../simulate/read-trace.js'
import type { Recommendation } from '../simulate/recommend.js'
import type { PolicyResult } from '../simulate/run.js'
import type { Simulation } from '../simulate/simulate.js'
import { formatDuration } from '../time/duration.js'
import {
  formatCount,
  formatPercent,
  formatRoughDuration,
  jsonText,
  plural,
  type Table,
  textTable,
  wrap,
} from './terminal.js'

/** All that `stalebound simulate` found. */
export interface SimulationReport extends Simulation {
  /** The file or the scenario. */
  input: string
  /** Null for a scenario. */
  trace: TraceSummary | null
  /** The share of all keys that the figures cover. */
  sample: number
  targetStaleRatio: number | null
  recommendation: Recommendation
}

export function overview({ reads, writes, keys, durationMs, budgetMs }: SimulationReport): string {
  return (
    `${plural(reads, 'read')} and ${plural(writes, 'write')} of ${plural(keys, 'key')} ` +
    `over ${formatRoughDuration(durationMs)}, with a budget of ${formatDuration(budgetMs)}.`
  )
}

function recommendedResult({ policies, curve, recommendation }: SimulationReport): PolicyResult {
  return [...policies, ...curve].find(({ name }) => name === recommendation.policy) as PolicyResult
}

export function resultsTable(report: SimulationReport): Table {
  const figures = ['Loads', 'Hit ratio', 'Stale reads', 'Peak loads/s', 'Peak reloads/s', 'Oldest age']
  return {
    columns: [{ title: 'Policy' }, ...figures.map((title) => ({ title, align: 'right' as const }))],
    rows: [...new Set([...report.policies, recommendedResult(report)])].map((result) => [
      result.name,
      formatCount(result.loads),
      formatPercent(result.hitRatio),
      result.staleReads === null
        ? 'unknown'
        : `${formatCount(result.staleReads)} (${formatPercent(result.staleRatio ?? 0)})`,
      formatCount(result.peakLoadsPerSecond),
      formatCount(result.peakReloadsPerSecond),
      formatRoughDuration(result.oldestAgeMs),
    ]),
  }
}

/** What became of the lines that were not replayed as they stood. */
export function traceNotes(trace: TraceSummary): string[] {
  const { reordered, badLines, badLineCount, droppedByRecorder } = trace
  const where = (what: string) => (what === OTHER_LINES ? `, first on line ${trace.firstOtherLine}` : '')
  const ignored = Object.entries(trace.ignored).map(
    ([what, count]) => `${what} (${formatCount(count)}${where(what)})`,
  )
  const fields = Object.entries(trace.fields ?? {}).map(
    ([part, name]) => `${JSON.stringify(name)} as the ${part}`,
  )
  return [
    fields.length > 0 && `Read ${fields.join(', ')}.`,
    ignored.length > 0 && `Not replayed: ${ignored.join(', ')}.`,
    REFILLS in trace.ignored && 'A refill may carry a change, so stale reads can be understated.',
    reordered > 0 && `Put back in time order: ${plural(reordered, 'event')}.`,
    droppedByRecorder > 0 && `The recording lost ${plural(droppedByRecorder, 'row')} to a slow stream.`,
    badLineCount > 0 &&
      `Skipped ${plural(badLineCount, 'bad line')}${badLineCount > badLines.length ? ', starting with' : ''}:`,
    ...badLines.map(({ line, cause }) => `Line ${line}: ${cause}`),
  ].filter((note) => note !== false)
}

/** What a reader must know to trust the figures. */
export function notes(report: SimulationReport): string[] {
  const { writes, changesEveryMs, warmUpMs, sample, durationMs, budgetMs, trace } = report
  return [
    writes === 0 &&
      changesEveryMs === null &&
      'Staleness is unknown, since the trace shows no changes. Supply a model, such as --changes-every 10m.',
    changesEveryMs !== null &&
      `Stale reads rest on a model: each key changes at random, every ${formatDuration(changesEveryMs)} on average.`,
    durationMs < budgetMs && 'The trace is shorter than the budget, so it says little about expiry.',
    writes > 0 &&
      trace?.recordedVersion === 1 &&
      'A recording from release 0.1.0 does not say which writes the cache was told of. If all, use --invalidate-on-write.',
    warmUpMs > 0 && `Peaks leave out the first ${formatDuration(warmUpMs)}, while the cache fills.`,
    sample < 1 && `Counts and peaks are for a sample of ${formatPercent(sample)} of the keys.`,
    ...(trace ? traceNotes(trace) : []),
  ].filter((note) => note !== false)
}

export function optionsToPaste({ recommendation }: SimulationReport): string {
  return Object.entries(recommendation.options)
    .map(([name, value]) => `${name}: ${inspect(value, { breakLength: Infinity })},`)
    .join('\n')
}

function compareLoads(loads: number, otherLoads: number): string {
  const ratio = loads / otherLoads
  if (Math.abs(ratio - 1) < 0.001) return 'as many loads'
  if (ratio < 1 / 1.5) return `${(1 / ratio).toFixed(1)}× fewer loads`
  if (ratio > 2) return `${ratio.toFixed(1)}× the loads`
  return `${formatPercent(Math.abs(ratio - 1))} ${ratio < 1 ? 'fewer' : 'more'} loads`
}

function comparePeaks({ peakReloadsPerSecond: peak }: PolicyResult, other: PolicyResult): string {
  if (peak === other.peakReloadsPerSecond) return 'the same peak'
  return `a peak of ${plural(peak, 'reload')} a second instead of ${formatCount(other.peakReloadsPerSecond)}`
}

function freshness({ recommendation, targetStaleRatio }: SimulationReport, { staleRatio }: PolicyResult) {
  if (staleRatio === null)
    return targetStaleRatio !== null && 'The target for stale reads could not be checked.'
  if (staleRatio === 0) return 'No read was out of date.'
  const measured = `${formatPercent(staleRatio)} of reads were out of date`
  if (targetStaleRatio === null) {
    return `${measured}, all within the budget. To hold that share lower, set --target-stale-ratio.`
  }
  const target = formatPercent(targetStaleRatio)
  return recommendation.meetsTarget
    ? `${measured}, for a target of ${target}.`
    : `Nothing that was tried met the target of ${target}. This came closest: ${measured}. Invalidate on write.`
}

function strategyGain({ loads }: PolicyResult, fixedLoads: number): string {
  const verdict =
    loads > fixedLoads * 0.9 ? ' The strategy gains little here: a well-chosen ttl does about as well.' : ''
  return (
    `Against a fixed TTL that is as fresh: ${compareLoads(loads, fixedLoads)} ` +
    `(${formatCount(loads)} instead of about ${formatCount(fixedLoads)}).${verdict}`
  )
}

function feedGain({ loads, staleRatio }: PolicyResult, chosen: PolicyResult): string {
  return (
    `If the resource followed a feed of its changes instead: ${compareLoads(loads, chosen.loads)}, ` +
    `with ${formatPercent(staleRatio ?? 0)} of reads out of date.`
  )
}

/** What the recommendation saves and costs, in sentences. */
export function savings(report: SimulationReport): string[] {
  const { reads, policies, recommendation } = report
  const { loadsSaved, equallyFreshFixedLoads } = recommendation
  const chosen = recommendedResult(report)
  const following = policies.find(({ follows }) => follows)
  const fixed = policies.find(({ name }) => name === 'fixed')
  return [
    loadsSaved > 0
      ? `It spares the source ${formatCount(loadsSaved)} of ${plural(reads, 'read')} (${formatPercent(loadsSaved / reads)}).`
      : 'It spares the source nothing: on this traffic a cache does not help.',
    freshness(report, chosen),
    equallyFreshFixedLoads !== null &&
      typeof chosen.options.ttl === 'object' &&
      strategyGain(chosen, equallyFreshFixedLoads),
    fixed !== undefined &&
      fixed !== chosen &&
      `Against a flat TTL of the whole budget: ${compareLoads(chosen.loads, fixed.loads)}, and ${comparePeaks(chosen, fixed)}.`,
    following !== undefined && feedGain(following, chosen),
  ].filter((sentence) => sentence !== false)
}

export function simulationText(report: SimulationReport): string {
  const paragraph = (sentences: string[]) => sentences.map((sentence) => wrap(sentence, '  ')).join('\n')
  return [
    paragraph([report.trace ? `${report.input} (${report.trace.format})` : report.input, overview(report)]),
    textTable(resultsTable(report)),
    paragraph(notes(report)),
    `Recommendation: ${report.recommendation.policy}`,
    optionsToPaste(report).replace(/^/gm, '  '),
    paragraph(savings(report)),
  ]
    .filter((part) => part !== '')
    .join('\n\n')
}

/** Everything but the series that only the charts use. */
export function simulationJson(report: SimulationReport): string {
  const figures = ({ timeline: _timeline, hitsByAge: _hitsByAge, ...rest }: PolicyResult) => rest
  return jsonText({ ...report, policies: report.policies.map(figures), curve: report.curve.map(figures) })
}
