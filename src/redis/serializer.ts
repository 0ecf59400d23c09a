import { parse, stringify } from 'devalue'
import { ValueError } from '../errors.js'
import { BYTE_KINDS, kindOf, MAX_NESTING, QUICK_WALK } from '../value-kind.js'

// No JSON text starts with this, so plain data is stored as bare JSON.
const RICH = '~'
const LEAF_KINDS = new Set(['Date', 'RegExp', 'URL', 'URLSearchParams', ...BYTE_KINDS])

const reducers = { Buffer: (value: unknown) => Buffer.isBuffer(value) && [value.toString('base64')] }
const revivers = { Buffer: ([base64]: [string]) => Buffer.from(base64, 'base64') }

let objectsLeft = 0

/** Whether JSON alone brings the value back as it was. */
function isPlainJson(value: unknown, depth: number): boolean {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null) return true
  if (typeof value === 'number') return Number.isFinite(value) && !Object.is(value, -0)
  if (typeof value !== 'object' || depth > QUICK_WALK.depth || --objectsLeft < 0) return false
  const kind = kindOf(value)
  if (kind === 'Array') {
    for (const item of value as unknown[]) if (!isPlainJson(item, depth + 1)) return false
    return true
  }
  if (kind !== 'Object') return false
  for (const name in value) if (!isPlainJson(value[name as keyof object], depth + 1)) return false
  return true
}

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
  objectsLeft = QUICK_WALK.objects
  if (isPlainJson(value, 0)) return JSON.stringify(value)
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

export function isBareJson(text: string): boolean {
  return text[0] !== RICH
}

/** Throws a `ValueError` if the text is not from `encodeValue`. */
export function decodeValue(text: string): unknown {
  try {
    return isBareJson(text) ? JSON.parse(text) : parse(text.slice(1), revivers)
  } catch {
    // The parser's own message would quote the stored text.
    throw new ValueError('The stored value is corrupt.')
  }
}
