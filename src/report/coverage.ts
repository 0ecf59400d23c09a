import type { Coverage } from '../postgres/check.js'
import { textTable, wrap } from './terminal.js'

export function coverageText({ problem, tables }: Coverage): string {
  const table = textTable({
    columns: [{ title: 'Table' }, { title: 'Column' }, { title: 'Covered' }],
    rows: tables.map(({ table, column, covered }) => [table, column ?? '(any)', covered ? 'yes' : 'no']),
  })
  const problems = new Set([problem, ...tables.map((each) => each.problem)].filter((text) => text !== null))
  return [...(tables.length > 0 ? [table] : []), ...[...problems].map((text) => wrap(text))].join('\n\n')
}
