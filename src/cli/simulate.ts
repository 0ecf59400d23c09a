import { type Command, Option } from 'commander'
import { TIME_UNITS } from '../simulate/formats/timestamp.js'
import { POLICY_NAMES } from '../simulate/policies.js'
import { SCENARIOS } from '../simulate/scenarios.js'
import type { SimulateFlags } from './simulate-action.js'

const SCENARIO_LIST = Object.entries(SCENARIOS).map(([name, { summary }]) => `  ${name.padEnd(19)}${summary}`)

const HELP = `
Formats, told apart by their content, plain or gzipped:
  CSV with the columns time (seconds or ISO 8601), op (read or write) and key; JSON Lines with
  the same fields; Apache and nginx access logs; the output of redis-cli MONITOR; Twitter's and
  Meta's cache traces.

Policies:
  fixed              the whole budget, without jitter
  jitter             up to 10% less, at random
  level              the default options: expiries that bunch up are spread out
  heat               a TTL that grows with a key's request rate
  learned            a TTL per key, from how often it changes and is read

Scenarios:
${SCENARIO_LIST.join('\n')}

Examples:
  stalebound simulate --scenario top-of-the-minute --html report.html
  stalebound simulate trace.csv --max-staleness 5m --target-stale-ratio 1%
  stalebound simulate access.log.gz --max-staleness 60s --prefix /api/ --changes-every 10m
  cat monday.csv tuesday.csv | stalebound simulate - --max-staleness 30s --json`

export function addSimulateCommand(program: Command): void {
  const ofTrace = (flags: string, description: string) => new Option(flags, description).conflicts('scenario')
  program
    .command('simulate')
    .description('Replay a trace through the real cache, and compare what each TTL policy costs.')
    .argument('[trace]', 'a file, or - for standard input')
    .addOption(
      new Option('--scenario <name>', 'generated traffic instead of a trace').choices(Object.keys(SCENARIOS)),
    )
    .option('--max-staleness <duration>', 'the budget, such as 60s; required with a trace')
    .option('--policy <names>', 'which to compare, separated by commas', POLICY_NAMES.join(','))
    .option('--target-stale-ratio <share>', 'recommend for this share of stale reads, such as 1%')
    .option('--changes-every <duration>', 'a model of changes: the mean time between those of one key')
    .addOption(
      new Option('--invalidate-on-write', 'tell the cache of each write in the trace').conflicts(
        'changesEvery',
      ),
    )
    .option('--max-entries <count>', 'evict beyond this many entries (default: never)')
    .option('--heat-base <duration>', "heat's base (default: a tenth of the budget)")
    .option('--heat-per-hit <duration>', "heat's perHit (default: a hundredth of the budget)")
    .option('--warm-up <duration>', 'leave the start of the trace out of the peaks')
    .option('--seed <number>', 'for jitter, models and scenarios', '1')
    .addOption(ofTrace('--prefix <text>', 'replay only the keys that start with this'))
    .addOption(ofTrace('--sample <share>', 'replay only this share of the keys, such as 10%'))
    .addOption(
      ofTrace('--time-unit <unit>', 'of times that are plain numbers (default: s)').choices(
        Object.keys(TIME_UNITS),
      ),
    )
    .addOption(ofTrace('--skip-bad-lines', 'count and list bad lines instead of stopping at the first'))
    .option('--html <file>', 'also write a page with charts, which works offline')
    .option('--json', 'print JSON')
    .addHelpText('after', HELP)
    .action(async (trace: string | undefined, flags: SimulateFlags) => {
      const { runSimulate } = await import('./simulate-action.js')
      await runSimulate(trace, flags)
    })
}
