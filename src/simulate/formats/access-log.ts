import { BadLine, byName, type Format } from './format.js'

/** The part that the common and combined formats share, whatever comes before and after it. */
const ENTRY = /\[(\d[^\]]{9,40})\] +"([^"\\]*(?:\\.[^"\\]*){0,65536})" +(\d{3})\b/
const REQUEST = /^([A-Z]+) (.+?)(?: HTTP\/[\d.]+)?$/
// A POST is as often a search or a login as a change to its own URL.
const METHODS = byName({ read: 'GET HEAD', write: 'PUT PATCH DELETE', other: 'POST OPTIONS' })

export const accessLog: Format = {
  title: 'access log',
  startsAt: (line) => ENTRY.test(line),
  open: (context) => ({
    parse(line) {
      const [, time, request = '', status] = ENTRY.exec(line) ?? []
      if (time === undefined) {
        throw new BadLine('expected [time] "request" status, as in the common and combined log formats.')
      }
      const timeMs = context.parseTime(time)
      const [, method = '', target = ''] = REQUEST.exec(request) ?? []
      const meaning = METHODS.get(method)
      if (meaning === undefined) context.ignore('other or malformed requests')
      else if (meaning === 'other') context.ignore(`${method} requests`)
      else if (meaning === 'write' && Number(status) >= 400) context.ignore('failed writes')
      else context.emit(timeMs, meaning, target)
    },
  }),
}
