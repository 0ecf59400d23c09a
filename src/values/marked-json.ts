// Database rows often hold dates, bigints and undefined fields. As marked strings they keep JSON's speed.
import { kindOf, QUICK_WALK } from './kind.js'

type Fields = Record<string, unknown>

/** What it takes to bring a value back as it was. */
export enum Needs {
  Json,
  Marks,
  More,
}

const MARK = '~'
const DATE = `${MARK}D`
const BIGINT = `${MARK}B`
const UNDEFINED = `${MARK}U`

let objectsLeft = 0

function needsAt(value: unknown, depth: number): Needs {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null) return Needs.Json
  if (typeof value === 'number')
    return Number.isFinite(value) && !Object.is(value, -0) ? Needs.Json : Needs.More
  if (value === undefined || typeof value === 'bigint') return Needs.Marks
  if (typeof value !== 'object' || depth > QUICK_WALK.depth || --objectsLeft < 0) return Needs.More

  const kind = kindOf(value)
  let needs = Needs.Json
  if (kind === 'Array') {
    const items = value as unknown[]
    for (let i = 0; i < items.length && needs !== Needs.More; i++) {
      const item = items[i]
      needs = item === undefined && !(i in items) ? Needs.More : Math.max(needs, needsAt(item, depth + 1))
    }
  } else if (kind === 'Object') {
    for (const name in value) {
      needs = Math.max(needs, needsAt((value as Fields)[name], depth + 1))
      if (needs === Needs.More) break
    }
  } else {
    needs = kind === 'Date' ? Needs.Marks : Needs.More
  }
  return needs
}

export function needsOf(value: unknown): Needs {
  objectsLeft = QUICK_WALK.objects
  return needsAt(value, 0)
}

/** A copy, which JSON can carry, of a value that needs no more than marks. */
export function withMarks(value: unknown): unknown {
  if (typeof value === 'string') return value[0] === MARK ? MARK + value : value
  if (value === undefined) return UNDEFINED
  if (typeof value === 'bigint') return BIGINT + value
  if (typeof value !== 'object' || value === null) return value
  if (Array.isArray(value)) return value.map(withMarks)
  if (kindOf(value) === 'Date') return DATE + (value as Date).getTime()
  const fields: Fields = { ...value }
  for (const name in fields) fields[name] = withMarks(fields[name])
  return fields
}

/** Undoes `withMarks`, in place. */
export function withoutMarks(value: unknown): unknown {
  if (typeof value === 'string') return value[0] === MARK ? fromMark(value) : value
  if (typeof value !== 'object' || value === null) return value
  if (Array.isArray(value)) {
    for (let i = 0; i < value.length; i++) value[i] = withoutMarks(value[i])
    return value
  }
  for (const name in value) {
    const field = (value as Fields)[name]
    const restored = withoutMarks(field)
    if (restored !== field) (value as Fields)[name] = restored
  }
  return value
}

function fromMark(text: string): unknown {
  if (text.startsWith(DATE)) return new Date(Number(text.slice(2)))
  if (text.startsWith(BIGINT)) return BigInt(text.slice(2))
  if (text === UNDEFINED) return undefined
  if (text[1] === MARK) return text.slice(1)
  throw new RangeError('Unknown mark.')
}
