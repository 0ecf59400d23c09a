import { describe } from '../../options.js'
import { VERSION_COLUMN } from '../trace.js'
import { Columns } from './columns.js'
import { BadLine, byName, type Format, parseOperation } from './format.js'

const FIELDS = ['time', 'op', 'key']
const OPERATIONS = byName({ read: 'read', write: 'write' })

function notesColumn(columns: Columns) {
  const { prefix, version } = VERSION_COLUMN
  const known = `${prefix}${version}`
  const other = columns.titles.find((title) => title.startsWith(prefix) && title !== known)
  if (other === undefined) return columns.column(known)
  throw new BadLine(`the format is ${describe(other)}, and this release reads ${known}. Upgrade stalebound.`)
}

export const csv: Format = {
  title: 'CSV',
  hasHeader: true,
  startsAt: (line) => Columns.find(line, FIELDS) !== undefined,
  open(context, header) {
    const columns = Columns.find(header, FIELDS) as Columns
    const timeOf = columns.column('time')
    const opOf = columns.column('op')
    const keyOf = columns.column('key')
    const notesOf = notesColumn(columns)
    // Spreadsheets separate by semicolons where the comma is the decimal mark.
    const hasDecimalComma = columns.separator === ';'
    return {
      parse(line) {
        const cells = columns.split(line)
        if (cells === undefined) return
        const timeMs = context.parseTime(hasDecimalComma ? timeOf(cells).replace(',', '.') : timeOf(cells))
        context.emit(timeMs, parseOperation(opOf(cells), OPERATIONS), keyOf(cells))
        const notes = notesOf(cells)
        if (notes === '') return
        for (const [, name, value] of notes.matchAll(/\b(sample|dropped)=([\d.e-]+)/g)) {
          context.note(name as string, Number(value))
        }
      },
    }
  },
}

function parseObject(line: string): Record<string, unknown> {
  let row: unknown
  try {
    row = JSON.parse(line)
  } catch {
    throw new BadLine('it is not JSON. Each line must be one whole object.')
  }
  if (typeof row === 'object' && row !== null && !Array.isArray(row)) return row as Record<string, unknown>
  throw new BadLine(`it is ${describe(row)}. Each line must be one whole object.`)
}

function textField(row: Record<string, unknown>, name: string): string {
  const value = row[name] ?? Object.entries(row).find(([other]) => other.toLowerCase() === name)?.[1]
  if (name === 'key' && typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    throw new BadLine('the key is a number too large to read exactly. Write it as a string.')
  }
  if (typeof value === 'string' || typeof value === 'number') return String(value)
  throw new BadLine(
    `"${name}" is ${value === undefined ? 'missing' : describe(value)}. Each object needs a time, an op and a key.`,
  )
}

export const jsonLines: Format = {
  title: 'JSON Lines',
  startsAt: (line) => line.trimStart().startsWith('{'),
  open: (context) => ({
    parse(line) {
      const row = parseObject(line)
      const timeMs = context.parseTime(textField(row, 'time').trim())
      context.emit(timeMs, parseOperation(textField(row, 'op').trim(), OPERATIONS), textField(row, 'key'))
    },
  }),
}
