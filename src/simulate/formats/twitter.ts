import { BadLine, byName, type Format, parseOperation, parseWholeNumber } from './format.js'
import { REFILLS, Refills } from './refills.js'

/** `time,key,key size,value size,client,op,ttl`. It is not quite CSV: keys hold commas without quotes. */
const ROW = /^([^,]*),(.*),\d+,(\d+),[^,]*,([a-z]+),-?\d+$/i
const OPERATIONS = byName({
  read: 'get gets',
  set: 'set add replace cas',
  change: 'delete append prepend incr decr',
})

export const twitter: Format = {
  title: "Twitter's format",
  startsAt: (line) => /^\s*\d/.test(line) && ROW.test(line.trim()),
  open(context) {
    const refills = new Refills()
    return {
      parse(line) {
        const [, time, key = '', valueSize = '', op = ''] = ROW.exec(line.trim()) ?? []
        if (time === undefined) throw new BadLine('expected time,key,key size,value size,client,op,ttl.')
        const timeMs = context.parseTime(time)
        const meaning = parseOperation(op, OPERATIONS)
        if (meaning === 'set' && refills.take(key, timeMs)) return context.ignore(REFILLS)
        if (meaning !== 'read') return context.emit(timeMs, 'write', key)
        if (parseWholeNumber('the value size', valueSize) === 0) refills.missed(key, timeMs)
        else refills.hit(key)
        context.emit(timeMs, 'read', key)
      },
    }
  },
}
