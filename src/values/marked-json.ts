// Database rows often hold dates, bigints and undefined fields. As marked strings they keep JSON's speed.
import { type Fields, isObject } from './kind.js'
import { dateAt } from './read-only.js'
import { BYTES, bytesOfName, bytesOfPrimitive } from './size.js'

const MARK = '~'
const DATE = `${MARK}D`
const BIGINT = `${MARK}B`
const UNDEFINED = `${MARK}U`

/** A copy, which JSON can carry, of a value that needs no more than marks. */
export function withMarks(value: unknown): unknown {
  if (typeof value === 'string') return value[0] === MARK ? MARK + value : value
  if (value === undefined) return UNDEFINED
  if (typeof value === 'bigint') return BIGINT + value
  if (!isObject(value)) return value
  if (Array.isArray(value)) return value.map(withMarks)
  if (typeof (value as Date).getTime === 'function') return DATE + (value as Date).getTime()
  const fields: Fields = { ...value }
  for (const name in fields) fields[name] = withMarks(fields[name])
  return fields
}

/** Finishes what `JSON.parse` returned, in place, since it belongs to nobody: unmarks, freezes and measures it. */
export class ParsedJson {
  bytes = 0
  readonly value: unknown

  constructor(
    parsed: unknown,
    private readonly isMarked: boolean,
    private readonly freezes: boolean,
  ) {
    this.value = this.finish(parsed)
  }

  private finish(value: unknown): unknown {
    if (isObject(value)) return this.finishObject(value)
    if (this.isMarked && typeof value === 'string' && value[0] === MARK) return this.fromMark(value)
    this.bytes += BYTES.slot + bytesOfPrimitive(value)
    return value
  }

  private finishObject(value: object): object {
    if (Array.isArray(value)) {
      this.bytes += BYTES.slot + BYTES.array
      for (let i = 0; i < value.length; i++) {
        const item = value[i]
        const finished = this.finish(item)
        if (finished !== item) value[i] = finished
      }
    } else {
      this.bytes += BYTES.slot + BYTES.object
      let index = 0
      for (const name in value) {
        this.bytes += bytesOfName(name, index++)
        const field = (value as Fields)[name]
        const finished = this.finish(field)
        if (finished !== field) (value as Fields)[name] = finished
      }
    }
    return this.freezes ? Object.freeze(value) : value
  }

  private fromMark(text: string): unknown {
    this.bytes += BYTES.slot + (text.startsWith(DATE) ? BYTES.date : bytesOfPrimitive(text))
    if (text.startsWith(DATE)) return dateAt(Number(text.slice(2)), this.freezes)
    if (text.startsWith(BIGINT)) return BigInt(text.slice(2))
    if (text === UNDEFINED) return undefined
    if (text[1] === MARK) return text.slice(1)
    throw new RangeError('Unknown mark.')
  }
}
