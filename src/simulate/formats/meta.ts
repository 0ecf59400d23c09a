import { csv } from './csv.js'
import { plain } from './fields.js'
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
import { textOf } from './syntax.js'
import { TimeParser } from './timestamp.js'

const FIELDS = ['op_time', 'key', 'op', 'op_count', 'cache_hits']
// A lease is granted only on a miss, so a set that holds one is always a refill.
const OPERATIONS = byName({ read: 'get get_lease', set: 'set', refill: 'set_lease', change: 'delete' })
const MAX_OP_COUNT = 1_000_000

const titlesOf = (names: readonly string[]) =>
  FIELDS.flatMap((field) => names.find((name) => plain(name) === plain(field)) ?? [])
const isHeader = (names: readonly string[]) => titlesOf(names).length === FIELDS.length

function open(titles: string[], times: TimeParser, context: ParseContext): LineParser {
  const split = csv.open(isHeader)
  const refills = new Refills()

  // Within a second, these traces list a set before the miss that caused it. So sets wait for its end.
  let sets: { key: string; count: number }[] = []
  let setsMs = 0
  const settleSets = () => {
    const waiting = sets
    sets = []
    for (const { key, count } of waiting) {
      if (refills.take(key, setsMs)) context.ignore(REFILLS)
      else context.emit(setsMs, 'write', key, count)
    }
  }

  return {
    parse(line) {
      const row = split(line)
      if (row === undefined) context.ignore(OTHER_LINES)
      if (!row) return
      const [time = '', key = '', op = '', opCount = '', hits = ''] = titles.map((title) =>
        textOf(row.get(title)),
      )
      const timeMs = times.parse(time)
      const meaning = parseOperation(op, OPERATIONS)
      const count = parseWholeNumber('op_count', opCount)
      if (count < 1 || count > MAX_OP_COUNT) throw new BadLine(`op_count must be from 1 to ${MAX_OP_COUNT}.`)
      if (key === '') throw new BadLine('the key is empty.')
      if (timeMs !== setsMs) settleSets()
      setsMs = timeMs

      if (meaning === 'read') {
        const misses = count - parseWholeNumber('cache_hits', hits)
        if (misses > 0) refills.missed(key, timeMs, misses)
        context.emit(timeMs, 'read', key, count)
      } else if (meaning === 'set') sets.push({ key, count })
      else if (meaning === 'refill') context.ignore(REFILLS)
      else context.emit(timeMs, 'write', key, count)
    },
    end: settleSets,
  }
}

export function readMeta(sample: Sample, options: FormatOptions): Interpretation {
  const { rows, names } = sample.rowsOf(csv, isHeader)
  return {
    title: "Meta's format",
    lines: rows.length,
    open: (context) => open(titlesOf(names), new TimeParser(options, 's'), context),
  }
}
