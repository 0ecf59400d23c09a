import { cellsOf, DIALECTS, type Dialect } from './columns.js'
import { BadLine, byName, type Format, parseOperation, parseWholeNumber } from './format.js'
import { REFILLS, Refills } from './refills.js'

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
  return { time: cell(0), key, valueSize: cell(-4), op: cell(-2) }
}

const dialectOf = (line: string) =>
  DIALECTS.find((dialect) => OPERATIONS.has(splitRow(line, dialect)?.op.toLowerCase() ?? ''))

export const twitter: Format = {
  title: "Twitter's format",
  startsAt: (line) => dialectOf(line) !== undefined,
  open(context, firstLine) {
    const dialect = dialectOf(firstLine) as Dialect
    const refills = new Refills()
    return {
      parse(line) {
        const row = splitRow(line, dialect)
        if (row === undefined) throw new BadLine(`expected the cells ${COLUMNS.join(', ')}.`)
        const { key } = row
        const timeMs = context.parseTime(row.time)
        const meaning = parseOperation(row.op, OPERATIONS)
        if (meaning === 'set' && refills.take(key, timeMs)) return context.ignore(REFILLS)
        if (meaning !== 'read') return context.emit(timeMs, 'write', key)
        if (parseWholeNumber('the value size', row.valueSize) === 0) refills.missed(key, timeMs)
        else refills.hit(key)
        context.emit(timeMs, 'read', key)
      },
    }
  },
}
