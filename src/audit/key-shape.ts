// Hides the parts of one key that look like an id or a secret. What only many keys can show, such as
// that a word is a user's name, is left to the pattern tree.

const MAX_LENGTH = 256
const MAX_WORD_LENGTH = 32
/** Stands for a piece that is neither word nor number, until its field has been read. No key holds it by then. */
const OPAQUE = '\0'

const PIECE = /[\p{L}\p{M}\p{N}*+%]+/gu
const UUID = /(?<![\da-z])[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}/gi
const EMAIL = /(?<![^:|/ ])[^:|/ @]+@[^:|/ ]+/g
const BINARY = /[\p{C}\ufffd]/u
const WORD = /^(?:[\p{Ll}\p{Lo}\p{Lm}\p{M}]+|\p{Lu}+|\p{Ll}*(?:\p{Lu}\p{Ll}{2,}|Id|By|To|Of)+(?:ID)?)$/u
const UNSPEAKABLE = /[b-df-hj-np-tv-xz]{7}|^[a-f]{8,}$/i
const NUMBERED_WORD = /^(?![a-f]+\d)([A-Za-z][a-z]{2,15})\d+$/
const HEXADECIMAL = /^[\da-f]+$/i

const isWord = (piece: string) =>
  piece.length <= MAX_WORD_LENGTH && WORD.test(piece) && !UNSPEAKABLE.test(piece)

function maskPiece(piece: string): string {
  if (piece === '*' || /^v\d{1,2}$/.test(piece) || isWord(piece)) return piece
  if (HEXADECIMAL.test(piece)) return '*'
  const [, word] = NUMBERED_WORD.exec(piece) ?? []
  return word !== undefined && isWord(word) ? `${word}*` : OPAQUE
}

function maskField(field: string): string {
  if (/^\d+$/.test(field)) return '*'
  const masked = (field.length >= 36 ? field.replace(UUID, '*') : field).replace(PIECE, maskPiece)
  if (!masked.includes(OPAQUE)) return masked
  // Base64 has separators of its own, so only plain words at either end are taken to be outside the token.
  const [before = ''] = /^\{?(?:\/(?=[a-z]{3,}\/))?(?:(?:[a-z]{3,}|v\d+)[-_./={|#]+)*/.exec(masked) ?? []
  const [after = ''] = /\}?(?:[-_./|#][a-z]{3,})*$/.exec(masked) ?? []
  return `${before}*${after}`
}

/** The words of real key names repeat, so their shapes are worth remembering. */
const plainFields = new Set<string>()

function shapeOfField(field: string, position: number): string {
  // A first field such as `s3`, `i18n` or `b2b` is a name.
  if (plainFields.has(field) || (position === 0 && /^(?:[g-z]\d\d?[a-z]?|[a-z]2[a-z]|2fa)$/.test(field)))
    return field
  const shape = joinWildcards(maskField(field))
  if (shape === field) {
    if (plainFields.size >= 1024) plainFields.clear()
    plainFields.add(field)
  }
  return shape
}

/** `*-*` and `*.*.*.*` are one id each, and so is a long run such as an IPv6 address. */
export function joinWildcards(shape: string): string {
  if (shape.indexOf('*') === shape.lastIndexOf('*')) return shape
  return shape.replace(/\*(?:[-_./ ,=]*\*)+/g, '*').replace(/\*(?::+\*){2,}/g, '*')
}

/** `user:4711:cart` gives `user:*:cart`. Binary data, and whatever follows it, is one `*`. */
export function shapeOf(key: string): string {
  const head = key.slice(0, MAX_LENGTH)
  const binaryAt = /^[ -~]*$/.test(head) ? -1 : head.search(BINARY)
  const isCut = binaryAt >= 0 || key.length > MAX_LENGTH
  let text = binaryAt >= 0 ? head.slice(0, binaryAt) : head
  if (isCut) text = text.slice(0, text.lastIndexOf(':') + 1)
  if (text.includes('@')) text = text.replace(EMAIL, '*')
  const shape = text.split(':').map(shapeOfField).join(':')
  return isCut ? `${shape}*` : shape
}
