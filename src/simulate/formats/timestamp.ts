import { describe } from '../../options.js'
import { BadLine } from './format.js'

export const TIME_UNITS = { s: 1000, ms: 1, us: 1e-3, ns: 1e-6 }
export type TimeUnit = keyof typeof TIME_UNITS

/** The year 5138. As a count of seconds, it is far more likely milliseconds since 1973. */
const MAX_TIME_MS = 1e14
const MAX_TEXT_LENGTH = 64
const NUMBER = /^[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/i
const SPREADSHEET_EXPONENT = /^\d\.(\d+)e\+?(\d+)$/i
const MONTHS = ['jan', 'feb', 'mar', 'apr', 'may', 'jun', 'jul', 'aug', 'sep', 'oct', 'nov', 'dec']

const CLOCK = String.raw`(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?`
const ZONE = String.raw` ?(?:Z|UTC|GMT|(?<sign>[+-])(?<zoneHour>\d\d)(?::?(?<zoneMinute>\d\d))?)?`
/** Only spellings in which the day cannot be taken for the month: ISO 8601's, and the access logs'. */
const DATES = [
  String.raw`(?<year>\d{4})[-/](?<month>\d\d?)[-/](?<day>\d\d?)[T ]`,
  String.raw`(?<day>\d\d?)[-/ ](?<month>[a-z]{3})[-/ ](?<year>\d{4})[: ]`,
].map((date) => new RegExp(`^${date}${CLOCK}${ZONE}$`, 'i'))

function parseDate(text: string): number | undefined {
  const fields = (DATES[0]?.exec(text) ?? DATES[1]?.exec(text))?.groups
  if (fields === undefined) return undefined
  const field = (name: string) => Number(fields[name]?.replace(',', '.') ?? 0)
  const month = (field('month') || MONTHS.indexOf(String(fields.month).toLowerCase()) + 1) - 1
  const date = new Date(Date.UTC(field('year'), month, field('day'), field('hour'), field('minute')))
  const exists =
    date.getUTCMonth() === month &&
    date.getUTCDate() === field('day') &&
    date.getUTCMinutes() === field('minute') &&
    field('second') < 61
  if (!exists) throw new BadLine(`the time ${describe(text)} is not on the calendar.`)
  const zoneMinutes = (fields.sign === '-' ? -1 : 1) * (field('zoneHour') * 60 + field('zoneMinute'))
  return date.getTime() + Math.round(field('second') * 1000) - zoneMinutes * 60_000
}

function parseNumber(text: string, unit: TimeUnit): number {
  const timeMs = Math.round(Number(text) * TIME_UNITS[unit])
  if (!(Math.abs(timeMs) < MAX_TIME_MS)) {
    throw new BadLine(`the time ${text} is too large. If its unit is not ${unit}, give it with --time-unit.`)
  }
  const [, decimals, exponent] = SPREADSHEET_EXPONENT.exec(text) ?? []
  if (
    decimals &&
    Number(exponent) >= 8 &&
    10 ** (Number(exponent) - decimals.length) * TIME_UNITS[unit] > 1000
  ) {
    throw new BadLine(
      `the time ${text} has lost digits. Format the column as a plain number and save it again.`,
    )
  }
  return timeMs
}

/** Returns a parser of numbers and dates, into whole milliseconds. A date without a zone is in UTC. */
export function timeParser(unit: TimeUnit): (text: string) => number {
  // Neighbouring rows often share their time.
  let lastText: string | undefined
  let lastMs = 0
  return (text) => {
    if (text === lastText) return lastMs
    let timeMs: number | undefined
    if (text.length <= MAX_TEXT_LENGTH) timeMs = NUMBER.test(text) ? parseNumber(text, unit) : parseDate(text)
    if (timeMs === undefined) {
      throw new BadLine(
        `the time is ${describe(text)}. Write seconds, like 1714564800.25, or ISO 8601, like 2024-05-01T12:00:00Z.`,
      )
    }
    lastText = text
    lastMs = timeMs
    return timeMs
  }
}
