import fc from 'fast-check'
import { expect, test } from 'vitest'
import { formatDuration, parseDuration, parseLifetime } from '../../src/time/duration.js'

test.each([
  ['250ms', 250],
  ['1h30m', 5_400_000],
  [' 1 hour 30 Minutes ', 5_400_000],
  ['1.5h', 5_400_000],
  ['1.005s', 1005],
  ['50.5555s', 50_555],
  ['30d', 2_592_000_000],
  [{ minutes: 1, seconds: 30 }, 90_000],
  [{ milliseconds: 1.9 }, 1],
  [Object.create({ years: 0, months: 0, hours: 1 }), 3_600_000],
])('%o is %d ms', (duration, ms) => {
  expect(parseLifetime('ttl', duration)).toBe(ms)
})

test.each([
  [60, /no unit/],
  ['60', /no unit/],
  ['1h30', /not a duration/],
  ['1,5h', /not a duration/],
  ['1e3ms', /unknown unit/],
  ['', /not a duration/],
  ['-5s', /negative/],
  ['1M', /minutes or months/],
  ['5s 1m', /largest first/],
  ['0.5ms', /at least 1ms/],
  ['36501d', /100 years/],
  [Number.NaN, /must be a duration/],
  [{ seconds: -1 }, /0 or more/],
  [{ second: 1 }, /Did you mean "seconds"/],
  [{ months: 1 }, /no fixed length/],
  [new Date(), /not a duration/],
])('%o is refused', (duration, message) => {
  expect(() => parseLifetime('ttl', duration)).toThrow(message)
})

test('formatting and parsing agree', () => {
  const roundTrips = (ms: number) => parseDuration('ttl', formatDuration(ms)) === ms
  fc.assert(fc.property(fc.integer({ min: 0, max: 3e12 }), roundTrips), { seed: 1 })
})

test('any input gives whole milliseconds or a clear error', () => {
  const nearly = fc.string({ unit: fc.constantFrom(...'0159.,- smhdwe'), maxLength: 8 })
  const isSound = (input) => {
    try {
      const ms = parseDuration('ttl', input)
      return Number.isSafeInteger(ms) && ms >= 0
    } catch (error: any) {
      return error.code === 'INVALID_OPTION' && error.message.startsWith('ttl')
    }
  }
  fc.assert(fc.property(fc.oneof(nearly, fc.anything()), isSound), { seed: 1, numRuns: 5000 })
})
