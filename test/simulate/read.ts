import { Readable } from 'node:stream'
import { TraceReader } from '../../src/simulate/read-trace.js'

/** Reads a whole trace. `rows` has each event as `timeMs op key`, with ` ×count` where it stands for several. */
export async function read(input, options = {}) {
  const reader = new TraceReader(Readable.from([input].flat().map((chunk) => Buffer.from(chunk))), options)
  let events = []
  for await (const batch of reader) events = events.concat(batch)
  return {
    events,
    summary: reader.summary,
    get rows() {
      return events.map(
        ({ timeMs, op, key, count }) => `${timeMs} ${op} ${key}${count > 1 ? ` ×${count}` : ''}`,
      )
    },
  }
}

export const lines = (...texts) => `${texts.join('\n')}\n`

export const toCsv = (events) =>
  `time,op,key\n${Array.from(events, ({ timeMs, op, key }) => `${timeMs / 1000},${op},${key}\n`).join('')}`
