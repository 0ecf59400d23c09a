import { gzipSync } from 'node:zlib'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { MAX_TITLE_LINES } from '../../src/simulate/formats/csv.js'
import { MAX_LINE_BYTES } from '../../src/simulate/lines.js'
import { SAMPLE_LINES } from '../../src/simulate/read-trace.js'
import { MAX_DISORDER, TraceError } from '../../src/simulate/trace.js'
import { lines, read } from './read.js'

const SMALL = lines('time,op,key', '1,read,日本', '2,write,b')

test('plain or gzipped, the result does not depend on where chunks end', async () => {
  for (const bytes of [Buffer.from(SMALL), gzipSync(SMALL)]) {
    const { rows } = await read([...bytes].map((byte) => Buffer.of(byte)))
    expect(rows).toEqual(['1000 read 日本', '2000 write b'])
  }
})

test('gzip that is cut short is an error, not a shorter trace', async () => {
  await expect(read(gzipSync(SMALL).subarray(0, -12))).rejects.toThrow('gzip data is damaged or cut short')
})

test('skipped lines are all counted, and the first ten listed', async () => {
  const { rows, summary } = await read(SMALL + 'x,read,a\n'.repeat(12), { skipBadLines: true })
  expect(rows).toHaveLength(2)
  expect(summary.badLineCount).toBe(12)
  expect(summary.badLines.map(({ line }) => line)).toEqual([4, 5, 6, 7, 8, 9, 10, 11, 12, 13])
})

test('in a format without a header, a damaged first line is a bad line', async () => {
  await expect(read(lines('9,1,get,0', '0,a,1,9,1,get,0'))).rejects.toThrow(/^Line 1: expected the cells/)
})

test('a prefix and a sample keep whole keys, and count the rest', async () => {
  const keys = Array.from({ length: 2000 }, (_, i) => `user:${i}`)
  const text = lines('time,op,key', '1,read,other', ...[...keys, ...keys].map((key) => `1,read,${key}`))
  const { events, summary } = await read(text, { prefix: 'user:', sample: 0.25 })
  expect(new Set(events.map(({ key }) => key)).size).toBe(events.length / 2)
  expect(events.length / 4000).toBeCloseTo(0.25, 1)
  expect(summary.ignored).toEqual({
    'events outside --prefix': 1,
    'events outside --sample': 4000 - events.length,
  })
})

describe('limits', () => {
  test('line length', async () => {
    const row = (bytes) => `${'1,read,a,'.padEnd(bytes, 'x')}\n`
    expect((await read(['time,op,key,note\n', row(MAX_LINE_BYTES)])).rows).toEqual(['1000 read a'])
    await expect(read(['time,op,key,note\n', row(MAX_LINE_BYTES + 1)])).rejects.toThrow(/Line 2 .* 16 MiB/)
  })

  test('lines above the header', async () => {
    const { summary } = await read('Title\n'.repeat(MAX_TITLE_LINES) + SMALL)
    expect(summary.ignored).toEqual({ 'other lines': MAX_TITLE_LINES })
    await expect(read('Title\n'.repeat(MAX_TITLE_LINES + 1) + SMALL)).rejects.toThrow('no known layout')
  })

  test("lines above a log's first request", async () => {
    const log = (others) => 'starting\n'.repeat(others) + SAMPLES.accessLog
    expect((await read(log(SAMPLE_LINES.most - 1))).rows).toHaveLength(2)
    await expect(read(log(SAMPLE_LINES.most))).rejects.toThrow('The first 10000 lines have no time')
  })

  test('disorder', async () => {
    const straggler = (early, late) => [
      `time,op,key\n${'1,read,a\n'.repeat(early)}${'9,read,a\n'.repeat(late)}`,
      '5,write,a\n',
    ]
    const { events } = await read(straggler(MAX_DISORDER / 4, MAX_DISORDER))
    expect(events.findIndex(({ op }) => op === 'write')).toBe(MAX_DISORDER / 4)
    await expect(read(straggler(MAX_DISORDER / 4, MAX_DISORDER + 1))).rejects.toThrow(
      /Line 250003: it is 4s older .* Add --sort/,
    )
    const sorted = await read(straggler(MAX_DISORDER / 4, MAX_DISORDER + 1), { sort: true })
    expect(sorted.events.findIndex(({ op }) => op === 'write')).toBe(MAX_DISORDER / 4)
  })

  test.each(['"', '\\', ' [1234567890] "', ',1', '[', ' ', '1.0 [0 ', '1'])(
    'a long line of %j is refused or left out in time',
    async (piece) => {
      const hostile = `x${piece.repeat(100_000 / piece.length)}`
      for (const first of ['', ...Object.values(SAMPLES)]) {
        const outcome = await read(`${first}1${hostile}\n${hostile}\n`).catch((error) => error)
        if (!(outcome instanceof TraceError)) expect(outcome.rows).toEqual((await read(first)).rows)
      }
    },
  )
})

const SAMPLES = {
  csv: lines('time,op,key', '1.5,read,"a,b"', '2024-05-01T12:00:00Z,write,c'),
  jsonLines: lines('{"time":1,"op":"read","key":"a"}', '{"time":"2","op":"write","key":7}'),
  accessLog: '::1 - - [17/May/2015:10:05:03 +0000] "GET /a HTTP/1.1" 200 5 "-" "x"\n'.repeat(2),
  docker: `${JSON.stringify({ log: '{"ts":1.7e9,"method":"PUT","url":"/a","status":200}\n' })}\n`.repeat(2),
  w3c: lines('#Fields: date time cs-method cs-uri-stem', '2024-05-01 12:00:00 GET /a'),
  monitor: lines('1.25 [0 lua] "get" "a"', '2.5 [1 127.0.0.1:1] "set" "a\\"" "v" "EX" "5"'),
  twitter: lines('0,a,1,0,1,get,0', '1,a,1,5,1,set,60'),
  meta: lines('op_time,key,op,op_count,cache_hits', '1,a,SET,1,0', '1,b,GET,2,1'),
}

describe('fuzzing', () => {
  const pieces = fc.constantFrom(...'",;\t\r\n\\[]{}:-+.e09 \0é', '', '1e999', '__proto__', 'null')
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(4), fc.oneof(pieces, fc.string())), {
    minLength: 1,
    maxLength: 5,
  })

  test.each(Object.entries(SAMPLES))('damaged %s gives sound events or a TraceError', async (_, sample) => {
    const property = fc.asyncProperty(edits, fc.boolean(), async (changes, skipBadLines) => {
      const text = changes.reduce(
        (old, [at, length, piece]) =>
          old.slice(0, at % sample.length) + piece + old.slice((at % sample.length) + length),
        sample,
      )
      const outcome = await read(text, { skipBadLines }).catch((error) => error)
      if (outcome instanceof Error) return outcome instanceof TraceError
      const times = outcome.events.map(({ timeMs }) => timeMs)
      expect(times).toEqual(times.filter(Number.isSafeInteger).sort((a, b) => a - b))
      return outcome.events.every(({ key, count }) => key !== '' && count >= 1)
    })
    await fc.assert(property, { seed: 5, numRuns: Number(process.env.FUZZ_RUNS ?? 300) })
  })

  test('any events, in any order, come back from CSV and JSON Lines in time order', async () => {
    const key = fc
      .string({ unit: fc.constantFrom(...'a",;\t\\é '), minLength: 1 })
      .filter((k) => k === k.trim())
    const event = fc.record({
      timeMs: fc.nat(),
      op: fc.constantFrom('read', 'write'),
      key,
      count: fc.constant(1),
    })
    const property = fc.asyncProperty(fc.array(event, { minLength: 1 }), async (events) => {
      const csv = events.map((e) => `${e.timeMs / 1000},${e.op},"${e.key.replaceAll('"', '""')}"`)
      const json = events.map((e) => JSON.stringify({ ...e, time: new Date(e.timeMs) }))
      const sorted = events.toSorted((a, b) => a.timeMs - b.timeMs)
      expect((await read(lines('time,op,key', ...csv))).events).toEqual(sorted)
      expect((await read(lines(...json))).events).toEqual(sorted)
    })
    await fc.assert(property, { seed: 5 })
  })
})
