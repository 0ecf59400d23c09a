import { dsvFormat } from 'd3-dsv'
import { BadLine } from './format.js'

export const DIALECTS = [',', ';', '\t', '|'].map((separator) => ({
  separator,
  format: dsvFormat(separator),
}))
export type Dialect = (typeof DIALECTS)[number]

export const cellsOf = (line: string, { format }: Dialect) => format.parseRows(line)[0] ?? []

/** A header line, and how to split the rows below it. */
export class Columns {
  private constructor(
    private readonly dialect: Dialect,
    /** In lower case. */
    readonly titles: readonly string[],
  ) {}

  /** Reads the line as a header, with whichever separator gives it all the `required` titles. */
  static find(line: string, required: readonly string[]): Columns | undefined {
    return DIALECTS.map((dialect) => {
      const titles = cellsOf(line, dialect).map((title) => title.trim().toLowerCase())
      return new Columns(dialect, titles)
    }).find(({ titles }) => required.every((title) => titles.includes(title)))
  }

  get separator(): string {
    return this.dialect.separator
  }

  /** Returns a function that gives a row's trimmed cell in that column, or '' if there is none. */
  column(title: string): (cells: readonly string[]) => string {
    const index = this.titles.indexOf(title)
    if (index !== this.titles.lastIndexOf(title)) throw new BadLine(`two columns are named "${title}".`)
    return index < 0 ? () => '' : (cells) => cells[index]?.trim() ?? ''
  }

  /** The cells of a row. Undefined for the header, which comes again where files were joined. */
  split(line: string): string[] | undefined {
    const cells = cellsOf(line, this.dialect)
    if (line.includes('"')) this.checkQuotes(line)
    if (cells.length > this.titles.length && cells.slice(this.titles.length).join('').trim() !== '') {
      throw new BadLine(
        `it has ${cells.length} cells, and the header has ${this.titles.length}. ` +
          `Put quotes around a cell that holds ${JSON.stringify(this.separator)}.`,
      )
    }
    return this.titles.every((title, i) => cells[i]?.trim().toLowerCase() === title) ? undefined : cells
  }

  /** The library makes the best of a broken quote, which would silently merge or split keys. */
  private checkQuotes(line: string): void {
    for (let at = line.indexOf('"'); at >= 0; at = line.indexOf('"', at + 1)) {
      if (at > 0 && line[at - 1] !== this.separator) continue
      at = line.indexOf('"', at + 1)
      while (at >= 0 && line[at + 1] === '"') at = line.indexOf('"', at + 2)
      if (at < 0 || (line[at + 1] ?? this.separator) !== this.separator) {
        throw new BadLine(
          'a quoted cell must end with its quote, on the same line. Double any quote inside it.',
        )
      }
    }
  }
}
