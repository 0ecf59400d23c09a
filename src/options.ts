import { OptionError } from './errors.js'

/** A short description of a wrong argument. Objects are named by kind only, since they may hold secrets. */
export function describe(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value.length > 60 ? `${value.slice(0, 60)}…` : value)
  if (typeof value === 'function') return 'a function'
  if (Array.isArray(value)) return 'an array'
  return typeof value === 'object' && value !== null ? 'an object' : String(value)
}

/** Like `describe`, for what may be or hold a cached value, a key or a secret. */
export function describeKind(value: unknown): string {
  const isHarmless =
    typeof value === 'object' || value === undefined || Number.isNaN(value) || value === Infinity
  return isHarmless ? describe(value) : `a ${typeof value}`
}

function editDistance(a: string, b: string): number {
  let previous = Array.from({ length: b.length + 1 }, (_, j) => j)
  for (let i = 1; i <= a.length; i++) {
    const row = [i]
    for (let j = 1; j <= b.length; j++) {
      const replace = (previous[j - 1] as number) + (a[i - 1] === b[j - 1] ? 0 : 1)
      row[j] = Math.min(replace, (previous[j] as number) + 1, (row[j - 1] as number) + 1)
    }
    previous = row
  }
  return previous[b.length] as number
}

/** What to tell someone who wrote `name` where one of `known` was expected. */
export function suggest(name: string, known: readonly string[]): string {
  const typed = name.slice(0, 64).toLowerCase()
  const distanceTo = (candidate: string) => editDistance(typed, candidate.toLowerCase())
  const [nearest] = [...known].sort((a, b) => distanceTo(a) - distanceTo(b))
  return nearest !== undefined && distanceTo(nearest) <= Math.max(2, typed.length / 3)
    ? `Did you mean "${nearest}"?`
    : `Choose from: ${known.join(', ')}.`
}

/** Refuses anything but an object whose properties are all `known`. `owner` opens the message. */
export function checkOptionNames(owner: string, options: unknown, known: readonly string[]): void {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw new OptionError(`${owner}: expected an object of options, got ${describe(options)}.`)
  }
  for (const name in options) {
    if (!known.includes(name)) {
      throw new OptionError(`${owner}: unknown option ${describe(name)}. ${suggest(name, known)}`)
    }
  }
}

export function checkChoice<const T>(label: string, value: unknown, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T
  throw new OptionError(`${label} must be ${choices.map(describe).join(' or ')}, got ${describe(value)}.`)
}

export function checkCount(label: string, value: unknown, max = Number.MAX_SAFE_INTEGER): number {
  if (typeof value === 'number' && Number.isInteger(value) && value >= 1 && value <= max) return value
  const range = max === Number.MAX_SAFE_INTEGER ? 'of 1 or more' : `from 1 to ${max}`
  throw new OptionError(`${label} must be a whole number ${range}, got ${describe(value)}.`)
}

export function checkFunction<T>(label: string, value: T): NonNullable<T> {
  if (typeof value === 'function') return value
  throw new OptionError(`${label} must be a function, got ${describe(value)}.`)
}

export function checkName(label: string, value: unknown): string {
  if (typeof value === 'string' && value.length >= 1 && value.length <= 200) return value
  throw new OptionError(`${label} must be a string of 1 to 200 characters, got ${describe(value)}.`)
}

/** Reads a share such as `'10%'` as a fraction strictly between 0 and 1. */
export function parseShare(label: string, value: unknown): number {
  const share = typeof value === 'string' && /^\d*\.?\d+ ?%$/.test(value) ? Number.parseFloat(value) / 100 : 0
  if (share > 0 && share < 1) return share
  throw new OptionError(
    `${label} must be a share between 0% and 100%, such as '10%', got ${describe(value)}.`,
  )
}
