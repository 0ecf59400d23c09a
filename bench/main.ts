import { readdirSync } from 'node:fs'
import { arch, cpus, platform, totalmem } from 'node:os'
import { fileURLToPath } from 'node:url'
import { Argument, Command } from 'commander'
import { copyBuilt } from '../test/package/consumer.js'
import { DEFAULT_SET } from './default-set.js'
import { splitCores } from './launch.js'
import { readRecorded, record } from './record.js'
import { runSuite } from './run.js'
import { ROUNDS, type Suite } from './suite.js'

const ENVIRONMENT = `
Environment:
  BENCH_ONLY    a regular expression that picks rows by name
  BENCH_ROUNDS  how often each contender is measured (default: 3)
  BENCH_PIN     "off" lets Redis and its client share cores`

const files = readdirSync(new URL('suites', import.meta.url)).map((file) => file.replace('.ts', ''))
const available = [...new Set([...Object.keys(DEFAULT_SET), ...files])]
const command = new Command('npm run bench --')
  .description('Measures stalebound beside its peers, and fails if a result is clearly worse than recorded.')
  .addArgument(new Argument('[suites...]', 'without any, the main rows').choices(['all', ...available]))
  .option('--record', 'merge the results into bench/recorded.json')
  .addHelpText('after', ENVIRONMENT)
  .parse()
if (!Number.isInteger(ROUNDS) || ROUNDS < 1) command.error('BENCH_ROUNDS must be a whole number above 0.')

const { args } = command
const isDefaultSet = args.length === 0
const names = isDefaultSet ? Object.keys(DEFAULT_SET) : args.includes('all') ? available : args
const isRecording = command.opts().record === true
const only = new RegExp(process.env.BENCH_ONLY ?? '')

const cores = `${cpus().length} ${arch()} cores (${cpus()[0]?.model}${(await splitCores()) ? ', pinned' : ''})`
const machine = `${platform()}, ${cores}, ${Math.round(totalmem() / 2 ** 30)} GB`
const recorded = await readRecorded()
const isSameMachine = recorded?.machine === machine

console.log(`Node ${process.version} on ${machine}. Rounds: ${ROUNDS}.`)
if (recorded === undefined) console.log('Nothing is recorded for this version of Node.')
else if (!isSameMachine) {
  const consequence = isRecording ? 'This run replaces them.' : 'Only ratios, counts and sizes are compared.'
  console.log(`The recorded results are from ${recorded.machine}. ${consequence}`)
}

// Workers import the built package from beside its peers, as an application does.
await copyBuilt(fileURLToPath(new URL('node_modules/stalebound', import.meta.url)))

const failures: string[] = []
let measuredCount = 0
for (const name of names) {
  console.log(`\n## ${name}\n`)
  const begin = performance.now()
  const suite: Suite = (await import(`./suites/${name}.ts`)).default
  const mainRows = DEFAULT_SET[name] ?? []
  const { works, results, fallen, broken } = await runSuite(suite, {
    isWanted: (work) => only.test(work) && (!isDefaultSet || mainRows.includes(work)),
    recorded: recorded?.suites[name] ?? {},
    isSameMachine,
    isRecording,
    print: console.log,
  })
  const count = Object.keys(results).length
  if (isRecording && count > 0) await record({ machine, suite: name, works, results })
  measuredCount += count
  const unknown = mainRows.filter((work) => !works.includes(work))
  failures.push(
    ...fallen.map((work) => `${name}: "${work}" is clearly worse than recorded.`),
    ...broken.map((work) => `${name}: "${work}" could not be measured.`),
    ...unknown.map((work) => `${name}: the default set names "${work}", which is no row.`),
  )
  console.log(`\n${name} took ${((performance.now() - begin) / 1000).toFixed(0)} s.`)
}

console.log(`\nRows measured: ${measuredCount}, in ${(process.uptime() / 60).toFixed(1)} minutes.`)
if (measuredCount === 0 && failures.length === 0) failures.push('BENCH_ONLY matches no row of these suites.')
for (const failure of failures) console.error(failure)
if (failures.length > 0) process.exitCode = 1
