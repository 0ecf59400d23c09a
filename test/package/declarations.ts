// Reads the declaration files that tsc wrote, whose statements each start a line.
import { readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'

const besides = (file: string, path: string) => join(dirname(file), path.replace(/\.js$/, '.d.ts'))
const withoutComments = (text: string) => text.replace(/\/\*\*.*?\*\//gs, '')

/** The packages that a declaration file needs, itself or through the files that it imports. */
export function packagesNeeded(entry: string): string[] {
  const files = new Set([entry])
  const packages = new Set<string>()
  for (const file of files) {
    const code = withoutComments(readFileSync(file, 'utf8'))
    for (const [, path] of code.matchAll(/(?:from |import\()['"](.+?)['"]/g)) {
      if (path.startsWith('.')) files.add(besides(file, path))
      else if (!path.startsWith('node:')) packages.add(path)
    }
  }
  return [...packages].sort()
}

/** Each name that a declaration file exports, and whether its declaration has a doc comment. */
export function documentedExports(file: string): Map<string, boolean> {
  const text = readFileSync(file, 'utf8')
  const found = new Map<string, boolean>()
  for (const [, path] of text.matchAll(/^export (?:type )?\* from '(.+)'/gm)) {
    for (const entry of documentedExports(besides(file, path))) found.set(...entry)
  }
  for (const [, list, from] of text.matchAll(/^export (?:type )?\{(.+?)\}(?: from '(.+)')?/gm)) {
    for (const [, name] of list.matchAll(/(?:type )?(\w+)/g)) {
      const path = from ?? text.match(new RegExp(`^import .*\\b${name}\\b.* from '(.+)'`, 'm'))![1]
      found.set(name, documentedExports(besides(file, path)).get(name) ?? false)
    }
  }
  const declaration =
    /(\*\/\n)?^export (?:declare )?(?:abstract )?(?:class|const|function|interface|type) (\w+)/gm
  for (const [, comment, name] of text.matchAll(declaration)) found.set(name, comment !== undefined)
  return found
}
