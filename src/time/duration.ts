import { OptionError } from '../errors.js'
import { describe, suggest } from '../options.js'

/** A length of time in Temporal's field names, such as `{ seconds: 90 }`. A `Temporal.Duration` fits too. */
export interface DurationFields {
  readonly weeks?: number
  readonly days?: number
  readonly hours?: number
  readonly minutes?: number
  readonly seconds?: number
  readonly milliseconds?: number
  readonly microseconds?: number
  readonly nanoseconds?: number
}

/** A length of time with its unit: `'250ms'`, `'1h30m'`, `'5 minutes'` or `{ seconds: 90 }`. Never a bare number. */
export type Duration = string | DurationFields

const FIELD_MS = {
  weeks: 604_800_000,
  days: 86_400_000,
  hours: 3_600_000,
  minutes: 60_000,
  seconds: 1000,
  milliseconds: 1,
  microseconds: 1e-3,
  nanoseconds: 1e-6,
}
const FIELDS = Object.keys(FIELD_MS) as (keyof DurationFields)[]

const UNIT_MS = new Map(
  Object.entries({
    'w week weeks': FIELD_MS.weeks,
    'd day days': FIELD_MS.days,
    'h hr hrs hour hours': FIELD_MS.hours,
    'm min mins minute minutes': FIELD_MS.minutes,
    's sec secs second seconds': FIELD_MS.seconds,
    'ms msec msecs millisecond milliseconds': 1,
  }).flatMap(([names, ms]) => names.split(' ').map((name) => [name, ms] as const)),
)

export const MAX_DURATION_MS = 36_500 * FIELD_MS.days
const MAX_TEXT_LENGTH = 100
const EXAMPLES = "Write it like '90s', '1h30m' or { seconds: 90 }."

// Calls such as `get(key, { maxStaleness: '5s' })` bring the same few strings again and again.
const parsedTexts = new Map<string, number>()

function textToMs(label: string, text: string): number {
  const refuse = (why: string) => new OptionError(`${label}: ${describe(text)} ${why}`)
  if (text.length > MAX_TEXT_LENGTH) throw refuse(`is too long for a duration. ${EXAMPLES}`)
  const trimmed = text.trim()
  if (/^\d+(\.\d+)?$/.test(trimmed)) {
    throw refuse(`has no unit. Write '${trimmed}s' for seconds or '${trimmed}ms' for milliseconds.`)
  }
  if (trimmed.startsWith('-')) throw refuse('is negative.')

  const part = /(\d+(?:\.\d+)?|\.\d+) *([a-z]+) */iy
  let total = 0
  let previousUnitMs = Infinity
  do {
    const [, amount, unit] = part.exec(trimmed) ?? []
    if (unit === undefined) throw refuse(`is not a duration. ${EXAMPLES}`)
    if (unit === 'M') throw refuse("could mean minutes or months. Write 'm' for minutes, or use days.")
    const unitMs = UNIT_MS.get(unit.toLowerCase())
    if (unitMs === undefined) throw refuse('has an unknown unit. The units are ms, s, m, h, d and w.')
    if (unitMs >= previousUnitMs) throw refuse("must give each unit once, largest first, like '1h30m'.")
    previousUnitMs = unitMs
    total += Number(amount) * unitMs
  } while (part.lastIndex < trimmed.length)
  return total
}

function fieldsToMs(label: string, fields: Record<string, unknown>): number {
  if (fields.years || fields.months) {
    throw new OptionError(`${label}: months and years have no fixed length. Use days.`)
  }
  for (const name of Object.keys(fields)) {
    if (!Object.hasOwn(FIELD_MS, name) && name !== 'years' && name !== 'months') {
      throw new OptionError(`${label}: unknown duration field ${describe(name)}. ${suggest(name, FIELDS)}`)
    }
  }
  let total: number | undefined
  for (const name of FIELDS) {
    const amount = fields[name]
    if (amount === undefined) continue
    if (typeof amount !== 'number' || !(amount >= 0)) {
      throw new OptionError(`${label}: ${name} must be a number of 0 or more, got ${describe(amount)}.`)
    }
    total = (total ?? 0) + amount * FIELD_MS[name]
  }
  if (total === undefined) throw new OptionError(`${label}: the object is not a duration. ${EXAMPLES}`)
  return total
}

function wholeMs(label: string, ms: number): number {
  if (ms > MAX_DURATION_MS) throw new OptionError(`${label} is longer than the limit of 100 years.`)
  // 1.005 × 1000 is 1004.9999…, which must not round down.
  return Math.floor(ms * (1 + 4 * Number.EPSILON))
}

/** Whole milliseconds, zero included. `label` names the option in the error. */
export function parseDuration(label: string, duration: unknown): number {
  if (typeof duration === 'string') {
    let ms = parsedTexts.get(duration)
    if (ms === undefined) {
      ms = wholeMs(label, textToMs(label, duration))
      if (parsedTexts.size >= 256) parsedTexts.clear()
      parsedTexts.set(duration, ms)
    }
    return ms
  }
  if (typeof duration === 'object' && duration !== null && !Array.isArray(duration)) {
    return wholeMs(label, fieldsToMs(label, duration as Record<string, unknown>))
  }
  if (typeof duration === 'number' && duration >= 0 && duration < Infinity) {
    throw new OptionError(
      `${label}: ${duration} has no unit. Write '${duration}s' for seconds or '${duration}ms' for milliseconds.`,
    )
  }
  throw new OptionError(`${label} must be a duration, got ${describe(duration)}. ${EXAMPLES}`)
}

/** For a duration that was computed, such as a deadline less the present. Zero needs no unit. */
export function isNegativeOrZero(duration: unknown): boolean {
  if (typeof duration === 'number') return duration <= 0
  if (typeof duration === 'string') return /^\s*-\.?\d/.test(duration)
  const fields = Object(duration) as DurationFields
  return FIELDS.reduce((total, name) => total + (fields[name] ?? 0) * FIELD_MS[name], 0) < 0
}

/** Like `parseDuration`, for how long something lives: at least a millisecond. */
export function parseLifetime(label: string, duration: unknown): number {
  const ms = parseDuration(label, duration)
  if (ms === 0) throw new OptionError(`${label} must be at least 1ms.`)
  return ms
}

/** The shortest exact spelling that `parseDuration` reads back, such as `1m45s`. */
export function formatDuration(ms: number): string {
  const units = { d: FIELD_MS.days, h: FIELD_MS.hours, m: FIELD_MS.minutes, s: FIELD_MS.seconds, ms: 1 }
  let rest = Math.floor(ms)
  let text = ''
  for (const [unit, unitMs] of Object.entries(units)) {
    if (rest >= unitMs) text += `${Math.floor(rest / unitMs)}${unit}`
    rest %= unitMs
  }
  return text || '0s'
}
