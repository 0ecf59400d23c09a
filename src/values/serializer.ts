import { parse, stringify } from 'devalue'
import { ValueError } from '../errors.js'
import { BYTE_KINDS, kindOf, MAX_NESTING } from './kind.js'
import { Needs, needsOf, withMarks, withoutMarks } from './marked-json.js'

// No JSON text starts with these, so plain data is stored as bare JSON.
const MARKED = '@'
const RICH = '~'
const LEAF_KINDS = new Set(['Date', 'RegExp', 'URL', 'URLSearchParams', ...BYTE_KINDS])

const reducers = { Buffer: (value: unknown) => Buffer.isBuffer(value) && [value.toString('base64')] }
const revivers = { Buffer: ([base64]: [string]) => Buffer.from(base64, 'base64') }

function refuse(path: (string | number)[], what: string): never {
  const steps = path.slice(0, 20).map((step) => (typeof step === 'number' ? `[${step}]` : `.${step}`))
  throw new ValueError(
    `value${steps.join('')} is ${what}, which would not come back from the store as it went in. ` +
      'Use plain data there. A cache resource can convert it with a `codec`.',
  )
}

function checkStorable(value: unknown, path: (string | number)[], seen: Set<unknown>): void {
  if (typeof value === 'function' || typeof value === 'symbol') refuse(path, `a ${typeof value}`)
  if (typeof value !== 'object' || value === null) return
  const kind = kindOf(value)
  if (LEAF_KINDS.has(kind) || seen.has(value)) return
  if (path.length >= MAX_NESTING) refuse(path, `nested more than ${MAX_NESTING} levels deep`)
  seen.add(value)

  let children: Iterable<[string | number, unknown]>
  if (kind === 'Object' || kind === 'NullObject') children = Object.entries(value)
  else if (kind === 'Array') children = (value as unknown[]).entries()
  else if (kind === 'Map' || kind === 'Set') children = [...(value as Iterable<unknown>)].entries()
  else refuse(path, `an instance of ${kind}`)
  for (const [step, child] of children) {
    path.push(step)
    checkStorable(child, path, seen)
    path.pop()
  }
}

/** One line of text that `decodeValue` turns into an equal value. Throws a `ValueError` if there is none. */
export function encodeValue(value: unknown): string {
  const needs = needsOf(value)
  if (needs === Needs.Json) return JSON.stringify(value)
  if (needs === Needs.Marks) return MARKED + JSON.stringify(withMarks(value))
  checkStorable(value, [], new Set())
  try {
    // Unlike JSON.stringify, devalue leaves lone surrogates bare, and UTF-8 would lose them.
    return (
      RICH + stringify(value, reducers).replace(/[\ud800-\udfff]/gu, (s) => JSON.stringify(s).slice(1, -1))
    )
  } catch (error) {
    const { path = '' } = error as { path?: string }
    throw new ValueError(
      `value${path.replace(/\.get\(.*\)/s, '.get(…)')} cannot be stored: ${(error as Error).message}.`,
    )
  }
}

/** Whether the value is a tree of plain objects and arrays, with only primitives and dates as leaves. */
export function isTree(text: string): boolean {
  return text[0] !== RICH
}

function isBareJson(text: string): boolean {
  return text[0] !== RICH && text[0] !== MARKED
}

/** Throws a `ValueError` if the text is not from `encodeValue`. */
export function decodeValue(text: string): unknown {
  try {
    if (isBareJson(text)) return JSON.parse(text)
    return text[0] === MARKED ? withoutMarks(JSON.parse(text.slice(1))) : parse(text.slice(1), revivers)
  } catch {
    // The parser's own message would quote the stored text.
    throw new ValueError('The stored value is corrupt.')
  }
}
