// The ways in which a line falls into named fields. What the fields mean is a layout's business.
import { stripVTControlCharacters } from 'node:util'
import { BadLine } from './format.js'

export interface Row {
  get(name: string): unknown
  /** Of the fields that hold a text or a number. */
  names(): Iterable<string>
  readonly hasDecimalComma?: boolean
}

/** Gives null for a header, and undefined for a line of some other kind. */
export type Splitter = (line: string) => Row | null | undefined

export interface Syntax {
  /** Its header can only be told from other lines by the names in it. */
  readonly needsHeader?: true
  open(isHeader: (names: readonly string[]) => boolean): Splitter
}

export const isScalar = (value: unknown) => typeof value === 'string' || typeof value === 'number'

/** A field's text, or '' if it has none. */
export const textOf = (value: unknown) => (isScalar(value) ? String(value) : '')

export class Cells implements Row {
  constructor(
    private readonly cells: readonly string[],
    /** Without them, the cells are named by their numbers from 1. */
    private readonly titles?: ReadonlyMap<string, number>,
    readonly hasDecimalComma = false,
  ) {}

  get(name: string): string | undefined {
    if (this.titles === undefined) return this.cells[Number(name) - 1]?.trim()
    const index = this.titles.get(name)
    return index === undefined ? undefined : (this.cells[index]?.trim() ?? '')
  }

  names(): Iterable<string> {
    return this.titles?.keys() ?? this.cells.slice(0, MAX_NAMES).map((_, i) => String(i + 1))
  }
}

export const indexOfTitles = (titles: readonly string[]) => new Map(titles.map((title, i) => [title, i]))

const MAX_NAMES = 500
const MAX_DEPTH = 8

type Json = Record<string, unknown>
const isObject = (value: unknown): value is Json => typeof value === 'object' && value !== null

class JsonRow implements Row {
  constructor(
    private readonly root: Json,
    private readonly paths: Map<string, string[]>,
  ) {}

  get(path: string): unknown {
    let steps = this.paths.get(path)
    if (steps === undefined) {
      steps = path.split('.')
      this.paths.set(path, steps)
    }
    let value: unknown = this.root
    // A name may hold dots of its own, as "http.method" does.
    let unmatched = ''
    for (const step of steps) {
      if (!isObject(value)) return undefined
      const inner: unknown = value[unmatched + step]
      unmatched = inner === undefined ? `${unmatched}${step}.` : ''
      if (inner !== undefined) value = inner
    }
    return unmatched === '' ? value : undefined
  }

  names(): string[] {
    const names: string[] = []
    const visit = (object: Json, prefix: string, depth: number) => {
      for (const [name, value] of Object.entries(object)) {
        if (names.length >= MAX_NAMES) return
        if (isScalar(value)) names.push(prefix + name)
        else if (isObject(value) && depth < MAX_DEPTH) visit(value, `${prefix}${name}.`, depth + 1)
      }
    }
    visit(this.root, '', 1)
    return names
  }
}

/** One object to a line, after whatever Docker Compose, Kubernetes or syslog put before it. */
export const json: Syntax = {
  open() {
    const paths = new Map<string, string[]>()
    return (line) => {
      const start = line.indexOf('{')
      if (start < 0) return undefined
      try {
        return new JsonRow(JSON.parse(start === 0 ? line : line.slice(start)), paths)
      } catch {
        if (!/^\s*\{\s*"/.test(line)) return undefined
        throw new BadLine('it is not JSON. Each line must be one whole object.')
      }
    }
  },
}

const withoutColours = (line: string) => (line.includes('\u001b') ? stripVTControlCharacters(line) : line)

/** The fields are the named groups of a regular expression, which is given in parts. */
export function pattern(...parts: RegExp[]): Syntax {
  const whole = new RegExp(parts.map(({ source }) => source).join(''))
  return {
    open: () => (line) => {
      const groups = whole.exec(withoutColours(line))?.groups
      return groups && { get: (name) => groups[name], names: () => Object.keys(groups) }
    },
  }
}

/** The W3C extended log format. A `#Fields:` line names the columns, and may come again with others. */
export const w3c: Syntax = {
  open() {
    let titles: Map<string, number> | undefined
    return (line) => {
      if (line.startsWith('#Fields:')) titles = indexOfTitles(line.trim().split(/\s+/).slice(1))
      if (line.startsWith('#')) return null
      if (titles === undefined) return undefined
      const cells = line.includes('\t') ? line.split('\t') : line.trim().split(/ +/)
      return cells.length < titles.size ? undefined : new Cells(cells, titles)
    }
  },
}

/** What stands in quotes or brackets is one word, and so is a date with its time. */
const WORD = /"([^"]{0,8192})"|\[([^\]]{0,200})\](?!\S)|(\d[\d./-]{6,9} \d\d?:\d\d\S*|\S+)/g

/** Numbered words, between spaces. */
export const words: Syntax = {
  open: () => (line) =>
    new Cells(Array.from(withoutColours(line).matchAll(WORD), (word) => word[1] ?? word[2] ?? word[0])),
}
