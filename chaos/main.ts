import { Option, program } from 'commander'
import { positive, whole } from './arguments.js'
import { Checker } from './checker/checker.js'
import { type Counts, count } from './checker/verdicts.js'
import { Dice } from './dice.js'
import { historyClock, MS } from './history.js'
import { Round, TOPOLOGIES, type Topology } from './round.js'
import { TABLE_HEAD, tableRow } from './table.js'

const NAMES = Object.keys(TOPOLOGIES)
const MOST_SHOWN = 30
/** One cause breaks a rule many times in a row, and the first shows it. */
const SAME_CAUSE = 1000 * MS

const options = program
  .name('npm run chaos --')
  .description('Runs several processes against real servers under faults, and checks every operation.')
  .option('--seconds <n>', 'how long to inject faults, shared among the topologies', positive, 60)
  .option('--seed <n>', 'decides the faults, the clients and the mix of calls', whole, 1)
  .addOption(new Option('--topology <names...>', 'where to run').choices(NAMES).default(NAMES))
  .option('--operations <n>', 'go through the topologies again until there have been this many', whole, 0)
  .option('--pace <share>', 'scales the rate of calls, for a slow or busy machine', positive, 1)
  .option('--fault <texts...>', 'inject only the faults whose names hold one of these', [''])
  .option('--until <rule>', 'stop at the first violation of this rule')
  .option('--verbose', 'print each fault, with its time in the history')
  .parse()
  .opts<{
    seconds: number
    seed: number
    topology: Topology[]
    operations: number
    pace: number
    fault: string[]
    until?: string
    verbose?: true
  }>()

const [originSeconds] = process.hrtime()
const now = historyClock(originSeconds)
const faults: Counts = {}
const clients: Counts = {}
const stop = new AbortController()
const shown: { rule: string; at: number }[] = []

const checker = new Checker(({ rule, message, events }) => {
  if (rule === options.until) stop.abort()
  const at = events.at(-1)?.end ?? 0
  if (shown.length === MOST_SHOWN || shown.some((one) => one.rule === rule && at - one.at < SAME_CAUSE))
    return
  shown.push({ rule, at })
  console.log(`VIOLATION ${rule}: ${message}`)
  for (const event of events) console.log(`  ${JSON.stringify(event)}`)
})

function onFault(name: string, victim: string): void {
  count(faults, name)
  if (options.verbose) console.log(`${now()} ${victim}: ${name}`)
}

const onProcess = (client: string) => count(clients, client)
const isWanted = (fault: string) => options.fault.some((text) => fault.includes(text))
const format = (number: number) => number.toLocaleString('en-US')
const total = (counts: Counts) => Object.values(counts).reduce((sum, number) => sum + number, 0)
const figures = () => [checker.operations, total(faults), total(checker.verdicts.violated)]

const dice = new Dice(options.seed)
const common = {
  checker,
  originSeconds,
  pace: options.pace,
  signal: stop.signal,
  isWanted,
  onFault,
  onProcess,
}
const rows = new Map<Topology, number[]>()
const { length } = options.topology
for (
  let round = 0;
  !stop.signal.aborted && (round < length || checker.operations < options.operations);
  round++
) {
  const topology = options.topology[round % length] as Topology
  const run = { ...common, dice: dice.fork() }
  const before = figures()
  await Round.play(run, topology, options.seconds / length)
  rows.set(
    topology,
    figures().map((figure, i) => figure - (before[i] ?? 0) + (rows.get(topology)?.[i] ?? 0)),
  )
  console.log(`After ${topology}: ${format(checker.operations)} operations`)
}

const { checked, excused, violated } = checker.verdicts
for (const [title, counts] of Object.entries({
  Processes: clients,
  Faults: faults,
  Rejected: checker.rejections,
  Checked: checked,
  Excused: excused,
  Violated: violated,
})) {
  const parts = Object.entries(counts).map(([name, number]) => `${name} ${format(number)}`)
  console.log(`${title}: ${parts.sort().join('; ') || 'none'}`)
}
console.log(`\n${TABLE_HEAD}`)
for (const [topology, row] of rows) console.log(tableRow(`\`${topology}\``, ...row))
console.log(tableRow('All', ...figures()))
process.exitCode = total(violated) === 0 ? 0 : 1
