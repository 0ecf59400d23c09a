import { Columns } from './columns.js'
import { BadLine, byName, type Format, parseOperation, parseWholeNumber } from './format.js'
import { REFILLS, Refills } from './refills.js'

const FIELDS = ['op_time', 'key', 'op', 'op_count', 'cache_hits']
// A lease is granted only on a miss, so a set that holds one is always a refill.
const OPERATIONS = byName({ read: 'get get_lease', set: 'set', refill: 'set_lease', change: 'delete' })
const MAX_OP_COUNT = 1_000_000

export const meta: Format = {
  title: "Meta's format",
  hasHeader: true,
  startsAt: (line) => Columns.find(line, FIELDS) !== undefined,
  open(context, header) {
    const columns = Columns.find(header, FIELDS) as Columns
    const timeOf = columns.column('op_time')
    const keyOf = columns.column('key')
    const opOf = columns.column('op')
    const countOf = columns.column('op_count')
    const hitsOf = columns.column('cache_hits')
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
        const cells = columns.split(line)
        if (cells === undefined) return
        const timeMs = context.parseTime(timeOf(cells))
        const key = keyOf(cells)
        const meaning = parseOperation(opOf(cells), OPERATIONS)
        const count = parseWholeNumber('op_count', countOf(cells))
        if (count < 1 || count > MAX_OP_COUNT)
          throw new BadLine(`op_count must be from 1 to ${MAX_OP_COUNT}.`)
        if (key === '') throw new BadLine('the key is empty.')
        if (timeMs !== setsMs) settleSets()
        setsMs = timeMs

        if (meaning === 'read') {
          const misses = count - parseWholeNumber('cache_hits', hitsOf(cells))
          if (misses > 0) refills.missed(key, timeMs, misses)
          context.emit(timeMs, 'read', key, count)
        } else if (meaning === 'set') sets.push({ key, count })
        else if (meaning === 'refill') context.ignore(REFILLS)
        else context.emit(timeMs, 'write', key, count)
      },
      end: settleSets,
    }
  },
}
