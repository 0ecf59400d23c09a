import { dsvFormat } from 'd3-dsv'
import { BadLine } from './format.js'
import { Cells, indexOfTitles, type Syntax } from './syntax.js'

/** How many lines that are not blank may stand above a header. */
export const MAX_TITLE_LINES = 20

export const DIALECTS = [',', ';', '\t', '|'].map((separator) => ({
  separator,
  format: dsvFormat(separator),
  // Spreadsheets separate by semicolons where the comma is the decimal mark.
  hasDecimalComma: separator === ';',
}))
export type Dialect = (typeof DIALECTS)[number]

export const cellsOf = (line: string, { format }: Dialect) => format.parseRows(line)[0] ?? []

/** The library makes the best of a broken quote, which would silently merge or split keys. */
function checkQuotes(line: string, { separator }: Dialect): void {
  for (let at = line.indexOf('"'); at >= 0; at = line.indexOf('"', at + 1)) {
    if (at > 0 && line[at - 1] !== separator) continue
    at = line.indexOf('"', at + 1)
    while (at >= 0 && line[at + 1] === '"') at = line.indexOf('"', at + 2)
    if (at < 0 || (line[at + 1] ?? separator) !== separator) {
      throw new BadLine(
        'a quoted cell must end with its quote, on the same line. Double any quote inside it.',
      )
    }
  }
}

function checkWidth(cells: string[], width: number, { separator }: Dialect): void {
  if (cells.length <= width || cells.slice(width).join('').trim() === '') return
  throw new BadLine(
    `it has ${cells.length} cells, and the header has ${width}. ` +
      `Put quotes around a cell that holds ${JSON.stringify(separator)}.`,
  )
}

/** Columns under a header, with whichever separator makes a header of it. */
export const csv: Syntax = {
  needsHeader: true,
  open(isHeader) {
    let header: { dialect: Dialect; titles: Map<string, number>; width: number } | undefined
    let linesAbove = 0
    const takeAsHeader = (cells: string[], dialect: Dialect) => {
      const titles = cells.map((title) => title.trim())
      if (!isHeader(titles)) return false
      header = { dialect, titles: indexOfTitles(titles), width: titles.length }
      return true
    }
    return (line) => {
      if (header === undefined) {
        if (linesAbove++ > MAX_TITLE_LINES) return undefined
        return DIALECTS.some((dialect) => takeAsHeader(cellsOf(line, dialect), dialect)) ? null : undefined
      }
      const { dialect, titles, width } = header
      const cells = cellsOf(line, dialect)
      // Where files were joined, a header comes again, and its columns may differ.
      if (titles.has(cells[1]?.trim() ?? '') && takeAsHeader(cells, dialect)) return null
      checkQuotes(line, dialect)
      checkWidth(cells, width, dialect)
      return new Cells(cells, titles, dialect.hasDecimalComma)
    }
  },
}

/** Numbered columns without a header, for each separator. */
export const NUMBERED_CELLS = DIALECTS.map(
  (dialect): Syntax => ({
    open: () => (line) => {
      checkQuotes(line, dialect)
      return new Cells(cellsOf(line, dialect), undefined, dialect.hasDecimalComma)
    },
  }),
)
