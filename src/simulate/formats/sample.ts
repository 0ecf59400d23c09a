import { BadLine } from './format.js'
import { json, type Row, type Syntax, textOf } from './syntax.js'

export interface Rows {
  readonly rows: readonly Row[]
  readonly names: readonly string[]
}

const MAX_NAMES = 5000

/** The first lines of a trace, which its format is told from. */
export class Sample {
  private readonly rowsBySyntax = new Map<Syntax, Rows>()

  constructor(readonly lines: readonly string[]) {}

  /** Damaged lines are left out. */
  rowsOf(syntax: Syntax, isHeader: (names: readonly string[]) => boolean = () => false): Rows {
    const known = this.rowsBySyntax.get(syntax)
    if (known) return known
    const split = syntax.open(isHeader)
    const rows = this.lines.flatMap((line) => unlessBad(() => split(line)) ?? [])
    const names = new Set<string>()
    for (const row of rows) for (const name of row.names()) if (names.size < MAX_NAMES) names.add(name)
    const found = { rows, names: [...names] }
    if (!syntax.needsHeader) this.rowsBySyntax.set(syntax, found)
    return found
  }

  /** The lines inside these, where Docker or a logger has wrapped them in JSON. */
  unwrapped(): Sample {
    const unwrap = unwrapper()
    return new Sample(this.lines.flatMap((line) => unwrap(line) ?? []))
  }
}

export function unlessBad<T>(read: () => T): T | undefined {
  try {
    return read()
  } catch (error) {
    if (error instanceof BadLine) return undefined
    throw error
  }
}

const WRAPPED_IN = ['log', 'message', 'msg', 'textPayload', 'MESSAGE']

/** Gives the wrapped line after its wrapper's time, as `docker logs --timestamps` does. */
export function unwrapper(): (line: string) => string | undefined {
  const split = json.open(() => false)
  return (line) => {
    const row = unlessBad(() => split(line))
    const name = row && WRAPPED_IN.find((each) => typeof row.get(each) === 'string')
    if (!row || !name) return undefined
    return `${textOf(row.get('time') ?? row.get('timestamp'))} ${textOf(row.get(name)).trimEnd()}`
  }
}
