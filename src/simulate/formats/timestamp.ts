import { describe } from '../../options.js'
import { BadLine, type FormatOptions } from './format.js'

export const TIME_UNITS = { s: 1000, ms: 1, us: 1e-3, ns: 1e-6, d: 86_400_000 }
type TimeUnit = keyof typeof TIME_UNITS

/** The year 5138. As a count of seconds, it is far more likely milliseconds since 1973. */
const MAX_TIME_MS = 1e14
const SPREADSHEET_DAY_OF_1970 = 25_569
const MAX_TEXT_LENGTH = 64
const NUMBER = /^[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/i
const SPREADSHEET_EXPONENT = /^\d\.(\d+)e\+?(\d+)$/i
const MONTHS = ['jan', 'feb', 'mar', 'apr', 'may', 'jun', 'jul', 'aug', 'sep', 'oct', 'nov', 'dec']

const SECONDS = /(?<=\d:\d\d):([0-5]\d|60)(?:[.,](\d+))?(?![:\d])/
const CLOCK = String.raw`(?<hour>\d\d?):(?<minute>\d\d)(?:\s?(?<half>[ap])m)?`
const ZONE = String.raw` ?(?:Z|UTC|GMT)?(?:(?<sign>[+-])(?<zoneHour>\d\d)(?::?(?<zoneMinute>\d\d))?(?: UTC)?)?`
/** Dates without their seconds. In the last, only `--date-order` tells the day from the month. */
const DATES = [
  String.raw`(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)[T ]`,
  String.raw`(?:[a-z]{3}, )?(?<day>\d\d?)[-/ ](?<month>[a-z]{3})[-/ ](?<year>\d{4})[: ]`,
  String.raw`(?<month>[a-z]{3}) (?<day>\d\d?), (?<year>\d{4})(?:,| @)? `,
  String.raw`(?<day>\d\d?)\.(?<month>\d\d?)\.(?<year>\d{4}),? `,
  String.raw`(?<first>\d\d?)[-/](?<second>\d\d?)[-/](?<year>\d{4}|\d\d),? `,
].map((date) => new RegExp(`^${date}${CLOCK}${ZONE}$`, 'i'))

const dateFields = (text: string) => DATES.map((date) => date.exec(text)?.groups).find(Boolean)

/** The unit in which the number is a date from 2001 to 2096. */
const epochUnitOf = (number: number) =>
  (['s', 'ms', 'us', 'ns'] as const).find((unit) => {
    const timeMs = number * TIME_UNITS[unit]
    return timeMs >= 1e12 && timeMs < 4e12
  })

/** Whether the value could be a time: surely, as a `date` is, or as any `number` could. */
export function timeKindOf(value: unknown): 'date' | 'number' | undefined {
  const text = String(value).trim()
  if (text.length > MAX_TEXT_LENGTH) return undefined
  const number = text.replace(',', '.')
  if (NUMBER.test(number)) return epochUnitOf(Number(number)) ? 'date' : 'number'
  return dateFields(text.replace(SECONDS, '')) && 'date'
}

/** Reads numbers and dates as whole milliseconds. A date without a zone is in UTC. */
export class TimeParser {
  private unit: TimeUnit | undefined
  // Neighbouring rows often share their time, and nearly always their minute.
  private last = { text: '', timeMs: Number.NaN }
  private lastMinute = this.last

  constructor(
    private readonly options: FormatOptions,
    unit?: TimeUnit,
  ) {
    this.unit = options.timeUnit ?? unit
  }

  parse(time: string | number): number {
    if (typeof time === 'number') return this.parseNumber(time)
    if (time === this.last.text && time !== '') return this.last.timeMs
    if (time === '' || time.length > MAX_TEXT_LENGTH) throw unreadable(time)
    const timeMs = NUMBER.test(time) ? this.parseDigits(time) : this.parseDate(time)
    this.last = { text: time, timeMs }
    return timeMs
  }

  private parseNumber(number: number): number {
    // The first number settles the unit, so that times which count from zero never change theirs.
    this.unit ??= guessUnit(number)
    const timeMs = Math.round(
      (this.unit === 'd' ? number - SPREADSHEET_DAY_OF_1970 : number) * TIME_UNITS[this.unit],
    )
    if (Math.abs(timeMs) < MAX_TIME_MS) return timeMs
    const unit = epochUnitOf(number) ?? 'ns'
    throw new BadLine(
      `the time ${number} is too large for the unit ${this.unit}. If all times are in ${unit}, add --time-unit ${unit}.`,
    )
  }

  private parseDigits(text: string): number {
    const timeMs = this.parseNumber(Number(text))
    const [, decimals, exponent] = SPREADSHEET_EXPONENT.exec(text) ?? []
    if (decimals === undefined || Number(exponent) < 8) return timeMs
    if (10 ** (Number(exponent) - decimals.length) * TIME_UNITS[this.unit ?? 's'] <= 1000) return timeMs
    throw new BadLine(
      `the time ${text} has lost digits.`,
      'Format the column as a plain number and save it again.',
    )
  }

  private parseDate(text: string): number {
    const [withColon = '', seconds = 0, fraction = 0] = SECONDS.exec(text) ?? []
    const minute = withColon === '' ? text : text.replace(SECONDS, '')
    if (minute !== this.lastMinute.text)
      this.lastMinute = { text: minute, timeMs: this.parseMinute(minute, text) }
    return this.lastMinute.timeMs + Math.round(Number(`${seconds}.${fraction}`) * 1000)
  }

  private parseMinute(minute: string, whole: string): number {
    const fields = dateFields(minute)
    if (fields === undefined) throw unreadable(whole)
    if (fields.first !== undefined) {
      const [day, month] = this.isDayFirst(whole)
        ? [fields.first, fields.second]
        : [fields.second, fields.first]
      Object.assign(fields, { day, month })
    }
    const field = (name: string) => Number(fields[name] ?? 0)
    const year = field('year') + (fields.year?.length === 2 ? 2000 : 0)
    const month = (field('month') || MONTHS.indexOf(String(fields.month).toLowerCase()) + 1) - 1
    const hour = fields.half ? (field('hour') % 12) + (/p/i.test(fields.half) ? 12 : 0) : field('hour')
    const date = new Date(Date.UTC(year, month, field('day'), hour, field('minute')))
    const exists =
      date.getUTCMonth() === month &&
      date.getUTCDate() === field('day') &&
      date.getUTCMinutes() === field('minute')
    if (!exists) throw new BadLine(`the time ${describe(whole)} is not on the calendar.`)
    const zoneMinutes = (fields.sign === '-' ? -1 : 1) * (field('zoneHour') * 60 + field('zoneMinute'))
    return date.getTime() - zoneMinutes * 60_000
  }

  private isDayFirst(text: string): boolean {
    if (this.options.dateOrder !== undefined) return this.options.dateOrder === 'dmy'
    const [first = 0, second = 0] = text.split(/\D/).map(Number)
    const either = 'Add --date-order dmy if the day comes first, or --date-order mdy.'
    throw new BadLine(
      `dates like ${describe(text)} can have the day or the month first.`,
      first > 12 || second > 12 ? `Add --date-order ${first > 12 ? 'dmy' : 'mdy'}.` : either,
    )
  }
}

function guessUnit(number: number): TimeUnit {
  // A spreadsheet counts days since 1900. These are the years 2009 to 2050.
  if (number < 40_000 || number >= 55_000) return epochUnitOf(number) ?? 's'
  throw new BadLine(
    `the time ${number} could be a spreadsheet's count of days, or seconds.`,
    'Add --time-unit d for days, or --time-unit s for seconds.',
  )
}

const unreadable = (text: string) =>
  new BadLine(
    `the time is ${describe(text)}. Write seconds, like 1714564800.25, or ISO 8601, like 2024-05-01T12:00:00Z.`,
  )
