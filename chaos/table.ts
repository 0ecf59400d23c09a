// The table of figures in docs/chaos.md, which the runs print their rows of.

export const TABLE_HEAD = '| Run | Operations | Faults | Violations |\n|---|---|---|---|'

export const tableRow = (...cells: (string | number)[]) =>
  `| ${cells.map((cell) => cell.toLocaleString('en-US')).join(' | ')} |`
