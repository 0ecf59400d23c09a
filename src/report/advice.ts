import { spell } from '../advise/facts.js'
import type { Advice, Alternative, Cause, Prediction } from '../advise/index.js'
import { formatPercent, printable, textTable, wrap } from './terminal.js'

const CAUSE_TITLES: Record<Cause['cause'], string> = {
  'never-told': 'The source changes and the cache is never told',
  'told-late': 'Updates reach the cache late',
  'nodes-disagree': 'Nodes disagree',
}

const ROLES: Record<Advice['ttlRole'], string> = {
  bound: '',
  backstop: ', as a backstop only',
  cleanup: ', for cleanup only',
}

const ttlOf = ({ ttlMs, ttlRole }: Advice) => (ttlMs === null ? 'none needed' : spell(ttlMs) + ROLES[ttlRole])
const percent = (share: number | null) => (share === null ? '-' : formatPercent(share))

function expectation({ expectedHitRatio, expectedStaleRatio, expectedLoadsPerSecond: loads }: Prediction) {
  if (expectedHitRatio === null || loads === null) return undefined
  const stale = expectedStaleRatio === null ? '' : `${formatPercent(expectedStaleRatio)} stale reads, `
  const perHour = Number((loads * 3600).toPrecision(3)).toLocaleString('en-US', {
    maximumSignificantDigits: 3,
  })
  return `${formatPercent(expectedHitRatio)} hits, ${stale}${perHour} loads per key per hour`
}

function stalenessWindow({ stalenessWindowMs, ttlRole }: Advice): string {
  if (stalenessWindowMs === null || ttlRole === 'cleanup') return 'none: the data never changes'
  const window = `at most ${spell(stalenessWindowMs)}`
  return ttlRole === 'backstop'
    ? `none while every change goes through the write; otherwise ${window}`
    : window
}

function choice(label: string, alternative: Alternative): string {
  const { ttlMs, stalenessWindowMs } = alternative
  const expected = expectation(alternative)
  return `${label}: TTL ${spell(ttlMs)}, at most ${spell(stalenessWindowMs)} behind a refresh${expected ? `; ${expected}` : ''}.`
}

/** The record's content, which the text and the Markdown only lay out differently. */
function outline(advice: Advice) {
  const { jitter, schedule, code } = advice
  const fields = {
    TTL: ttlOf(advice),
    'Staleness window': stalenessWindow(advice),
    Consistency: advice.consistency,
    'Lag adjustment': advice.lagAdjustment,
    Jitter:
      jitter &&
      jitter.minMs < jitter.maxMs &&
      `${spell(jitter.minMs)} to ${spell(jitter.maxMs)}, never longer`,
    'Invalidate on write': advice.invalidateOnWrite && 'yes',
    Expected: expectation(advice),
  }
  const sections = {
    Why: [advice.justification, ...(advice.reason ? [`Reason for the tolerance: ${advice.reason}`] : [])],
    'Causes of inconsistency': advice.causes.map(
      ({ cause, applies, note }) =>
        `${CAUSE_TITLES[cause]}: ${applies === null ? 'perhaps' : applies ? 'yes' : 'no'}. ${note}`,
    ),
    [`Refreshed every ${spell(schedule?.periodMs ?? 0)}`]: schedule
      ? [
          choice('Full', schedule.full),
          choice('Conservative', schedule.conservative),
          'The conservative choice shows each refresh sooner, and leaves room for one that runs late.',
        ]
      : [],
    'Follow the database': advice.following ? [advice.following.note] : [],
    Eviction: [advice.evictionNote],
    'What a larger tolerance would save': advice.largerTolerances.map(
      (larger) =>
        `${spell(larger.stalenessWindowMs)}: ${formatPercent(larger.loadsSavedRatio)} fewer loads; ${expectation(larger)}.`,
    ),
  }
  return {
    fields: Object.entries(fields).filter((field): field is [string, string] => Boolean(field[1])),
    sections: Object.entries(sections).filter(([, items]) => items.length > 0),
    code: Object.entries(code ? { 'With stalebound': code.stalebound, 'With plain Redis': code.redis } : {}),
  }
}

export function adviceText(advice: Advice): string {
  const { fields, sections, code } = outline(advice)
  const width = Math.max(...fields.map(([label]) => label.length)) + 2
  const indented = (source: string) => source.split('\n').map((line) => `  ${printable(line)}`)
  return [
    fields.map(([label, value]) => `${label}:`.padEnd(width) + value),
    ...sections.map(([title, items]) => [
      title,
      ...items.map((item) =>
        items.length > 1 ? `  - ${wrap(item, '    ', 96)}` : `  ${wrap(item, '  ', 98)}`,
      ),
    ]),
    ...code.map(([title, source]) => [title, ...indented(source)]),
  ]
    .map((block) => block.join('\n'))
    .join('\n\n')
}

const asMarkdownText = (text: string) => printable(text).replace(/[\\`*<>[\]|&~]|(?<!\w)_|_(?!\w)/g, '\\$&')

export function adviceMarkdown(advice: Advice, name?: string, level = 1): string {
  const { fields, sections, code } = outline(advice)
  const heading = (depth: number, title: string) => `${'#'.repeat(level + depth)} ${asMarkdownText(title)}`
  const rows = fields.map(([label, value]) => `| ${label} | ${asMarkdownText(value)} |`)
  return [
    heading(0, name === undefined ? 'TTL decision' : `TTL decision: ${name}`),
    ['| Decision | Value |', '|---|---|', ...rows].join('\n'),
    ...sections.flatMap(([title, items]) => [
      heading(1, title),
      items.map((item) => (items.length > 1 ? '- ' : '') + asMarkdownText(item)).join('\n'),
    ]),
    ...code.flatMap(([title, source]) => [
      heading(1, title),
      ['```js', ...source.split('\n').map(printable), '```'].join('\n'),
    ]),
  ].join('\n\n')
}

export function policyText(resources: Record<string, Advice>): string {
  const entries = Object.entries(resources)
  const summary = textTable({
    columns: [
      { title: 'Resource' },
      { title: 'TTL' },
      { title: 'Consistency' },
      { title: 'Hits', align: 'right' },
      { title: 'Stale reads', align: 'right' },
      { title: 'Invalidate on write' },
    ],
    rows: entries.map(([name, advice]) => [
      name,
      ttlOf(advice),
      advice.consistency,
      percent(advice.expectedHitRatio),
      percent(advice.expectedStaleRatio),
      advice.invalidateOnWrite ? 'yes' : '',
    ]),
  })
  const records = entries.map(([name, advice]) => `=== ${printable(name)} ===\n\n${adviceText(advice)}`)
  // The summary comes last, where a terminal leaves it in view.
  return [...records, summary].join('\n\n')
}

export function policyMarkdown(resources: Record<string, Advice>): string {
  const records = Object.entries(resources).map(([name, advice]) => adviceMarkdown(advice, name, 2))
  return ['# TTL decisions', ...records].join('\n\n')
}
