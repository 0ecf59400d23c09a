// Runs one suite, prints its table, and holds each row to its recorded result.
import type { Results } from './record.js'
import type { Measurement, Row, Suite } from './suite.js'
import { isClearlyWorse, shortfall, UNITS, type Unit } from './units.js'

export interface Plan {
  isWanted(work: string): boolean
  recorded: Results
  /** Whether the recorded results are from this machine. If not, times and rates are not held to them. */
  isSameMachine: boolean
  /** A run that records takes each result as it comes. */
  isRecording: boolean
  print(line: string): void
}

export interface Report {
  /** All of the suite's rows, measured or not. */
  works: string[]
  results: Results
  /** The rows that were clearly worse each time. */
  fallen: string[]
  /** The rows that could not be measured. */
  broken: string[]
}

/** A busy host can spoil one measurement, but seldom this many. */
const ATTEMPTS = 3
const HEADINGS = ['Work', 'Measured', 'Result', 'Recorded', 'Target']
const WIDTHS = [72, 56, 14, 8, 22]

const lineOf = (cells: string[]) => `| ${cells.map((cell, i) => cell.padEnd(WIDTHS[i] ?? 0)).join(' | ')} |`

function targetText(unit: Unit, result: number, target: number | undefined): string {
  if (target === undefined) return ''
  const missed = shortfall(unit, result, target) > 0 ? ' (missed)' : ''
  return `${unit.better === 'lower' ? 'at most ' : ''}${unit.show(target)}${missed}`
}

async function measure(row: Row): Promise<Measurement> {
  const measurement = await row.measure()
  if (!Number.isFinite(measurement.result)) throw new Error(`The result was ${measurement.result}.`)
  return measurement
}

async function runOnce(suite: Suite, plan: Plan): Promise<Report> {
  const report: Report = { works: [], results: {}, fallen: [], broken: [] }
  plan.print(`${lineOf(HEADINGS)}\n${lineOf(WIDTHS.map((width) => '-'.repeat(width)))}`)
  for await (const row of suite()) {
    const { work } = row
    if (report.works.includes(work)) throw new Error(`Two rows are named "${work}".`)
    report.works.push(work)
    if (!plan.isWanted(work)) continue
    try {
      const { result, measured } = await measure(row)
      const unit: Unit = UNITS[row.unit]
      const recorded = unit.isAbsolute && !plan.isSameMachine ? undefined : plan.recorded[work]
      const hasFallen = !plan.isRecording && recorded !== undefined && isClearlyWorse(unit, result, recorded)
      report.results[work] = result
      if (hasFallen) report.fallen.push(work)
      const figures = [
        unit.show(result) + (hasFallen ? ' (worse)' : ''),
        recorded === undefined ? '' : unit.show(recorded),
      ]
      plan.print(lineOf([work, measured, ...figures, targetText(unit, result, row.target)]))
    } catch (error) {
      report.broken.push(work)
      plan.print(`${lineOf([work, 'could not be measured', '', '', ''])}\n${error}`)
    }
  }
  return report
}

/** Rows that seem to have fallen are measured again, by starting the suite anew for them alone. */
export async function runSuite(suite: Suite, plan: Plan): Promise<Report> {
  const report = await runOnce(suite, plan)
  for (let attempt = 1; attempt < ATTEMPTS && report.fallen.length > 0; attempt++) {
    plan.print('\nThe rows that were worse than recorded, measured again:\n')
    const again = await runOnce(suite, { ...plan, isWanted: (work) => report.fallen.includes(work) })
    report.fallen = again.fallen
    report.broken.push(...again.broken)
  }
  return report
}
