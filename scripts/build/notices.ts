// The notices that must travel with other people's code that is bundled into ours.
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { posix } from 'node:path'

const PACKAGE_FOLDER = /^.*node_modules\/(?:@[^/]+\/)?[^/]+/
const NOTICE_FILE = /^((un)?licen[cs]e|copying|notice|third.?party)/i
const COMMENT = /^[ \t]*\/\*[\s\S]*?\*\/|(?:^[ \t]*\/\/.*\n?)+/gm
const IS_NOTICE = /copyright|\(c\) *\d{4}|©|@license|@preserve|SPDX-License|licen[cs]ed under|^\/\*!/i
/** Bundlers head each file that they take in with its path. */
const BUNDLED_PATH = /^[ \t]*\/\/(?:#region)? \S*node_modules\/((?:@[^/\s]+\/)?[^/\s]+)\//gm

const read = (...path: string[]) => readFileSync(posix.join(...path), 'utf8')
const manifestOf = (folder: string) => JSON.parse(read(folder, 'package.json'))

function locate(name: string, user: string): string {
  for (let folder = user; ; folder = posix.dirname(folder)) {
    const candidate = posix.join(folder, 'node_modules', name)
    if (existsSync(candidate)) return candidate
    if (folder === posix.dirname(folder))
      throw new Error(`${user} may hold code from ${name}. Install ${name}, so that its licence can be read.`)
  }
}

function noticeOf(folder: string, sources: string[]): string {
  const { name, version, license } = manifestOf(folder)
  const files = readdirSync(folder).filter((file) => NOTICE_FILE.test(file))
  const texts = files.map((file) => read(folder, file).trim())
  if (!texts.some((text, i) => text !== '' && /^((un)?licen|copying)/i.test(files[i] as string)))
    throw new Error(`${name} ${version} is bundled, but ${folder} has no licence file.`)
  const headers = sources.flatMap((source) => source.match(COMMENT) ?? []).map((comment) => comment.trim())
  const quoted = [...new Set([...texts, ...headers.filter((comment) => IS_NOTICE.test(comment))])]
  return [`## ${name} ${version} (${license})`, ...quoted.map((text) => `~~~~text\n${text}\n~~~~`)].join(
    '\n\n',
  )
}

/**
 * The licence files of the packages that these bundled files are from, and the notices in the files' comments.
 * A package may be published with others already bundled in, so those that it depends on or names count too.
 * Throws if any has no licence.
 */
export function noticesFor(bundledFiles: string[]): string {
  const sourcesIn = new Map<string, string[]>()
  for (const file of new Set(bundledFiles)) {
    const [folder] = file.match(PACKAGE_FOLDER) ?? []
    if (folder) sourcesIn.set(folder, [...(sourcesIn.get(folder) ?? []), read(file)])
  }
  // The loop also visits the entries that it adds.
  for (const [folder, sources] of sourcesIn) {
    const named = sources.flatMap((source) =>
      [...source.matchAll(BUNDLED_PATH)].map(([, name]) => name as string),
    )
    for (const name of [...Object.keys(manifestOf(folder).dependencies ?? {}), ...named]) {
      const inner = locate(name, folder)
      if (!sourcesIn.has(inner)) sourcesIn.set(inner, [])
    }
  }
  const notices = new Set([...sourcesIn].map(([folder, sources]) => noticeOf(folder, sources)))
  const preface =
    '# Third-party notices\n\nThe built files hold code from these packages, or from packages that may embed them.'
  return `${[preface, ...[...notices].sort()].join('\n\n')}\n`
}
