import type { Group } from './census.js'
import { namesLocks, namesSessions } from './key-words.js'
import type { Finding } from './result.js'

/** One primary's memory settings, and what was counted on it. */
export interface MemoryState {
  policy: string
  maxBytes: number
  usedBytes: number
  keys: number
  keysWithTtl: number
}

const NEARLY_FULL = 0.9
const HARDLY_ANY = 0.01

function harmOfEvicting({ pattern, own, resource, library }: Group): string | undefined {
  if (library) return 'a queue that loses a key loses or repeats jobs'
  if (own === 'entries')
    return resource?.isStrong ? 'an evicted write fence lets a stale value in' : undefined
  if (own === 'limit') return 'an evicted limit starts again from zero'
  // What the policy calls a cached resource can be loaded again, whatever its name.
  if (own === 'metadata' || own === 'ledger' || resource) return undefined
  if (namesLocks(pattern) && own !== 'session') return 'an evicted lock lets a second holder in'
  return namesSessions(pattern) ? 'an evicted session logs its user out' : undefined
}

function endangered(group: Group, { policy, maxBytes }: MemoryState): Finding[] {
  const { keys, withoutTtl } = group.stats
  const exposed = policy.startsWith('volatile') ? keys - withoutTtl : keys
  const harm = harmOfEvicting(group)
  if (harm === undefined || exposed === 0) return []
  const when = maxBytes > 0 ? 'When memory is full' : 'Once maxmemory is set and reached'
  return [
    {
      rule: 'eviction-policy',
      pattern: group.pattern,
      keys: exposed,
      message: `${when}, ${policy} drops these keys before they expire, and ${harm}.`,
      fix: 'Keep them on a server with maxmemory-policy noeviction, apart from data that may be evicted.',
    },
  ]
}

function unableToEvict({ policy, maxBytes, usedBytes, keys, keysWithTtl }: MemoryState) {
  if (policy.startsWith('volatile') && keysWithTtl < keys * HARDLY_ANY) {
    return {
      keys: keys - keysWithTtl,
      message: `${policy} evicts only keys with a TTL, and ${keysWithTtl === 0 ? 'none' : 'hardly any'} has one. A full server will refuse writes.`,
      fix: 'Give cached keys a TTL, or use allkeys-lru if every key can be loaded again.',
    }
  }
  if (policy !== 'noeviction' || maxBytes === 0 || usedBytes < maxBytes * NEARLY_FULL) return undefined
  return {
    keys,
    message: `${Math.floor((usedBytes / maxBytes) * 100)}% of maxmemory is in use, and noeviction evicts nothing. A full server refuses writes.`,
    fix: 'Raise maxmemory or shorten TTLs. If every key can be loaded again, use allkeys-lru.',
  }
}

export function evictionFindings(groups: Group[], primaries: MemoryState[]): Finding[] {
  const evicting = primaries.filter(({ policy }) => policy !== 'noeviction')
  const worst = evicting.find(({ policy }) => policy.startsWith('allkeys')) ?? evicting[0]
  const findings = worst ? groups.flatMap((group) => endangered(group, worst)) : []
  const stuck = primaries.flatMap((primary) => unableToEvict(primary) ?? [])
  if (stuck[0]) {
    const keys = stuck.reduce((sum, each) => sum + each.keys, 0)
    findings.push({ rule: 'eviction-policy', pattern: '*', ...stuck[0], keys })
  }
  return findings
}
