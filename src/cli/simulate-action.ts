import { writeFile } from 'node:fs/promises'
import { OptionError } from '../errors.js'
import { describe, parseShare, suggest } from '../options.js'
import { type SimulationReport, simulationJson, simulationText, traceNotes } from '../report/simulation.js'
import { plural, printable } from '../report/terminal.js'
import { namedPolicy, POLICY_NAMES, type PolicyName } from '../simulate/policies.js'
import { type ReadOptions, TraceReader } from '../simulate/read-trace.js'
import { recommend } from '../simulate/recommend.js'
import { SCENARIOS, type Scenario } from '../simulate/scenarios.js'
import { type SimulateOptions, simulate } from '../simulate/simulate.js'
import { MAX_KEYS } from '../simulate/source.js'
import { parseSample, TraceError } from '../simulate/trace.js'
import { openTraceFile } from '../simulate/trace-file.js'
import { parseDuration, parseLifetime } from '../time/duration.js'
import { checkPagePath, optional, parseCount } from './flags.js'
import { startProgress } from './progress.js'

export interface SimulateFlags extends Omit<ReadOptions, 'sample'> {
  scenario?: keyof typeof SCENARIOS
  maxStaleness?: string
  policy: string
  targetStaleRatio?: string
  changesEvery?: string
  invalidateOnWrite?: boolean
  maxEntries?: string
  heatBase?: string
  heatPerHit?: string
  keepFor?: string
  warmUp?: string
  seed: string
  sample?: string
  html?: string
  json?: boolean
}

const FINDINGS = 1

function parsePolicyNames(list: string): PolicyName[] {
  const names = list.split(',').map((name) => name.trim().toLowerCase())
  // A feed is worth only what it saves against the defaults.
  if (new Set(names).size === 1 && names[0] === 'follow') names.unshift('level')
  const unknown = names.find((name) => !POLICY_NAMES.includes(name as PolicyName))
  if (unknown === undefined) return [...new Set(names as PolicyName[])]
  throw new OptionError(`--policy: unknown policy ${describe(unknown)}. ${suggest(unknown, POLICY_NAMES)}`)
}

/** The shortest TTLs take the longest to replay, so they run only when a target may need them. */
function curvePoints({ targetStaleRatio, html }: SimulateFlags): number {
  if (targetStaleRatio !== undefined) return 12
  return html === undefined ? 0 : 6
}

function simulateOptions(flags: SimulateFlags) {
  if (flags.maxStaleness === undefined) {
    throw new OptionError('Say how old an answer may be, such as --max-staleness 60s.')
  }
  const budgetMs = parseLifetime('--max-staleness', flags.maxStaleness)
  const names = parsePolicyNames(flags.policy)
  for (const [label, text, policy] of [
    ['--heat-base', flags.heatBase, 'heat'],
    ['--heat-per-hit', flags.heatPerHit, 'heat'],
    ['--keep-for', flags.keepFor, 'follow'],
  ] as const) {
    if (optional(label, text, parseLifetime) && !names.includes(policy)) {
      throw new OptionError(`${label} has no effect unless --policy includes ${policy}.`)
    }
  }
  return {
    budgetMs,
    policies: names.map((name) => namedPolicy(name, { ...flags, budgetMs })),
    curvePoints: curvePoints(flags),
    changesEveryMs: optional('--changes-every', flags.changesEvery, parseLifetime),
    invalidateOnWrite: flags.invalidateOnWrite,
    maxEntries: optional('--max-entries', flags.maxEntries, (flag, text) => parseCount(flag, text, MAX_KEYS)),
    warmUpMs: optional('--warm-up', flags.warmUp, parseDuration),
    seed: parseCount('--seed', flags.seed, 2 ** 32),
  } satisfies SimulateOptions
}

async function openTrace(path: string, flags: SimulateFlags) {
  const sample = parseSample('--sample', flags.sample)
  const file = await openTraceFile(path)
  const reader = new TraceReader(file.bytes, { ...flags, sample })
  const share = (reads: number) => {
    const parsed = file.share()
    return parsed && (parsed * reads) / reader.reads
  }
  return { name: file.name, events: reader, trace: reader.summary, sample, share }
}

function openScenario(name: string, scenario: Scenario, seed: number) {
  const share = (_reads: number, elapsedMs: number) => elapsedMs / scenario.durationMs
  return {
    name: `${name}: ${scenario.summary}`,
    events: scenario.events(seed),
    trace: null,
    sample: 1,
    share,
  }
}

async function buildReport(path: string | undefined, given: SimulateFlags): Promise<SimulationReport> {
  const scenario: Scenario | undefined = given.scenario && SCENARIOS[given.scenario]
  if (scenario && path !== undefined) throw new OptionError('Give a trace or --scenario, not both.')
  if (!scenario && path === undefined && process.stdin.isTTY) {
    throw new OptionError('Give a trace, or try --scenario top-of-the-minute.')
  }
  const flags = { ...scenario?.defaults, ...given }
  const target = optional('--target-stale-ratio', flags.targetStaleRatio, parseShare)
  const options = simulateOptions(flags)
  if (flags.html !== undefined) await checkPagePath(flags.html, 'the trace', path)
  const input = scenario
    ? openScenario(String(flags.scenario), scenario, options.seed)
    : await openTrace(path ?? '-', flags)

  const progress = startProgress()
  const simulation = await simulate(input.events, {
    ...options,
    onProgress: (reads, elapsedMs) => progress.update(plural(reads, 'read'), input.share(reads, elapsedMs)),
  }).finally(progress.stop)

  const { name, trace, sample } = input
  if (simulation.reads === 0) {
    throw new TraceError(['The trace has no reads to replay.', ...(trace ? traceNotes(trace) : [])].join(' '))
  }
  return {
    input: name,
    ...simulation,
    trace,
    // Recording and replaying pick keys by different text, so the two samples multiply.
    sample: sample * (trace?.recordedSample ?? 1),
    targetStaleRatio: target ?? null,
    recommendation: recommend(simulation, target),
  }
}

export async function runSimulate(path: string | undefined, flags: SimulateFlags): Promise<void> {
  const report = await buildReport(path, flags).catch((error) => {
    // The message quotes the trace.
    throw error instanceof TraceError ? new TraceError(printable(error.message)) : error
  })
  console.log(flags.json ? simulationJson(report) : simulationText(report))
  if (flags.html !== undefined) {
    const { simulationPage } = await import('../report/simulation-page.js')
    await writeFile(flags.html, simulationPage(report))
    console.error(`\nWrote ${printable(flags.html)}`)
  }
  if (report.recommendation.meetsTarget === false) process.exitCode = FINDINGS
}
