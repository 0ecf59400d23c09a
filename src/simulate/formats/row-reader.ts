// The one reader of every layout.
import { describe } from '../../options.js'
import { shellWord } from '../../shell-word.js'
import { type TraceEvent, VERSION_COLUMN } from '../trace.js'
import { type Fields, findFields, hasAllParts, neededParts, plain, timeOf, valueIn } from './fields.js'
import {
  BadLine,
  byName,
  type FormatOptions,
  type Interpretation,
  type LineParser,
  OTHER_LINES,
  type ParseContext,
} from './format.js'
import type { Layout } from './layouts.js'
import type { Sample } from './sample.js'
import { isScalar, json, type Row, type Splitter, textOf } from './syntax.js'
import { TimeParser, timeKindOf } from './timestamp.js'

// A POST is as often a search or a login as a change to its own URL. A set may only refill a cache, so it is asked about.
export const OPERATIONS = byName({
  read: 'read r get head hit miss select fetch lookup',
  write: 'write w put patch delete del remove update insert upsert change',
  invalidate: 'invalidate purge',
  other: 'post options connect trace',
})
export const METHOD = /^(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)\b/
const REQUEST_LINE = /^\S+ (.+?)(?: HTTP\/[\d.]+)?$/
const ABSOLUTE_URL = /^(?:https?|wss?):\/\/([^/?]*)\/?(.*)$/
const FAILED_WRITES = 'failed writes'
const ODD_REQUESTS = 'other or malformed requests'
const MAX_UNANSWERED = 10_000
const NOTES = `${VERSION_COLUMN.prefix}${VERSION_COLUMN.version}`

const isGiven = (text: string) => text !== '' && text !== '-'

class RowReader implements LineParser {
  private readonly split: Splitter
  private readonly operations = new Map(OPERATIONS)
  private times: TimeParser
  /** The key's field holds a whole `GET /path HTTP/1.1`. */
  private readonly isRequestLine: boolean
  private notesColumn: string | undefined = undefined
  private lastHost = { text: '', host: '' }
  /** Changes whose status is still to come, by request. */
  private readonly unanswered = new Map<string, TraceEvent>()

  constructor(
    private readonly layout: Layout,
    private readonly fields: Fields,
    private readonly options: FormatOptions,
    private readonly context: ParseContext,
  ) {
    this.split = layout.syntax.open(
      (names) => hasAllParts(layout.names, names, options) && this.takeHeader(names),
    )
    this.times = new TimeParser(options)
    const [keyName = ''] = fields.key
    this.isRequestLine = keyName === fields.op[0] || (layout.isLog === true && plain(keyName) === 'request')
    for (const name of options.reads ?? []) this.operations.set(name.toLowerCase(), 'read')
    for (const name of options.writes ?? []) this.operations.set(name.toLowerCase(), 'write')
  }

  parse(line: string): void {
    const { layout, fields, context } = this
    const row = this.rowOf(line)
    if (row === undefined) return
    const op = this.options.onlyReads ? 'read' : this.opOf(row)
    const key = valueIn(row, fields.key)
    if (op === undefined && key !== undefined && !layout.isLog) throw new BadLine('the op is missing.')
    if (op === undefined || (key === undefined && (layout.isLog || !this.operations.has(op.toLowerCase())))) {
      context.ignore(OTHER_LINES)
      return
    }
    const meaning = this.operations.get(op) ?? this.operations.get(op.toLowerCase())
    if (meaning === undefined || meaning === 'other') this.leaveOut(op, meaning)
    else if (meaning !== 'read' && this.hasFailed(row)) context.ignore(FAILED_WRITES)
    else if (layout.isLog) this.emitRequest(row, meaning, this.keyText(key))
    else context.emit(this.times.parse(timeOf(row, fields)), meaning, this.keyText(key))
    if (this.notesColumn !== undefined) this.readNotes(textOf(row.get(this.notesColumn)))
  }

  /** Accounts for the lines that are no row of the layout. */
  private rowOf(line: string): Row | undefined {
    const { layout, context } = this
    try {
      const row = this.split(line)
      if (row && layout.only?.(row) !== false) return row
      if (row === undefined || (row && !this.answer(row))) context.ignore(OTHER_LINES)
    } catch (error) {
      // Programs that share an output cut each other's lines.
      if (!(error instanceof BadLine && layout.isLog && layout.syntax === json)) throw error
      context.ignore('lines of broken JSON')
    }
    return undefined
  }

  private opOf(row: Row): string | undefined {
    const value = valueIn(row, this.fields.op)
    if (value === undefined) return undefined
    const text = textOf(value).trim()
    return this.isRequestLine && text.includes(' ') ? text.slice(0, text.indexOf(' ')) : text
  }

  private keyText(key: unknown): string {
    if (!isScalar(key)) throw new BadLine(`the key is ${key === undefined ? 'missing' : describe(key)}.`)
    if (typeof key === 'number' && Math.abs(key) > Number.MAX_SAFE_INTEGER) {
      throw new BadLine('the key is a number too large to read exactly.', 'Write it as a string.')
    }
    return this.isRequestLine ? (REQUEST_LINE.exec(String(key))?.[1] ?? '') : String(key)
  }

  private emitRequest(row: Row, op: TraceEvent['op'], key: string): void {
    const { layout, fields, context } = this
    if (key === '') {
      context.ignore(ODD_REQUESTS)
      return
    }
    const url = key.startsWith('/') ? null : ABSOLUTE_URL.exec(key)
    const query = textOf(valueIn(row, fields.query))
    let path = url ? `/${url[2]}` : key
    if (isGiven(query) && !path.includes('?')) path += query.startsWith('?') ? query : `?${query}`
    const host = layout.ignoresHost ? '' : this.hostOf(url?.[1] ?? textOf(valueIn(row, fields.host)))
    const event = context.emit(this.times.parse(timeOf(row, fields)), op, path, 1, host)

    if (event === undefined || op === 'read' || layout.requestId === undefined) return
    if (this.unanswered.size >= MAX_UNANSWERED) this.unanswered.clear()
    this.unanswered.set(layout.requestId(row), event)
  }

  private hostOf(text: string): string {
    if (text !== this.lastHost.text) {
      this.lastHost = { text, host: isGiven(text) ? text.toLowerCase().replace(/:(?:80|443)$/, '') : '' }
    }
    return this.lastHost.host
  }

  /** A write whose client left has no status, and is taken to have happened. */
  private hasFailed(row: Row): boolean {
    return Number(valueIn(row, this.fields.status)) >= 400
  }

  /** Returns whether the row is the response to a request. */
  private answer(row: Row): boolean {
    const { requestId } = this.layout
    if (requestId === undefined || valueIn(row, this.fields.status) === undefined) return false
    if (this.unanswered.size === 0) return true
    const id = requestId(row)
    const change = this.unanswered.get(id)
    this.unanswered.delete(id)
    if (change && this.hasFailed(row)) this.context.retract(change, FAILED_WRITES)
    return true
  }

  private leaveOut(op: string, meaning: 'other' | undefined): void {
    const { layout, options, context } = this
    if (meaning === 'other') context.ignore(`${op.toUpperCase()} requests`)
    else if (layout.isLog) context.ignore(ODD_REQUESTS)
    else if (options.reads || options.writes) context.ignore('other ops')
    else if (!/^[^,\p{C}]{1,40}$/u.test(op))
      throw new BadLine(`the op is ${describe(op)}. Expected read or write.`)
    else {
      throw new BadLine(
        `the op is ${describe(op)}.`,
        `Add --writes ${shellWord(op)} if that is a change at the source, or --reads ${shellWord(op)} if it is a ` +
          'read. Each takes a list, and ops that neither names are then left out.',
      )
    }
  }

  private takeHeader(names: readonly string[]): true {
    const titles = names.map((name) => name.toLowerCase())
    for (const [part, [name = '']] of Object.entries(this.fields)) {
      if (name === '' || titles.indexOf(name.toLowerCase()) === titles.lastIndexOf(name.toLowerCase()))
        continue
      throw new BadLine(`two columns are named ${describe(name)}.`, `Rename the one that is not the ${part}.`)
    }
    this.notesColumn = names.find((name) => name.toLowerCase().startsWith(VERSION_COLUMN.prefix))
    if (this.notesColumn === undefined) return true
    const version = Number(this.notesColumn.slice(VERSION_COLUMN.prefix.length))
    if (!(version >= 1 && version <= VERSION_COLUMN.version)) {
      const cause = `the format is ${describe(this.notesColumn)}, and this release reads up to ${NOTES}.`
      throw new BadLine(cause, 'Upgrade stalebound.')
    }
    this.context.note('version', version)
    this.times = new TimeParser(this.options, 's')
    return true
  }

  private readNotes(notes: string): void {
    if (notes === '') return
    for (const [, name, value] of notes.matchAll(/\b(sample|dropped)=([\d.e-]+)/g)) {
      this.context.note(name as string, Number(value))
    }
  }
}

function fits(row: Row, layout: Layout, fields: Fields, options: FormatOptions): boolean {
  if (layout.only?.(row) === false || timeKindOf(timeOf(row, fields)) === undefined) return false
  const [op, key] = [valueIn(row, fields.op), valueIn(row, fields.key)]
  if (!layout.isLog) return key !== undefined && (options.onlyReads || op !== undefined)
  const hasPath = textOf(key).includes('/') || (options.key !== undefined && layout.only !== undefined)
  return hasPath && key !== undefined && (options.onlyReads || METHOD.test(textOf(op)))
}

/** How the layout would read the trace, if that has the fields for it. */
export function interpretBy(
  layout: Layout,
  sample: Sample,
  options: FormatOptions,
): Interpretation | undefined {
  const found = sample.rowsOf(layout.syntax, (names) => hasAllParts(layout.names, names, options))
  if (!hasAllParts(layout.names, found.names, options)) return undefined
  const fields = findFields(layout.names, found, options)
  const renamed = [...neededParts(options), 'host' as const, 'query' as const].flatMap((part) =>
    fields[part]
      .slice(0, 1)
      .flatMap((name) => (name.toLowerCase() === part && part !== 'host' ? [] : [[part, name]])),
  )
  const isChoice = !layout.only && (layout.syntax === json || layout.syntax.needsHeader)
  return {
    title: layout.title,
    lines: found.rows.filter((row) => fits(row, layout, fields, options)).length,
    fields: isChoice && renamed.length > 0 ? Object.fromEntries(renamed) : undefined,
    open: (context) => new RowReader(layout, fields, options, context),
  }
}
