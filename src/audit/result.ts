export const RULES = [
  'no-ttl',
  'unit-mistake',
  'over-budget',
  'expiry-cliff',
  'eviction-policy',
  'ttl-extended',
] as const

export type Rule = (typeof RULES)[number]

export interface Finding {
  rule: Rule
  pattern: string
  /** How many keys have the fault. */
  keys: number
  /** What is wrong. */
  message: string
  /** What to do. */
  fix: string
  /** For a cliff: when it begins, as a date and from the start of the audit, and how long it lasts. */
  at?: string
  inMs?: number
  spanMs?: number
}

/** A check that could not run, or not on everything. */
export interface Skipped {
  rule: Rule | 'memory' | 'coverage'
  reason: string
}

export interface PatternSummary {
  pattern: string
  keys: number
  withoutTtl: number
  /** Estimated from a sample. */
  bytes: number | null
  /** The time that the keys have left. */
  ttl: { minMs: number; medianMs: number; maxMs: number } | null
  /** The policy's resource that the keys belong to. */
  resource: string | null
}

export interface AuditResult {
  /** `host:port`, without credentials. */
  server: string
  primaries: number
  startedAt: string
  scanned: number
  findings: Finding[]
  /** The rules that ran and found nothing. */
  passed: Rule[]
  skipped: Skipped[]
  /** What was not asked for, and what may be worth a look. */
  notes: string[]
  patterns: PatternSummary[]
  /** Keys by when they expire, counted from `startedAt`. */
  forecast: { fromMs: number; toMs: number; keys: number; peakPerSecond: number }[]
}
