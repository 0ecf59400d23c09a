import { KeyError } from '../errors.js'
import { type Classes, hasHiddenFields } from './classes.js'
import { digest } from './digest.js'
import { BYTE_KINDS, type Fields, kindOf, pathOf, type Step } from './kind.js'

const MAX_KEY_NESTING = 100
const MAX_KEY_CHARACTERS = 1_000_000
const HASH_ABOVE = 200
const READABLE_START = 100

/** Gathers its path on the way up, so that a good key pays nothing for one. */
class Refusal {
  readonly steps: Step[] = []
  constructor(readonly reason: string) {}
}

const FIX = "Pass plain data or a string, which a resource's `key` option can make."

/**
 * A readable text that two keys share only if they hold the same data, in any order of fields, entries and members.
 * A field that is `undefined` is not an absent one, since `{ ...defaults, ...filter }` tells them apart.
 */
export function structuredKey(owner: string, key: unknown, classes: Classes): string {
  let text: string
  try {
    text = withinLimit(spell(key, classes, 0))
  } catch (error) {
    if (!(error instanceof Refusal)) throw error
    throw new KeyError(`${owner}: ${pathOf('key', error.steps.reverse())} ${error.reason}`)
  }
  if (text.length <= HASH_ABOVE) return text
  // No text that is spelled out ends like this one. The cut must not leave half of a character.
  return `${text.slice(0, READABLE_START).replace(/[\ud800-\udbff]$/, '')}...#${digest(text)}`
}

function spell(value: unknown, classes: Classes, depth: number): string {
  if (typeof value === 'string') return quote(value)
  if (typeof value === 'number') return Object.is(value, -0) ? '-0' : `${value}`
  if (typeof value === 'boolean' || value === null || value === undefined) return `${value}`
  if (typeof value === 'bigint') return `${value}n`
  if (typeof value !== 'object') throw new Refusal(`is a ${typeof value}. ${FIX}`)
  if (depth >= MAX_KEY_NESTING) {
    throw new Refusal(`is in a cycle, or nested more than ${MAX_KEY_NESTING} levels deep. ${FIX}`)
  }
  return spellObject(value, classes, depth + 1)
}

function spellAt(step: Step, value: unknown, classes: Classes, depth: number): string {
  try {
    return spell(value, classes, depth)
  } catch (error) {
    if (error instanceof Refusal) error.steps.push(step)
    throw error
  }
}

function spellObject(value: object, classes: Classes, depth: number): string {
  const kind = kindOf(value)
  if (kind === 'Array') return spellItems(value as unknown[], classes, depth)
  if (kind === 'Object' || kind === 'NullObject') return spellFields(value, classes, depth)

  const listed = classes.of(value)
  if (listed?.codec) {
    return `new ${quote(listed.name)}(${spellAt('encoded', listed.codec.encode(value), classes, depth)})`
  }
  if (listed && !hasHiddenFields(value)) {
    const fields = Object.entries(value).filter(([, field]) => field !== listed.class)
    return `new ${quote(listed.name)}${spellFields(Object.fromEntries(fields), classes, depth)}`
  }
  if (kind === 'Date') {
    if (Number.isNaN((value as Date).getTime())) throw new Refusal('is an invalid date. Pass a valid one.')
    return `Date(${(value as Date).toISOString()})`
  }
  if (kind === 'Map' || kind === 'Set') return `${kind}${spellMembers(value as Set<unknown>, classes, depth)}`
  if (kind === 'RegExp' || kind === 'URL' || kind === 'URLSearchParams')
    return `${kind}(${quote(`${value}`)})`
  if (BYTE_KINDS.has(kind)) return `${kind}(${hexOf(value as ArrayBuffer | ArrayBufferView)})`
  const listing = listed ? 'Give it `encode` and `decode` in `classes`' : 'List the class in `classes`'
  throw new Refusal(`is an instance of ${listed?.name ?? kind}. ${listing}, or pass plain data.`)
}

function spellItems(items: unknown[], classes: Classes, depth: number): string {
  let text = '['
  for (let i = 0; i < items.length; i++) {
    text = withinLimit((i === 0 ? text : `${text},`) + spellAt(i, items[i], classes, depth))
  }
  return `${text}]`
}

function spellFields(fields: object, classes: Classes, depth: number): string {
  // Sequelize's operators are symbols. Leaving them out would give different filters one key.
  for (const symbol of Object.getOwnPropertySymbols(fields)) {
    if (Object.prototype.propertyIsEnumerable.call(fields, symbol)) {
      throw new Refusal(`has a field whose name is a symbol. ${FIX}`)
    }
  }
  const { sortedNames, labels } = shapeOf(fields)
  let text = ''
  for (let i = 0; i < sortedNames.length; i++) {
    const name = sortedNames[i] as string
    text = withinLimit(text + labels[i] + spellAt(name, (fields as Fields)[name], classes, depth))
  }
  return text === '' ? '{}' : `${text}}`
}

/** The fields of an object in the order that they are spelled, each with the text that goes before its value. */
interface Shape {
  readonly names: readonly string[]
  readonly sortedNames: readonly string[]
  readonly labels: readonly string[]
}

// A call site passes the same fields again and again, and sorting and quoting them is half of the work.
const recentShapes: (Shape | undefined)[] = new Array(256).fill(undefined)
const MAX_REMEMBERED_CHARACTERS = 500

function shapeOf(fields: object): Shape {
  const names: string[] = []
  for (const name in fields) names.push(name)
  let hash = 0
  for (const name of names) hash = (hash * 31 + name.length * 7 + (name.charCodeAt(0) | 0)) & 0xffff
  const place = hash % recentShapes.length
  const recent = recentShapes[place]
  if (recent?.names.length === names.length && names.every((name, i) => name === recent.names[i]))
    return recent

  const sortedNames = names.toSorted()
  // `join` gives one flat string, where `+` would give pieces to be gathered for every key.
  const labels = sortedNames.map((name, i) => [i === 0 ? '{' : ',', quote(name), ':'].join(''))
  const shape = { names, sortedNames, labels }
  if (labels.join('').length <= MAX_REMEMBERED_CHARACTERS) recentShapes[place] = shape
  return shape
}

/** The members of a Map are its `[key, value]` pairs. */
function spellMembers(members: Iterable<unknown>, classes: Classes, depth: number): string {
  let length = 0
  const texts = Array.from(members, (member, index) => {
    const text = spellAt(index, member, classes, depth)
    length += text.length
    if (length > MAX_KEY_CHARACTERS) throw tooLong()
    return text
  })
  return `[${texts.sort().join(',')}]`
}

function hexOf(bytes: ArrayBuffer | ArrayBufferView): string {
  if (bytes.byteLength > MAX_KEY_CHARACTERS / 2) throw tooLong()
  const view = ArrayBuffer.isView(bytes) ? bytes : new Uint8Array(bytes)
  return Buffer.from(view.buffer, view.byteOffset, view.byteLength).toString('hex')
}

const tooLong = () =>
  new Refusal(`takes more than ${MAX_KEY_CHARACTERS} characters as text. Pass an id or a hash in its place.`)

function withinLimit(text: string): string {
  if (text.length > MAX_KEY_CHARACTERS) throw tooLong()
  return text
}

/** Like `JSON.stringify`, whose call costs more than a look at a short string. */
function quote(text: string): string {
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i)
    if (code < 0x20 || code === 0x22 || code === 0x5c || code >= 0xd800) return JSON.stringify(text)
  }
  return `"${text}"`
}
