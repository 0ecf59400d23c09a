/** A `$` could end the quoted block around the string, and the others are unsafe on a terminal. */
const ESCAPED = /[\\$\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu

/** A string constant that means the same under any of the server's settings. */
export function literal(text: string): string {
  const escaped = text.replace(ESCAPED, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`)
  return `${escaped === text ? '' : 'E'}'${escaped.replaceAll("'", "''")}'`
}
