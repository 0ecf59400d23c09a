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
 * not known here, so a text that fits two types joins the spellings of both. Loaders often ignore case and outer
 * spaces, as for an email address, so this does too.
 */
export function spell(value: string): string {
  if (PLAIN_INTEGER.test(value)) return value
  const text = value.normalize('NFKC').trim().toLowerCase()
  if (UUID.test(text)) {
    const digits = text.replace(/[{}-]/g, '')
    return asInteger(digits) ?? digits.replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-')
  }
  if (TRUE.test(text)) return '1'
  if (FALSE.test(text)) return '0'
  // Half of a surrogate pair reaches the server as the replacement character.
  return asInteger(text) ?? text.replace(/\p{Cs}/gu, '\uFFFD')
}

/** Texts that every parser reads alike. `parseInt` and `Number` differ on `'7e1'`, and PostgreSQL differs from both on `'7_0'`. */
const DECIMAL = /^\s*[+-]?\d+\s*$/
/** The type of each column comes with every value that is read from Redis. */
const MAX_LABELS_LENGTH = 500

/** The function that prints the column's values, or for an enum its labels, each between two bars. */
export function typeOf(printer: string, labels: readonly string[]): string {
  const list = `|${labels.map(spell).join('|')}|`
  return labels.length > 0 && list.length <= MAX_LABELS_LENGTH ? list : printer
}

export function canHold(type: string, value: string): boolean {
  if (type.startsWith('|')) return type.includes(`|${spell(value)}|`)
  if (type.startsWith('int')) return DECIMAL.test(value)
  if (type === 'uuid_out') return UUID.test(value.trim().toLowerCase())
  return type !== 'boolout' || ['0', '1'].includes(spell(value))
}
