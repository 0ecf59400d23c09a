import { OptionError } from '../errors.js'
import type { FeedTarget } from '../follow/feed.js'
import { checkName, describe } from '../options.js'

/** The columns to follow, by table. An empty list is enough for `feed.table`. */
export type Tables = Readonly<Record<string, readonly string[]>>

/** A target as the catalog spells it. An empty schema stands for the search path, and an empty column for any. */
export type CatalogName = readonly [schema: string, table: string, column: string]

const QUOTED = '"(?:[^"]|"")+"'
const IS_QUOTED = new RegExp(`^${QUOTED}$`)
const WITH_SCHEMA = new RegExp(`^(?!${QUOTED}$)(${QUOTED}|[^.]+)\\.(.+)$`, 's')
/** PostgreSQL's text cannot hold these, so no name has them. */
const IMPOSSIBLE = /[\0\p{Cs}]/gu

function unquote(part: string): string {
  const name = IS_QUOTED.test(part) ? part.slice(1, -1).replaceAll('""', '"') : part
  return name.replace(IMPOSSIBLE, '\uFFFD')
}

/** Names keep their case, as in an ORM's schema. Double quotes are needed only around one that holds a dot. */
export function catalogName({ table, column = '' }: FeedTarget): CatalogName {
  const [, schema = '', name = table] = WITH_SCHEMA.exec(table) ?? []
  return [unquote(schema), unquote(name), unquote(column)]
}

/** The text that `catalogName` reads back as this one part of a name. */
export function quoteIfNeeded(part: string): string {
  return /[.:"]/.test(part) ? `"${part.replaceAll('"', '""')}"` : part
}

export function targetsOf(tables: Tables): FeedTarget[] {
  const isObject = typeof tables === 'object' && tables !== null && !Array.isArray(tables)
  if (!isObject || Object.keys(tables).length === 0) {
    throw new OptionError(
      `feed.install: expected tables with their columns, such as { products: ['id'] }, got ${describe(tables)}.`,
    )
  }
  return Object.entries(tables).flatMap(([table, columns]): FeedTarget[] => {
    checkName('feed.install: a table', table)
    if (!Array.isArray(columns)) {
      throw new OptionError(
        `feed.install: ${describe(table)} needs a list of columns, such as ['id'], got ${describe(columns)}.`,
      )
    }
    if (columns.length === 0) return [{ table }]
    return columns.map((column) => ({ table, column: checkName('feed.install: a column', column) }))
  })
}
