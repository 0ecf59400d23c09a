import type { Target } from '../redis/dial.js'
import { shellWord } from '../shell-word.js'
import { systemClock, wallNow } from '../time/clock.js'
import { Census, type Group } from './census.js'
import type { MemoryState } from './eviction-findings.js'
import { judge } from './findings.js'
import type { Application } from './key-rules.js'
import { type AuditResult, RULES, type Rule, type Skipped } from './result.js'
import { Scan } from './scan.js'
import { findPrimaries, Server } from './server.js'
import { Throttle } from './throttle.js'
import { slidesByDesign } from './ttl-findings.js'
import { Watchlist } from './watch.js'

export interface AuditOptions extends Application {
  /** For each primary. Infinity for no throttle. */
  keysPerSecond: number
  /** How long a server may take to answer. */
  timeoutMs: number
  /** How long to watch for TTLs that are extended, after the scan. */
  watchMs?: number | undefined
  /** The fewest keys that make a cliff. */
  cliffKeys?: number | undefined
  /** `share` is unknown where INFO is refused. */
  onProgress?: ((stage: 'scan' | 'watch', scanned: number, share: number | undefined) => void) | undefined
}

type Info = Map<string, string> | undefined

const keysIn = (database: string | undefined) => Number(/keys=(\d+)/.exec(database ?? '')?.[1] ?? 0)
const total = <T>(items: T[], of: (item: T) => number) => items.reduce((sum, item) => sum + of(item), 0)

function memoryOf({ keys, keysWithTtl }: Scan, info: Info): MemoryState[] {
  const policy = info?.get('maxmemory_policy')
  if (policy === undefined) return []
  const [maxBytes, usedBytes] = [Number(info?.get('maxmemory') ?? 0), Number(info?.get('used_memory') ?? 0)]
  // Memory is shared by all databases, so their keys count too.
  const databases = [...(info ?? [])].filter(([name]) => /^db\d+$/.test(name)).map(([, text]) => text)
  const expiring = total(databases, (text) => Number(/expires=(\d+)/.exec(text)?.[1] ?? 0))
  const counts =
    databases.length > 0 ? { keys: total(databases, keysIn), keysWithTtl: expiring } : { keys, keysWithTtl }
  return [{ policy, maxBytes, usedBytes, ...counts }]
}

function gapsIn(scans: Scan[], infos: Info[], endpoint: Target, isShapeKnown: boolean): Skipped[] {
  const skipped: Skipped[] = []
  const skip = (rule: Skipped['rule'], when: unknown, reason: string) =>
    when && skipped.push({ rule, reason })
  const lacksPolicy = infos.some((info) => !info?.has('maxmemory_policy'))
  skip('eviction-policy', lacksPolicy, 'INFO is refused, or does not show maxmemory_policy. Allow +info.')
  skip(
    'memory',
    scans.some((scan) => scan.isSizeRefused),
    'MEMORY USAGE is refused, so sizes are missing. Allow +memory|usage.',
  )
  skip(
    'coverage',
    !isShapeKnown,
    'CLUSTER SLOTS is refused. If this is a Cluster, its other primaries were not audited. Allow +cluster|slots.',
  )
  const [denied, moved] = [total(scans, (scan) => scan.denied), total(scans, (scan) => scan.moved)]
  skip('coverage', denied, `The ACL hides the TTL of ${denied} of the keys. Allow %R~*.`)
  skip('coverage', moved, `${moved} of the keys moved to another shard during the audit. Run it again.`)
  const names = infos.flatMap((info) => [...(info?.keys() ?? [])])
  for (const name of new Set(names.filter((each) => /^db\d+$/.test(each) && each !== `db${endpoint.db}`))) {
    skip(
      'coverage',
      true,
      `Database ${name.slice(2)} holds keys too. To audit it, end the URL with /${name.slice(2)}.`,
    )
  }
  return skipped
}

/** Why the policy's budgets could not be applied, if so. */
function gapInBudgets(census: Census, groups: Group[], options: AuditOptions): string | undefined {
  const caches = census.cachesOfPolicy()
  if (caches.length > 1) {
    const havePrefixes = caches.some(({ keyPrefix }) => keyPrefix !== '')
    const flags = caches.map(({ namespace, keyPrefix }) =>
      [
        `--namespace ${shellWord(namespace)}`,
        ...(havePrefixes ? [`--key-prefix ${shellWord(keyPrefix)}`] : []),
      ].join(' '),
    )
    return `${caches.length} caches have resources of these names. Say which the policy is for: ${flags.slice(0, 5).join(', or ')}.`
  }
  const following = groups.filter(({ mayFollow, stats }) => mayFollow && stats.overBudget > 0)
  if (following.length > 0) {
    const names = following.map(({ resource }) => resource?.name).join(', ')
    return `Entries of ${names} outlast the budget, as those that follow a feed may. To check them, set keepFor in the policy.`
  }
  if (caches.length === 0 && (options.namespace ?? options.keyPrefix) !== undefined) {
    return 'The cache that was named holds no resource of the policy. Check --namespace and --key-prefix.'
  }
  return groups.some(({ resource }) => resource) ? undefined : 'No key belongs to any resource of the policy.'
}

function notesOn(census: Census, groups: Group[], scans: Scan[], options: AuditOptions): string[] {
  const { policy, watchMs } = options
  const queues = groups
    .filter(({ library }) => library)
    .map(({ pattern, library }) => `${pattern} (${library})`)
  const [cache, another] = census.cachesOfPolicy()
  const seen = new Set(groups.map(({ resource }) => resource?.name))
  const unseen = Object.keys(policy?.resources ?? {}).filter((name) => !seen.has(name))
  const sliding = groups.filter(
    (group) => group.stats.extended > 0 && !group.own && !group.library && slidesByDesign(group),
  )
  const watched = total(scans, (scan) => scan.context.watchlist?.size ?? 0)
  const expiring = total(scans, (scan) => scan.keysWithTtl)
  return [
    !policy && 'Add --policy FILE to check TTLs against your budgets.',
    cache &&
      !another &&
      options.namespace === undefined &&
      `The policy was taken to be for the namespace ${JSON.stringify(cache.namespace)}. If it is not, add --namespace.`,
    queues.length > 0 && `Taken to hold jobs, which must not expire: ${queues.join(', ')}.`,
    census.hasHiddenNames &&
      'Rare words are hidden, since they may be names or codes. Add --show-names to see them.',
    !another &&
      unseen.length > 0 &&
      `No key belongs to ${unseen.join(', ')}. For keys that other code writes, give the resource a "keys" pattern.`,
    !watchMs && 'Add --watch 30s to find TTLs that keep being extended.',
    watchMs && watched < expiring && `A sample was watched: ${watched} of the ${expiring} keys with a TTL.`,
    sliding.length > 0 && `Taken to slide on purpose: ${sliding.map(({ pattern }) => pattern).join(', ')}.`,
  ].filter((note) => typeof note === 'string')
}

async function survey(servers: Server[], endpoint: Target, options: AuditOptions, isShapeKnown: boolean) {
  const { policy, watchMs, cliffKeys, onProgress } = options
  const infos = await Promise.all(servers.map((server) => server.info()))
  const expected = infos.includes(undefined)
    ? 0
    : total(infos, (info) => keysIn(info?.get(`db${endpoint.db}`)))
  const census = new Census(options)
  const [startedAt, startedAtMs] = [systemClock.now(), wallNow(systemClock)]
  const scanned = (): number => total(scans, (scan) => scan.keys)
  const scans = servers.map(
    (server) =>
      new Scan(server, {
        census,
        startedAt,
        throttle: new Throttle(systemClock, options.keysPerSecond),
        watchlist: watchMs ? new Watchlist() : undefined,
        onProgress: () => onProgress?.('scan', scanned(), expected ? scanned() / expected : undefined),
      }),
  )
  await Promise.all(scans.map((scan) => scan.run()))
  const watches = scans.map(({ server, context: { watchlist, throttle } }) =>
    watchlist?.watch(server, throttle, watchMs ?? 0, (share) => onProgress?.('watch', scanned(), share)),
  )
  for (const keys of await Promise.all(watches)) {
    for (const key of keys ?? []) census.statsFor(key.toString()).extended++
  }

  const primaries = scans.flatMap((scan, i) => memoryOf(scan, infos[i]))
  const { findings, groups, patterns } = judge(census, { startedAtMs, primaries, cliffKeys })
  const skipped = gapsIn(scans, infos, endpoint, isShapeKnown)
  const reason = policy?.resources && scanned() > 0 && gapInBudgets(census, groups, options)
  if (reason) skipped.push({ rule: 'over-budget', reason })
  const didRun: Partial<Record<Rule, unknown>> = { 'over-budget': policy?.resources, 'ttl-extended': watchMs }
  const passed = RULES.filter((rule) => !(rule in didRun) || didRun[rule]).filter(
    (rule) => ![...findings, ...skipped].some((each) => each.rule === rule),
  )
  return {
    primaries: servers.length,
    startedAt: new Date(startedAtMs).toISOString(),
    scanned: scanned(),
    findings,
    passed,
    skipped,
    notes: notesOn(census, groups, scans, options),
    patterns,
    forecast: census.forecast.spans(),
  }
}

/** Reads the names and TTLs of all keys on every primary, and reports what is wrong with them. */
export async function audit(endpoint: Target, options: AuditOptions): Promise<AuditResult> {
  const seed = new Server(endpoint, endpoint, options.timeoutMs)
  let servers = [seed]
  try {
    const shape = await findPrimaries(seed, endpoint)
    if (Array.isArray(shape))
      servers = shape.map((address) => new Server(endpoint, address, options.timeoutMs))
    return { server: seed.name, ...(await survey(servers, endpoint, options, shape !== 'unknown')) }
  } finally {
    for (const server of [seed, ...servers]) server.close()
  }
}
