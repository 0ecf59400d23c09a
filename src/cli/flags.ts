import { access, constants, realpath, stat } from 'node:fs/promises'
import { dirname } from 'node:path'
import { OptionError } from '../errors.js'
import { checkCount } from '../options.js'

/** Parses a flag's text, if the flag was given. */
export function optional<T>(
  flag: string,
  text: string | undefined,
  parse: (flag: string, text: string) => T,
) {
  return text === undefined ? undefined : parse(flag, text)
}

export function parseCount(flag: string, text: string, max?: number): number {
  return checkCount(flag, /^\d+$/.test(text) ? Number(text) : text, max)
}

/** Fails before a long run rather than after it, and never lets the page replace the command's input. */
export async function checkPagePath(html: string, inputName: string, inputPath = ''): Promise<void> {
  await access(dirname(html), constants.W_OK)
  const [page, input] = await Promise.all([html, inputPath].map((path) => realpath(path).catch(() => {})))
  if (typeof page !== 'string') return
  if (page === input) throw new OptionError(`--html names ${inputName}. Choose another file.`)
  if ((await stat(page)).isDirectory()) throw new OptionError('--html names a folder. Add a file name.')
}
