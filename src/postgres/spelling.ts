const UUID = /^\{?(?:[\da-f]{4}-?){8}\}?$/
const INTEGER = /^([+-]?)(\d+|0x[\da-f]+|0o[0-7]+|0b[01]+)$/
const PLAIN_INTEGER = /^[1-9]\d{0,17}$/
const TRUE = /^(?:t|tr|tru|true|y|ye|yes|on)$/
const FALSE = /^(?:f|fa|fal|fals|false|n|no|of|off)$/
const BIGINT_LIMIT = 2n ** 63n

/** PostgreSQL reads `' +0x2_A'` as 42, and a loader that calls `Number` reads `'42.0'` so too. */
function asInteger(text: string): string | undefined {
  const [, sign, digits] = INTEGER.exec(text.replaceAll('_', '')) ?? []
  if (digits === undefined) return text && Number.isSafeInteger(Number(text)) ? `${Number(text)}` : undefined
  const size = BigInt(digits)
  return size > BIGINT_LIMIT ? undefined : `${sign === '-' ? -size : size}`
}

/**
 * One spelling for all the texts that PostgreSQL takes for one integer, UUID, boolean or text. The column's type is
 * not known here, so a text that fits two types joins the spellings of both.
 */
export function spell(value: string): string {
  if (PLAIN_INTEGER.test(value)) return value
  const text = value.trim().toLowerCase()
  if (UUID.test(text)) {
    const digits = text.replace(/[{}-]/g, '')
    return asInteger(digits) ?? digits.replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-')
  }
  if (TRUE.test(text)) return '1'
  if (FALSE.test(text)) return '0'
  // Half of a surrogate pair reaches the server as the replacement character.
  return asInteger(text) ?? value.replace(/\p{Cs}/gu, '\uFFFD')
}
