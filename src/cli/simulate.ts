import { type Command, Option } from 'commander'
import { TIME_UNITS } from '../simulate/formats/timestamp.js'
import { POLICY_NAMES } from '../simulate/policies.js'
import { SCENARIOS } from '../simulate/scenarios.js'
import type { SimulateFlags } from './simulate-action.js'

const SCENARIO_LIST = Object.entries(SCENARIOS).map(([name, { summary }]) => `  ${name.padEnd(19)}${summary}`)

const HELP = `
Formats, told apart by their content, plain or gzipped:
  Access logs: Apache, nginx, morgan, HAProxy, AWS load balancers, Heroku's router, W3C (CloudFront,
  IIS), and JSON from pino-http, Fastify, Caddy, Traefik or nginx. Lines wrapped by Docker are read too.
  Events: CSV or JSON Lines with a time, an op (read, write or invalidate) and a key.
  Cache servers: the output of redis-cli MONITOR, and Twitter's and Meta's traces.
  For anything else, name the fields with --time, --op and --key.

Policies:
  fixed              the whole budget, without jitter
  jitter             up to 10% less, at random
  level              the default options: expiries that bunch up are spread out
  heat               a TTL that grows with a key's request rate
  learned            a TTL per key, from how often it changes and is read
  follow             entries stay until a feed reports their change; shown where changes are known

Scenarios:
${SCENARIO_LIST.join('\n')}

Examples:
  stalebound simulate --scenario top-of-the-minute --html report.html
  stalebound simulate trace.csv --max-staleness 5m --target-stale-ratio 1%
  stalebound simulate access.log.gz --max-staleness 60s --prefix /api/ --changes-every 10m
  stalebound simulate app.jsonl --max-staleness 60s --time at --op event.kind --key event.sku
  cat monday.csv tuesday.csv | stalebound simulate - --max-staleness 30s --json`

const addToList = (text: string, earlier: string[] = []) => [
  ...earlier,
  ...text.split(',').map((op) => op.trim()),
]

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
    .option('--keep-for <duration>', "follow's keepFor (default: 10m, or the budget if longer)")
    .option('--warm-up <duration>', 'leave the start of the trace out of the peaks')
    .option('--seed <number>', 'for jitter, models and scenarios', '1')
    .addOption(ofTrace('--prefix <text>', 'replay only the keys that start with this'))
    .addOption(ofTrace('--sample <share>', 'replay only this share of the keys, such as 10%'))
    .addOption(ofTrace('--time <field>', "the time's column, by title or number, or its JSON path"))
    .addOption(ofTrace('--op <field>', 'the same for the op or HTTP method'))
    .addOption(ofTrace('--key <field>', 'the same for the key or URL'))
    .addOption(ofTrace('--reads <ops>', 'more ops that are reads, separated by commas').argParser(addToList))
    .addOption(ofTrace('--writes <ops>', 'more ops that are changes, such as POST').argParser(addToList))
    .addOption(ofTrace('--only-reads', 'take every row as a read').conflicts(['op', 'reads', 'writes']))
    .addOption(
      ofTrace('--time-unit <unit>', 'of times that are plain numbers (default: by their size)').choices(
        Object.keys(TIME_UNITS),
      ),
    )
    .addOption(ofTrace('--date-order <order>', 'of dates like 01/02/2025').choices(['dmy', 'mdy']))
    .addOption(ofTrace('--sort', 'take the lines in any order, by holding them all in memory'))
    .addOption(ofTrace('--skip-bad-lines', 'count and list bad lines instead of stopping at the first'))
    .option('--html <file>', 'also write a page with charts, which works offline')
    .option('--json', 'print JSON')
    .addHelpText('after', HELP)
    .action(async (trace: string | undefined, flags: SimulateFlags) => {
      const { runSimulate } = await import('./simulate-action.js')
      await runSimulate(trace, flags)
    })
}
