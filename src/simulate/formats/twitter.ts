import { cellsOf, DIALECTS, type Dialect } from './csv.js'
import {
  BadLine,
  byName,
  type FormatOptions,
  type Interpretation,
  type LineParser,
  OTHER_LINES,
  type ParseContext,
  parseOperation,
  parseWholeNumber,
} from './format.js'
import { REFILLS, Refills } from './refills.js'
import type { Sample } from './sample.js'
import { TimeParser } from './timestamp.js'

const COLUMNS = ['time', 'key', 'key size', 'value size', 'client', 'op', 'ttl']
const OPERATIONS = byName({
  read: 'get gets',
  set: 'set add replace cas',
  change: 'delete append prepend incr decr',
})

function splitRow(line: string, dialect: Dialect) {
  const cells = cellsOf(line, dialect)
  while (cells.at(-1)?.trim() === '') cells.pop()
  if (cells.length < COLUMNS.length) return undefined
  // Keys hold commas without quotes, so the columns after the key are counted from the end.
  const cell = (index: number) => (cells.at(index) as string).trim()
  const key = cells.slice(1, -5).join(dialect.separator).trim()
  return {
    time: cell(0),
    key,
    valueSize: cell(-4),
    op: cell(-2),
    sizes: `${cell(-5)} ${cell(-4)} ${cell(-1)}`,
  }
}

const dialectOf = (line: string) =>
  DIALECTS.find((dialect) => {
    const row = splitRow(line, dialect)
    return row && OPERATIONS.has(row.op.toLowerCase()) && /^[\d.,]+ [\d.,]+ [\d.,]+$/.test(row.sizes)
  })

function open(dialect: Dialect, times: TimeParser, context: ParseContext): LineParser {
  const refills = new Refills()
  let hasStarted = false
  return {
    parse(line) {
      const row = splitRow(line, dialect)
      // Above the first row may stand a title or a header. A damaged row starts with its time.
      if (!hasStarted && !/^\W*\d/.test(line) && !OPERATIONS.has(row?.op.toLowerCase() ?? ''))
        return context.ignore(OTHER_LINES)
      hasStarted = true
      if (row === undefined) throw new BadLine(`expected the cells ${COLUMNS.join(', ')}.`)
      const { key } = row
      const timeMs = times.parse(row.time)
      const meaning = parseOperation(row.op, OPERATIONS)
      if (meaning === 'set' && refills.take(key, timeMs)) return context.ignore(REFILLS)
      if (meaning === 'read') {
        if (parseWholeNumber('the value size', row.valueSize) === 0) refills.missed(key, timeMs)
        else refills.hit(key)
      }
      context.emit(timeMs, meaning === 'read' ? 'read' : 'write', key)
    },
  }
}

export function readTwitter({ lines }: Sample, options: FormatOptions): Interpretation {
  const dialects = lines.flatMap((line) => dialectOf(line) ?? [])
  return {
    title: "Twitter's format",
    lines: dialects.length,
    open: (context) => open(dialects[0] as Dialect, new TimeParser(options, 's'), context),
  }
}
