import { formatDuration } from '../time/duration.js'

/** A table for either kind of report: `textTable` here, or `htmlTable` in page.ts. */
export interface Table {
  columns: readonly { title: string; align?: 'left' | 'right' }[]
  rows: readonly (readonly string[])[]
}

const CONTROLS = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu

/** Spells out the characters that would move the cursor, recolour the screen or reorder the line. */
export function printable(text: string): string {
  return text.replace(CONTROLS, (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, '0')}`)
}

/** Aligned columns under a ruled heading. Every cell is made `printable`. */
export function textTable({ columns, rows }: Table): string {
  const [titles = [], ...body] = [columns.map(({ title }) => title), ...rows].map((row) => row.map(printable))
  const widths = titles.map((title, i) =>
    body.reduce((width, row) => Math.max(width, row[i]?.length ?? 0), title.length),
  )
  const pad = (cell: string, i: number) =>
    columns[i]?.align === 'right' ? cell.padStart(widths[i] ?? 0) : cell.padEnd(widths[i] ?? 0)
  return [titles, widths.map((width) => '-'.repeat(width)), ...body]
    .map((row) => row.map(pad).join('  ').trimEnd())
    .join('\n')
}

/** Breaks a paragraph between words, and puts `indent` before every line after the first. */
export function wrap(text: string, indent = '', width = 100): string {
  const lines: string[] = []
  for (const word of printable(text).split(' ')) {
    const line = lines.at(-1)
    if (line === undefined) lines.push(word)
    else if (line.length + 1 + word.length > width) lines.push(indent + word)
    else lines[lines.length - 1] = `${line} ${word}`
  }
  return lines.join('\n')
}

/** Indented JSON in which the controls that `JSON.stringify` lets through are escaped too. */
export function jsonText(data: unknown): string {
  return JSON.stringify(data, null, 2).split('\n').map(printable).join('\n')
}

/** `33,256` */
export function formatCount(count: number): string {
  return Math.round(count).toLocaleString('en-US')
}

/** `1 key`, `2,500 keys` */
export function plural(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`
}

/** `68.4%` or `0.035%`. Only none is `0%`, and only all is `100%`. */
export function formatPercent(share: number): string {
  const percent = share * 100
  if (percent === 0 || percent === 100) return `${percent}%`
  if (percent > 0 && percent < 0.001) return '<0.001%'
  if (percent > 99.99 && percent < 100) return '>99.99%'
  if (percent > 0 && percent < 1) return `${percent.toPrecision(2)}%`
  return `${percent.toFixed(percent > 99 && percent < 100 ? 2 : 1)}%`
}

/** A duration rounded down to what a reader can take in: `850ms`, `59.9s`, `4m59s`, `14h59m`, `3d4h`. */
export function formatRoughDuration(ms: number): string {
  if (ms < 1000) return formatDuration(ms)
  if (ms < 60_000) return `${Math.floor(ms / 100) / 10}s`
  const stepMs = ms < 3_600_000 ? 1000 : ms < 86_400_000 ? 60_000 : 3_600_000
  return formatDuration(ms - (ms % stepMs))
}
