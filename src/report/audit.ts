import type { AuditResult, Finding, PatternSummary } from '../audit/result.js'
import {
  formatCount,
  formatRoughDuration,
  plural,
  printable,
  type Table,
  textTable,
  wrap,
} from './terminal.js'

const PATTERNS_SHOWN = 25
const FINDINGS_SHOWN = 15
const PATTERN_WIDTH = 60
const YEAR_MS = 365.25 * 86_400_000

function formatBytes(bytes: number | null): string {
  if (bytes === null) return '-'
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3))
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${['B', 'kB', 'MB', 'GB', 'TB'][power]}`
}

function formatTtl(ms: number | undefined): string {
  if (ms === undefined) return '-'
  return ms < 3 * YEAR_MS ? formatRoughDuration(ms) : plural(ms / YEAR_MS, 'year')
}

const shorten = (pattern: string) =>
  pattern.length > PATTERN_WIDTH ? `${pattern.slice(0, PATTERN_WIDTH - 1)}…` : pattern || '(the empty key)'

/** The largest patterns, and one row for all the others. */
export function patternTable(patterns: PatternSummary[], limit: number): Table {
  const rows = patterns
    .slice(0, limit)
    .map(({ pattern, keys, bytes, withoutTtl, ttl }) => [
      shorten(pattern),
      formatCount(keys),
      formatBytes(bytes),
      formatCount(withoutTtl),
      ...[ttl?.minMs, ttl?.medianMs, ttl?.maxMs].map(formatTtl),
    ])
  const others = patterns.slice(limit)
  const sum = (field: 'keys' | 'withoutTtl') =>
    formatCount(others.reduce((keys, each) => keys + each[field], 0))
  if (others.length > 0)
    rows.push([`(${formatCount(others.length)} more)`, sum('keys'), '', sum('withoutTtl'), '', '', ''])
  const figures = ['Keys', 'Memory', 'No TTL', 'Least TTL', 'Median', 'Most']
  return {
    columns: [{ title: 'Pattern' }, ...figures.map((title) => ({ title, align: 'right' as const }))],
    rows,
  }
}

export function scope({ scanned, patterns, primaries, server }: AuditResult): string {
  const where = primaries > 1 ? `the ${primaries} primaries of ${server}` : server
  return `${plural(scanned, 'key')} in ${plural(patterns.length, 'pattern')} on ${where}`
}

export function verdict({ findings, skipped }: AuditResult): string {
  const found = findings.length === 0 ? 'No findings' : plural(findings.length, 'finding')
  return skipped.length === 0 ? `${found}.` : `${found}, and ${plural(skipped.length, 'check')} skipped.`
}

/** Findings that differ only in their pattern share one explanation. */
export function alike(findings: Finding[]): [Finding, ...Finding[]][] {
  const sets = new Map<string, [Finding, ...Finding[]]>()
  for (const finding of findings) {
    const same = sets.get(finding.message)
    if (same) same.push(finding)
    else sets.set(finding.message, [finding])
  }
  return [...sets.values()]
}

function findingsText(findings: [Finding, ...Finding[]]): string {
  const [{ message, fix }] = findings
  const more = findings.length - FINDINGS_SHOWN
  return [
    ...findings
      .slice(0, FINDINGS_SHOWN)
      .map(({ rule, pattern, keys }) => `${rule}  ${printable(shorten(pattern))}  (${plural(keys, 'key')})`),
    ...(more > 0 ? [`and ${plural(more, 'more pattern')}: see --json or --html`] : []),
    `  ${wrap(message, '  ', 98)}`,
    `  ${wrap(`Fix: ${fix}`, '  ', 98)}`,
  ].join('\n')
}

export function auditText(result: AuditResult): string {
  const { patterns, findings, passed, skipped, notes } = result
  const status = [
    ...(passed.length > 0 ? [`Passed: ${passed.join(', ')}.`] : []),
    ...skipped.map(({ rule, reason }) => `Skipped: ${rule}. ${reason}`),
    ...notes,
  ]
  return [
    `${printable(scope(result))}.`,
    patterns.length > 0 && textTable(patternTable(patterns, PATTERNS_SHOWN)),
    ...alike(findings).map(findingsText),
    status.map((line) => wrap(line, '  ')).join('\n'),
    verdict(result),
  ]
    .filter(Boolean)
    .join('\n\n')
}
