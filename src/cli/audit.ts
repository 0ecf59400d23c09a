import { readFileSync, writeFileSync } from 'node:fs'
import { type Command, Option } from 'commander'
import { OptionError } from '../errors.js'
import { parseUrl } from '../redis/dialers/url.js'
import { auditText } from '../report/audit.js'
import { jsonText, plural } from '../report/terminal.js'
import { parseLifetime } from '../time/duration.js'
import { checkPagePath, optional, parseCount } from './flags.js'

interface Flags {
  policy?: string
  html?: string
  json?: boolean
  watch?: string
  rate: string
  throttle: boolean
  cliffKeys?: string
  timeout: string
  tlsCa?: string
  tlsCert?: string
  tlsKey?: string
  tlsInsecure?: boolean
}

const EXAMPLES = `
Examples:
  stalebound audit redis://localhost:6379
  stalebound audit redis://localhost:6379/2 --policy policy.yaml --html audit.html
  REDISCLI_AUTH=… stalebound audit rediss://auditor@cache.example.com:6380 --watch 30s --json

It writes nothing and reads no value. For a Cluster, any node's URL will do. REDISCLI_AUTH holds
the password if the URL has none, which keeps it out of the process list.
Exit status: 0 no findings, 1 findings, 2 wrong use or no connection.`

function endpointOf(url: string, { tlsCa, tlsCert, tlsKey, tlsInsecure }: Flags) {
  const [ca, cert, key] = [tlsCa, tlsCert, tlsKey].map((path) => (path ? readFileSync(path) : undefined))
  if (!cert !== !key) throw new OptionError('--tls-cert and --tls-key go together.')
  try {
    const tls = { ca, cert, key, ...(tlsInsecure && { rejectUnauthorized: false }) }
    const endpoint = parseUrl(url, (ca ?? cert ?? tlsInsecure) ? tls : undefined)
    return { ...endpoint, password: endpoint.password || (process.env.REDISCLI_AUTH ?? '') }
  } catch (error) {
    if (!(error instanceof OptionError)) throw error
    throw new OptionError(error.message.replace(/^redisStore: | To set more, pass your own client\./g, ''))
  }
}

async function run(url: string, flags: Flags): Promise<void> {
  const endpoint = endpointOf(url, flags)
  const options = {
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
  program
    .command('audit')
    .description('Find missing, mistaken and bunched TTLs in a running Redis or Valkey.')
    .argument('<url>', 'redis://[user[:password]@]host[:port][/database], or rediss:// for TLS')
    .option('--policy <file>', 'check TTLs against the budgets in this YAML or JSON file')
    .option('--watch <duration>', 'after the scan, watch this long for TTLs that keep being extended')
    .option('--html <file>', 'also write a page with the expiry forecast')
    .option('--json', 'print JSON')
    .addOption(new Option('--rate <keys>', 'keys per second, on each primary').default('10000', '10000'))
    .addOption(new Option('--no-throttle', 'scan as fast as the server allows').conflicts('rate'))
    .option('--cliff-keys <count>', 'the fewest keys expiring together that count as a cliff (default: 500)')
    .addOption(new Option('--timeout <duration>', 'how long a server may take to answer').default('4s', '4s'))
    .option('--tls-ca <file>', 'trust this certificate authority')
    .option('--tls-insecure', "accept a self-signed certificate, by not checking the server's")
    .option('--tls-cert <file>', 'a client certificate')
    .option('--tls-key <file>', "the client certificate's key")
    .addHelpText('after', EXAMPLES)
    .action(run)
}
