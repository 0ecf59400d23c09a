import { keyFromSpelling, plainKeyOf } from '../cache/keys.js'
import type { TableKey } from '../memory/table.js'
import { NO_CLASSES } from '../values/classes.js'
import type { KnownResource } from './visit.js'

const KEYING = { owner: 'The key', classes: NO_CLASSES, key: undefined, keyPart: undefined }

function parseJson(text: string): unknown[] {
  try {
    return [JSON.parse(text)]
  } catch {
    return []
  }
}

/**
 * Every key that a word on the command line can mean, the likeliest first. `["user",7]` may be an array, or the
 * string that an application made of one, and a purge that guessed wrong would leave the old value.
 */
export function keysMeantBy(text: string, { terms }: KnownResource): TableKey[] {
  const parsed = parseJson(text)
  const isList = text.startsWith('[')
  // A memoized function's key is the list of its arguments, and a lone one needs no brackets.
  const data =
    terms?.isMemoized && !isList
      ? [...parsed, text].map((argument) => [argument])
      : parsed.filter((key) => key !== null && typeof key !== 'number')
  const keys = data.map((key) => plainKeyOf(KEYING, key))
  // JSON cannot spell a Date, a Map or a hashed key, but events do.
  if (/^(\[|\{|new "|[A-Z]\w*[[(]|".*\.\.\.#)/s.test(text)) keys.push(keyFromSpelling(text))
  if (!terms?.isMemoized) keys.push(plainKeyOf(KEYING, text))
  return [...new Set(keys)]
}
