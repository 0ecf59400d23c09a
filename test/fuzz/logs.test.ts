import fc from 'fast-check'
import { expect, test } from 'vitest'
import { TraceError } from '../../src/simulate/trace.js'
import { expectedRows, LOGS } from '../simulate/logs.js'
import { lines, read } from '../simulate/read.js'
import { damaged, mistyped, runs } from './damage.js'

const SAMPLES = Object.entries(LOGS).map(([name, [, host, log]]) => ({ name, host, log }))

test.each(SAMPLES)('a damaged log of $name gives sound events or a TraceError', async ({ log }) => {
  const withWrongField = fc.nat(log.length - 1).chain((at) => {
    const line = /^\{.*\}$/.test(log[at]) ? mistyped(log[at]) : damaged(log[at])
    return line.map((text) => lines(...log.with(at, text)))
  })
  const texts = fc.oneof(damaged(lines(...log)), withWrongField)
  const check = async (text, skipBadLines) => {
    const outcome = await read(text, { skipBadLines }).catch((error) => error)
    if (outcome instanceof Error) return void expect(outcome).toBeInstanceOf(TraceError)
    const times = outcome.events.map(({ timeMs }) => timeMs)
    expect(times).toEqual(times.filter(Number.isSafeInteger).sort((a, b) => a - b))
    for (const { key } of outcome.events) expect(key).toMatch(/./s)
  }
  await fc.assert(fc.asyncProperty(texts, fc.boolean(), check), runs(25))
})

test.each(SAMPLES)('a log of $name reads the same in chunks of any size', async ({ host, log }) => {
  const check = async (size, lineEnd) => {
    const chunks = log.join(lineEnd).match(new RegExp(`.{1,${size}}`, 'gs'))
    expect((await read(chunks)).rows).toEqual(expectedRows(host))
  }
  await fc.assert(
    fc.asyncProperty(fc.integer({ min: 1, max: 300 }), fc.constantFrom('\n', '\r\n'), check),
    runs(3),
  )
})
