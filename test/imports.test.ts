import { readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path/posix'
import { expect, test } from 'vitest'

const read = (path) => readFileSync(new URL(`../${path}`, import.meta.url), 'utf8')
const layers = [
  ...read('docs/contributing.md')
    .split('## Layers')[1]
    .split('\n## ')[0]
    .matchAll(/^\| `(\w+)\/`/gm),
].map(([, folder]) => folder)
const folderOf = (path) => (path.includes('/') ? path.split('/')[0] : undefined)

const imports = readdirSync(new URL('../src', import.meta.url), { withFileTypes: true })
  .filter((entry) => entry.isDirectory() && entry.name !== 'node_modules')
  .flatMap(({ name }) =>
    readdirSync(new URL(`../src/${name}`, import.meta.url), { recursive: true }).map((path) =>
      join(name, String(path)),
    ),
  )
  .filter((path) => path.endsWith('.ts'))
  .flatMap((from) =>
    [...read(`src/${from}`).matchAll(/(?:from |import\()'(\.[^']+)\.js'/g)].map(([, to]) => ({
      from,
      to: join(dirname(from), to),
    })),
  )

test('each folder has its place among the layers, and imports only from those above it', () => {
  expect([...new Set(imports.map(({ from }) => folderOf(from)))].sort()).toEqual([...layers].sort())
  const layerOf = (path) => layers.indexOf(folderOf(path))
  expect(imports.filter(({ from, to }) => layerOf(to) > layerOf(from))).toEqual([])
})

test('adapters reach the cache, the patterns and the stores only through public names', () => {
  const isInternal = (to) => ![undefined, 'adapters', 'time'].includes(folderOf(to))
  expect(imports.filter(({ from, to }) => folderOf(from) === 'adapters' && isInternal(to))).toEqual([])
})
