import { type PlotOptions, plot } from '@observablehq/plot'
import { parseHTML } from 'linkedom'
import { printable, type Table } from './terminal.js'

/** Text that is already HTML. Anything else that is put into `html` is escaped. */
export class Markup {
  constructor(readonly text: string) {}
}

type Content = Markup | string | number | false | null | undefined | readonly Content[]

function toMarkup(content: Content): string {
  if (content instanceof Markup) return content.text
  if (Array.isArray(content)) return content.map(toMarkup).join('')
  if (content === false || content === null || content === undefined) return ''
  return String(content).replace(/[&<>"']/g, (special) => `&#${special.charCodeAt(0)};`)
}

/** A template tag that escapes its values, joins lists, and leaves out `false`, `null` and `undefined`. */
export function html(parts: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(parts.reduce((text, part, i) => text + toMarkup(values[i - 1]) + part))
}

export function htmlTable({ columns, rows }: Table): Markup {
  const align = (i: number) => columns[i]?.align ?? 'left'
  const heads = columns.map(({ title }, i) => html`<th scope="col" class="${align(i)}">${title}</th>`)
  const cells = (row: readonly string[]) =>
    row.map((cell, i) => html`<td class="${align(i)}">${printable(cell)}</td>`)
  return html`<div class="wide"><table><thead><tr>${heads}</tr></thead>
<tbody>${rows.map((row) => html`<tr>${cells(row)}</tr>\n`)}</tbody></table></div>`
}

/** Colours that stand out from both a light and a dark background. */
export const COLOURS = {
  red: '#e5484d',
  orange: '#d9820b',
  blue: '#3b82f6',
  purple: '#a35fe0',
  green: '#1f9d63',
  teal: '#12a5b8',
  grey: '#848d97',
} as const

export function legend(entries: readonly { label: string; colour: string }[]): Markup {
  const entry = ({ label, colour }: (typeof entries)[number]) =>
    html`<span><i style="background:${colour}"></i>${label}</span>`
  return html`<p class="legend">${entries.map(entry)}</p>`
}

/**
 * An Observable Plot chart as SVG. `description` is read out by screen readers.
 * Plot's own `title` and `legend` need a browser: use a heading and `legend` instead.
 */
export function chart(description: string, options: PlotOptions): Markup {
  const { document } = parseHTML('<!doctype html><html></html>')
  const svg = plot({ width: 880, style: { fontSize: '12px' }, ariaLabel: description, ...options, document })
  svg.setAttribute('role', 'img')
  return new Markup(String(svg))
}

const STYLE = new Markup(`
:root { color-scheme: light dark; --ink: #1f2328; --soft: #59636e; --line: #d1d9e0; --paper: #fff; --tint: #f6f8fa }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --soft: #9198a1; --line: #3d444d; --paper: #0d1117; --tint: #161b22 }
}
body { margin: 0; background: var(--paper); color: var(--ink); font: 15px/1.5 system-ui, sans-serif }
main { max-width: 880px; margin: 0 auto; padding: 24px 16px 64px; overflow-wrap: break-word }
h1 { font-size: 26px; margin: 8px 0 }
h2 { font-size: 19px; margin: 36px 0 4px }
p { margin: 8px 0 }
.soft { color: var(--soft) }
.wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; margin: 12px 0; font-variant-numeric: tabular-nums }
th, td { padding: 6px 10px; border-bottom: 1px solid var(--line); vertical-align: top }
th { color: var(--soft); font-weight: 600 }
.left { text-align: left }
.right { text-align: right; white-space: nowrap }
pre, code { font: 13.5px/1.5 ui-monospace, monospace }
pre { background: var(--tint); border: 1px solid var(--line); border-radius: 6px; padding: 12px; overflow-x: auto }
main svg { --plot-background: var(--paper) }
.beside { display: flex; flex-wrap: wrap; gap: 0 64px }
.figures { display: flex; flex-wrap: wrap; gap: 8px 24px; margin: -12px 0 0; padding-bottom: 14px; border-bottom: 1px solid var(--line) }
.figures dt { font-size: 13px }
.figures dd { margin: 0 }
.legend { display: flex; flex-wrap: wrap; gap: 4px 18px; font-size: 13px }
.legend i { display: inline-block; width: 11px; height: 11px; margin-right: 6px; border-radius: 2px }
`)

/** A whole page, light or dark as the reader prefers. Its policy forbids scripts and every request. */
export function page(title: string, body: Markup): string {
  return html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${title}</title>
<style>${STYLE}</style>
</head>
<body><main>
<h1>${title}</h1>
${body}
</main></body>
</html>
`.text
}
