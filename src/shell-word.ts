/** The text as one word of a shell command, for a flag that a message suggests. */
export const shellWord = (text: string) =>
  /^[\p{L}\d_@.:][\p{L}\d_@.:-]*$/u.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`
