import { readFileSync, statSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { type Document, isMap, isNode, isScalar, isSeq, LineCounter, parseDocument, visit } from 'yaml'
import type { Policy } from '../cache/settings/policy.js'
import { StaleboundError } from '../errors.js'
import { findProblem, type Problem } from './problems.js'

export type {
  Policy,
  PolicyClass,
  PolicyFacts,
  PolicyOptions,
  PolicyResource,
} from '../cache/settings/policy.js'

const MAX_BYTES = 1_000_000
const MAX_ALIAS_USES = 10_000

/** What comes along when a file is pasted, and that the parser's own words would not point to. */
const PASTED: [sign: RegExp, cause: string][] = [
  [/^\s*```/, 'remove the lines of ```, which are Markdown.'],
  [/^\s*\/[/*]/, 'a comment starts with #, in JSON too.'],
  [/^ *\u00a0|:\u00a0/m, 'this line or the next has a no-break space. Replace it with a plain one.'],
]

/** A policy file cannot be read, or is wrong. The message gives the file, the line and the fix. */
export class PolicyError extends StaleboundError {
  override readonly name = 'PolicyError'
  readonly code = 'INVALID_POLICY'

  constructor(
    /** The path that was given to `loadPolicy`. */
    readonly file: string,
    /** Counted from 1. Undefined where the whole file is at fault. */
    readonly line: number | undefined,
    problem: string,
  ) {
    // The problem may quote the file, whose control characters must not reach a terminal.
    super(`${file}${line === undefined ? '' : `, line ${line}`}: ${problem.replace(/\p{C}/gu, '\ufffd')}`)
  }
}

function readText(file: string): string {
  try {
    if (statSync(file).size <= MAX_BYTES) return readFileSync(file, 'utf8')
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException
    throw new PolicyError(
      file,
      undefined,
      code === 'ENOENT' ? 'there is no such file.' : `cannot be read (${code}).`,
    )
  }
  throw new PolicyError(file, undefined, 'is over the limit of 1 MB for a policy file.')
}

/** Where the path leads in the text, or as far along it as the text goes. */
function offsetOf(document: Document, path: Problem['path']): number {
  let node: unknown = document.contents
  let offset = document.contents?.range?.[0] ?? 0
  for (const step of path) {
    const pair = isMap(node)
      ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step)
      : undefined
    const marker = isSeq(node) ? node.items[Number(step)] : pair?.key
    if (!isNode(marker)) break
    offset = marker.range?.[0] ?? offset
    node = pair ? pair.value : marker
  }
  return offset
}

/** YAML reads an unquoted `*:cart` as a reference to an anchor. */
function firstLooseAlias(document: Document): number | undefined {
  const anchors = new Set<string | undefined>()
  let offset: number | undefined
  visit(document, {
    Value: (_, { anchor }) => void anchors.add(anchor),
    Alias(_, { source, range }) {
      if (!anchors.has(source)) offset ??= range?.[0]
    },
  })
  return offset
}

/**
 * Reads and checks a policy file, YAML or JSON, for `createCache({ policy })`.
 * @throws {PolicyError} with the line and the fix.
 */
export function loadPolicy(path: string | URL): Policy {
  const file = path instanceof URL ? fileURLToPath(path) : String(path)
  const text = readText(file).replace(/\r\n?/g, '\n')
  if (text.includes('\0')) throw new PolicyError(file, undefined, 'is not UTF-8 text. Save it as UTF-8.')
  const lineCounter = new LineCounter()
  const refuse = (offset: number, problem: string) => {
    const { line } = lineCounter.linePos(offset)
    // A value that could not be split is blamed on its name, a line above.
    const nearby = text
      .split('\n')
      .slice(line - 1, line + 1)
      .join('\n')
    const [, cause] = PASTED.find(([sign]) => sign.test(nearby)) ?? []
    return new PolicyError(file, line, cause ?? problem)
  }

  const document = parseDocument(text, { lineCounter, prettyErrors: false, merge: true, logLevel: 'error' })
  // Decoding has replaced the bytes, so a name or pattern would silently match nothing.
  if (text.includes('\ufffd'))
    throw refuse(text.indexOf('\ufffd'), 'this is not UTF-8 text. Save it as UTF-8.')
  const [error] = document.errors
  if (error?.code === 'RESOURCE_EXHAUSTION') throw refuse(error.pos[0], 'this is nested too deeply.')
  const alias = firstLooseAlias(document)
  if (alias !== undefined) throw refuse(alias, 'put quotes around a pattern that starts with *.')
  if (error?.code === 'DUPLICATE_KEY')
    throw refuse(error.pos[0], 'this name was given before. Keep one of them.')
  if (error?.code === 'MULTIPLE_DOCS')
    throw refuse(error.pos[0], 'a policy is one document. Remove this "---".')
  if (error) throw refuse(error.pos[0], `this is not valid YAML or JSON: ${error.message}.`)

  let data: unknown
  try {
    data = document.toJS({ maxAliasCount: MAX_ALIAS_USES })
  } catch (cause) {
    throw new PolicyError(file, undefined, `its aliases cannot be expanded: ${(cause as Error).message}.`)
  }
  const problem = findProblem(data)
  if (problem) throw refuse(offsetOf(document, problem.path), problem.message)
  return data as Policy
}
