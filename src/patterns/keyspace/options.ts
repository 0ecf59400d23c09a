import { types } from 'node:util'
import { OptionError } from '../../errors.js'
import { checkChoice, describe } from '../../options.js'
import { type Duration, parseLifetime } from '../../time/duration.js'
import type { Deadline, Expiry } from './cells.js'

interface ExpiryChoices {
  /** Expires this long from now. */
  ttl: Duration
  /** Expires at this moment. One in the past removes the key. */
  at: Date
  /** Keeps the present expiry. A missing key has none to keep, so it is not written. */
  keepTtl: true
  /** Sets no expiry: the value stays until it is deleted. */
  persist: true
}

type OneOf<Choices> = {
  [Name in keyof Choices]: Pick<Choices, Name> & { [Other in Exclude<keyof Choices, Name>]?: undefined }
}[keyof Choices]

/** What `set` takes: exactly one of `ttl`, `at`, `keepTtl` and `persist`, and perhaps a condition. */
export type KeySetOptions = OneOf<ExpiryChoices> & {
  /** Writes only if the key is absent (NX), or only if it is present (XX). */
  if?: 'absent' | 'present' | undefined
}

/** What `increment` takes: exactly one of `ttl`, `at` and `persist`, used only if there is no expiry yet. */
export type KeyIncrementOptions = OneOf<Omit<ExpiryChoices, 'keepTtl'>> & {
  /** The whole number to add, which may be negative. 1 by default. */
  by?: number | undefined
}

/** What `get` takes. */
export interface KeyGetOptions {
  /** Also makes the key expire this long from now, in the same step. */
  slide?: Duration | undefined
}

/** A later date is a mistake of units. */
const LATEST_DATE_MS = Date.UTC(2200, 0)

export function afterDuration(label: string, ttl: unknown): Deadline {
  return { kind: 'PX', ms: parseLifetime(label, ttl) }
}

export function atDate(label: string, date: unknown): Deadline {
  const ms = types.isDate(date) ? date.getTime() : Number.NaN
  if (Number.isNaN(ms)) throw new OptionError(`${label} must be a valid Date, got ${describe(date)}.`)
  if (ms >= LATEST_DATE_MS) {
    throw new OptionError(`${label} must be before the year 2200. Were milliseconds multiplied by 1000?`)
  }
  // Redis refuses 0 and less, which are as much in the past as 1 is.
  return { kind: 'PXAT', ms: Math.max(1, ms) }
}

/** Reads the one expiry that `options` must name out of `choices`. */
export function parseExpiry(
  method: string,
  options: { [Name in keyof ExpiryChoices]?: unknown },
  choices: readonly (keyof ExpiryChoices)[],
): Expiry {
  const named = choices.filter((name) => options[name] !== undefined && options[name] !== false)
  const [name] = named
  if (name === undefined) {
    throw new OptionError(
      `${method} needs an expiry, such as { ttl: '5m' }. To keep the value for good, say { persist: true }.`,
    )
  }
  if (named.length > 1) throw new OptionError(`${method}: ${named.join(' and ')} contradict each other.`)
  if (name === 'ttl') return afterDuration(`${method}: ttl`, options.ttl)
  if (name === 'at') return atDate(`${method}: at`, options.at)
  checkChoice(`${method}: ${name}`, options[name], [true])
  return { kind: name === 'keepTtl' ? 'KEEPTTL' : 'PERSIST' }
}
