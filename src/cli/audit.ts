import { writeFileSync } from 'node:fs'
import { setFlagsFromString } from 'node:v8'
import { type Command, Option } from 'commander'
import { OptionError } from '../errors.js'
import { auditText } from '../report/audit.js'
import { jsonText, plural } from '../report/terminal.js'
import { parseLifetime } from '../time/duration.js'
import { addConnectionOptions, type ConnectionFlags, endpointOf, URL_ARGUMENT } from './connection.js'
import { checkPagePath, optional, parseCount } from './flags.js'

interface Flags extends ConnectionFlags {
  policy?: string
  namespace?: string
  keyPrefix?: string
  showNames?: boolean
  html?: string
  json?: boolean
  watch?: string
  rate: string
  throttle: boolean
  cliffKeys?: string
}

const EXAMPLES = `
Examples:
  stalebound audit redis://localhost:6379
  stalebound audit redis://localhost:6379/2 --policy policy.yaml --html audit.html
  REDISCLI_AUTH=… stalebound audit rediss://auditor@cache.example.com:6380 --watch 30s --json

It writes nothing and reads no value. For a Cluster, any node's URL will do. REDISCLI_AUTH holds
the password if the URL has none, which keeps it out of the process list.
Exit status: 0 no findings, 1 findings, 2 wrong use or no connection.`

async function run(url: string, flags: Flags): Promise<void> {
  const endpoint = endpointOf(url, flags)
  const { namespace, keyPrefix } = flags
  if (flags.policy === undefined && (namespace ?? keyPrefix) !== undefined) {
    throw new OptionError('--namespace and --key-prefix say which cache a policy is for. Add --policy FILE.')
  }
  const options = {
    namespace,
    keyPrefix,
    showsNames: flags.showNames,
    keysPerSecond: flags.throttle ? parseCount('--rate', flags.rate) : Infinity,
    timeoutMs: parseLifetime('--timeout', flags.timeout),
    watchMs: optional('--watch', flags.watch, parseLifetime),
    cliffKeys: optional('--cliff-keys', flags.cliffKeys, parseCount),
    policy:
      flags.policy === undefined ? undefined : (await import('../config/index.js')).loadPolicy(flags.policy),
  }
  if (flags.html) await checkPagePath(flags.html, 'the policy file', flags.policy)

  const [{ audit }, { startProgress }] = await Promise.all([
    import('../audit/index.js'),
    import('./progress.js'),
  ])
  // A scan keeps next to nothing, yet Node 24 would grow its space for new objects by 100 MB.
  setFlagsFromString('--semi-space-growth-factor=1')
  const progress = startProgress()
  const result = await audit(endpoint, {
    ...options,
    onProgress: (stage, scanned, share) =>
      progress.update(stage === 'scan' ? `${plural(scanned, 'key')} scanned` : 'watching TTLs', share),
  }).finally(() => progress.stop())

  console.log(flags.json ? jsonText(result) : auditText(result))
  if (flags.html) writeFileSync(flags.html, (await import('../report/audit-page.js')).auditPage(result))
  if (result.findings.length > 0) process.exitCode = 1
}

export function addAuditCommand(program: Command): void {
  const command = program
    .command('audit')
    .description('Find missing, mistaken and bunched TTLs in a running Redis or Valkey.')
    .argument('<url>', URL_ARGUMENT)
    .option('--policy <file>', 'check TTLs against the budgets in this YAML or JSON file')
    .option('--namespace <name>', 'which cache the policy is for, on a server with several')
    .option('--key-prefix <text>', "that cache's keyPrefix, if another has the same namespace")
    .option('--show-names', "show rare words in patterns, though they may be people's names or codes")
    .option('--watch <duration>', 'after the scan, watch this long for TTLs that keep being extended')
    .option('--html <file>', 'also write a page with the expiry forecast')
    .option('--json', 'print JSON')
    .addOption(new Option('--rate <keys>', 'keys per second, on each primary').default('10000', '10000'))
    .addOption(new Option('--no-throttle', 'scan as fast as the server allows').conflicts('rate'))
    .option('--cliff-keys <count>', 'the fewest keys expiring together that count as a cliff (default: 500)')
  addConnectionOptions(command).addHelpText('after', EXAMPLES).action(run)
}
