import type { Bypassed } from '../operate/bypass.js'
import type { Inspection, Listing } from '../operate/inspect.js'
import type { Purged } from '../operate/purge.js'
import { formatDuration } from '../time/duration.js'
import { formatRoughDuration, jsonText, plural, printable, textTable } from './terminal.js'

type Entry = Inspection['otherVersions'][number]
type Fact = [label: string, text: string | false | null]

const STATES = {
  cached: 'cached',
  following: 'past its TTL, and served while the feed proves it unchanged (see top)',
  expired: 'expired: only staleIfError may still serve it',
  invalidated: 'invalidated: it is still in Redis, and is not served',
  missing: 'not in Redis',
}

const quoted = (texts: readonly string[]) => texts.map((text) => JSON.stringify(text)).join(', ')

function factsOf(entry: Entry, budgetMs: number | undefined): string {
  const { version, state, ageMs, expiresInMs, provableForMs, bytes, tags, builtFrom, lease, fence, value } =
    entry
  const budget = budgetMs === undefined ? '' : `, of a budget of ${formatDuration(budgetMs)}`
  const expiry = formatRoughDuration(Math.abs(expiresInMs ?? 0))
  const facts: Fact[] = [
    ['Version', version !== '' && version],
    ['State', STATES[state] + (entry.isStale ? ', with a part that staleIfError supplied' : '')],
    [
      'Age',
      ageMs !== null && formatRoughDuration(ageMs) + (state === 'following' ? ' since its load' : budget),
    ],
    ['Expiry', expiresInMs !== null && (expiresInMs > 0 ? `in ${expiry}` : `${expiry} ago`)],
    ['Feed', provableForMs !== null && `can keep it for ${formatRoughDuration(provableForMs)} more`],
    [
      'Tags',
      ageMs !== null &&
        (entry.hasEveryTag ? 'too many to keep, so any tag drops it' : quoted(tags) || 'none'),
    ],
    [
      'Built from',
      builtFrom.length > 0 && builtFrom.map(({ resource, key }) => `${resource} ${key}`).join(', '),
    ],
    ['Size', bytes !== null && plural(bytes, 'byte')],
    ['Lease', lease ? `a load has been running for ${formatRoughDuration(lease.ageMs)}` : 'none'],
    ['Fence', fence ? 'a write is running, so the key is not cached' : 'none'],
  ]
  const lines = facts.flatMap(([label, text]) => (text ? [`  ${label.padEnd(12)}${printable(text)}`] : []))
  if (value !== undefined)
    lines.push(`  ${'Value'.padEnd(12)}${jsonText(value).replaceAll('\n', `\n${' '.repeat(14)}`)}`)
  return lines.join('\n')
}

export function entryText(inspection: Inspection): string {
  const { resource, key, terms, bypassedMs, otherVersions } = inspection
  const versions = [inspection, ...otherVersions].map((entry) => factsOf(entry, terms?.budgetMs))
  const bypass =
    bypassedMs > 0 ? `\nThe resource is bypassed for ${formatRoughDuration(bypassedMs)} more.` : ''
  return `${printable(`${resource} ${key}`)}\n${versions.join('\n\n')}${bypass}`
}

export function listingText({ resources }: Listing): string {
  const time = (ms: number | undefined) => (ms === undefined ? '?' : ms === 0 ? '-' : formatDuration(ms))
  const rows = Object.entries(resources).map(([name, terms]) => {
    const { budgetMs, lagMs, commitWindowMs, nearLagMs, isStrong, isMemoized, bypassedMs } = terms
    const notes = [
      isStrong && 'strong',
      isMemoized && 'memoized',
      bypassedMs > 0 && `bypassed for ${formatRoughDuration(bypassedMs)}`,
    ]
    return [name, ...[budgetMs, lagMs, commitWindowMs, nearLagMs].map(time), notes.filter(Boolean).join(', ')]
  })
  if (rows.length === 0)
    return 'No resource is in the registry. An instance adds its own within 10 s of a read.'
  const times = ['Budget', 'Lag', 'Commit window', 'Near copies'].map((title) => ({
    title,
    align: 'right' as const,
  }))
  return textTable({ columns: [{ title: 'Resource' }, ...times, { title: 'Notes' }], rows })
}

function nearCopies(nearLagMs: number | null): string {
  if (nearLagMs === 0) return ''
  return ` Near copies go within ${nearLagMs === null ? 'maxInvalidationLag' : formatDuration(nearLagMs)}.`
}

export function purgeText(purged: Purged): string {
  const near = nearCopies(purged.nearLagMs)
  if ('tags' in purged) return printable(`Purged the entries tagged ${quoted(purged.tags)}.${near}`)
  if (!('key' in purged)) return printable(`Purged all of ${purged.resource}.${near}`)
  const doubt = purged.wasStored
    ? ''
    : '\nRedis had no value for that key. If you expected one, check its spelling.'
  return printable(`Purged ${purged.resource} ${purged.key}.${near}`) + doubt
}

export function bypassText({ resource, bypassedMs, nearLagMs }: Bypassed): string {
  const name = printable(resource)
  if (bypassedMs === 0) return `${name} is cached as usual.`
  return `${name} is read from its source for ${formatDuration(bypassedMs)}, or until --end.${nearCopies(nearLagMs)}`
}
