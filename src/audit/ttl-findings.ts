import { formatDuration } from '../time/duration.js'
import type { Group } from './census.js'
import { namesLocks, namesSessions } from './key-words.js'
import type { Finding } from './result.js'

const inSeconds = (ms: number) => formatDuration(Math.ceil(ms / 1000) * 1000)

const IF_DURABLE =
  'If these keys are the only copy of their data, as jobs are, do not expire them: list the pattern under "permanent" in a policy file.'

export function withoutTtl({ pattern, stats, isPermanent }: Group): Finding[] {
  if (isPermanent || stats.withoutTtl === 0) return []
  const isPartial = stats.withoutTtl < stats.keys
  return [
    {
      rule: 'no-ttl',
      pattern,
      keys: stats.withoutTtl,
      message: isPartial
        ? 'These keys never expire, though others of the pattern do.'
        : 'These keys never expire, so nothing bounds their age or their memory.',
      fix: `${IF_DURABLE} ${
        isPartial
          ? 'Otherwise look for a plain SET, which clears the TTL, or an INCR or HSET that creates the key anew. Set the expiry in the same command or transaction.'
          : 'Otherwise set the expiry in the command that writes the key (SET … EX).'
      }`,
    },
  ]
}

export function overBudget({ pattern, stats, resource, own, mayFollow }: Group): Finding[] {
  if (resource === undefined || stats.overBudget === 0 || mayFollow) return []
  const budget = formatDuration(resource.keepForMs ?? resource.budgetMs)
  const limit = resource.keepForMs === undefined ? 'budget' : 'keepFor'
  return [
    {
      rule: 'over-budget',
      pattern,
      keys: stats.overBudget,
      message: `TTLs reach ${inSeconds(stats.longestMs)}, but the ${limit} of "${resource.name}" is ${budget}.`,
      fix: own
        ? 'A process runs with a larger maxStaleness or keepFor. Give its createCache this policy, or correct the policy.'
        : `Lower the TTL to ${budget} or less, jitter included, or raise maxStaleness if that age is acceptable.`,
    },
  ]
}

/** Sessions and locks are renewed on purpose, unless the policy gives them a budget. So are our own keys. */
export function slidesByDesign({ pattern, own, resource, isSliding }: Group): boolean {
  return Boolean(own || isSliding || (!resource && (namesSessions(pattern) || namesLocks(pattern))))
}

export function extendedTtls(group: Group): Finding[] {
  const { pattern, stats } = group
  if (stats.extended === 0 || slidesByDesign(group)) return []
  return [
    {
      rule: 'ttl-extended',
      pattern,
      keys: stats.extended,
      message:
        'The expiry of these watched keys kept moving later. If reads move it, a popular value is never reloaded, and its age has no bound.',
      fix: 'Do not call EXPIRE or GETEX on a hit, and use EXPIRE … NX on counters. If each extension comes with a new value, or is intended, list the pattern under "sliding" in a policy file.',
    },
  ]
}
