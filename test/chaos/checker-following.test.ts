import { expect, it } from 'vitest'
import { at, judge } from './histories.js'

const row = { table: 'items', key: 1 }
const truth = (version, end, isCertain = true) => at({ kind: 'truth', ...row, version, isCertain, end })
const read = (version, start, ageMs = 500) =>
  at({ kind: 'followed-read', by: 'a', ...row, version, ageMs, start, end: start + 1 })
const sync = (by, start, end) => at({ kind: 'sync', by, start, end })
const replaced = [truth(1, 0), truth(2, 900, false), truth(2, 1000)]

it.each([
  ['an unchanged row, however old its load', [truth(1, 0), read(1, 60_000)], []],
  ['a replaced version within the bound', [...replaced, read(1, 1500)], []],
  ['a replaced version past the bound', [...replaced, read(1, 1510, 9000)], ['following']],
  ['an entry that claims a proof from after the change', [...replaced, read(1, 1100, 50)], ['following']],
  [
    'either version while a commit is in doubt',
    [truth(1, 0), truth(2, 9, false), read(1, 5000), read(2, 5000)],
    [],
  ],
  ['a version that was rolled back', [truth(1, 0), read(2, 10)], ['following']],
  ['a version that a failover brought back', [...replaced, truth(1, 2000, false), read(1, 3000)], []],
  ['a change from before a sync', [...replaced, sync('a', 1010, 1020), read(1, 1030)], ['sync']],
  ['a change during a sync', [...replaced, sync('a', 990, 1020), read(1, 1030)], []],
  ["another process's sync", [...replaced, sync('b', 1010, 1020), read(1, 1030)], []],
])('judges %s', (_, events, rules) => {
  expect(judge(...events)).toEqual(rules)
})
