import { ValueError } from '../errors.js'
import { type Classes, NO_CLASSES } from './classes.js'
import { ParsedJson, withMarks } from './marked-json.js'
import { fromRichText, toRichText } from './rich-text.js'
import { Makes, Needs, notStorable, type Walk, walk } from './walk.js'

// No JSON text starts with these, so plain data is stored as bare JSON.
const MARKED = '@'
const RICH = '~'

/** The text of a value in which a walk for text found nothing unlisted. */
export function textOf({ value, needs }: Walk, classes: Classes): string {
  if (needs === Needs.Json) return JSON.stringify(value)
  if (needs === Needs.Marks) return MARKED + JSON.stringify(withMarks(value))
  return RICH + toRichText(value, classes)
}

/** One line of text that `decodeValue` turns into an equal value. Throws a `ValueError` if there is none. */
export function encodeValue(value: unknown): string {
  const walked = walk(value, Makes.Nothing, NO_CLASSES, true)
  if (walked.unlisted) throw notStorable(walked.unlisted.path, `an instance of ${walked.unlisted.kind}`)
  return textOf(walked, NO_CLASSES)
}

/** Whether the value is a tree of plain objects and arrays, with only primitives and dates as leaves. */
export function isTree(text: string): boolean {
  return text[0] !== RICH
}

// The parser's own message would quote the stored text.
const corrupt = () => new ValueError('The stored value is corrupt, or holds a class that is not listed.')

/** Decodes a text for which `isTree` holds. */
export function decodeTree(text: string, freezes: boolean): ParsedJson {
  const isMarked = text[0] === MARKED
  try {
    return new ParsedJson(JSON.parse(isMarked ? text.slice(1) : text), isMarked, freezes)
  } catch {
    throw corrupt()
  }
}

/** Throws a `ValueError` if the text is not from `encodeValue`, or from `textOf` with these classes. */
export function decodeValue(text: string, classes = NO_CLASSES): unknown {
  if (text[0] === MARKED) return decodeTree(text, false).value
  try {
    return text[0] === RICH ? fromRichText(text.slice(1), classes) : JSON.parse(text)
  } catch {
    throw corrupt()
  }
}
