import { execFile } from 'node:child_process'
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { promisify } from 'node:util'
import { transformSync } from 'esbuild'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { copyBuilt } from './package/consumer.js'
import { hasRelease, readFromRelease, releasePages } from './support/release.js'
import { startRedis } from './support/servers.js'

const pages = ['README.md', ...readdirSync('docs').map((file) => `docs/${file}`)].filter((path) =>
  path.endsWith('.md'),
)
const examplesIn = (page: string, text: string) =>
  [...text.matchAll(/^```(?:ts|js)\n(.*?)^```/gms)].map(([, code], i) => ({ page, number: i + 1, code }))
const current = pages.flatMap((page) => examplesIn(page, readFileSync(page, 'utf8')))
// A program that follows 0.1.0's manual keeps working. Those that are still in today's run only once.
const released = (hasRelease ? releasePages() : [])
  .flatMap((page) => examplesIn(`${page} of 0.1.0`, readFromRelease(page)))
  .filter(({ code }) => !current.some((example) => example.code === code))
const examples = [...current, ...released]

// Under test/, so that examples find the frameworks. 'stalebound' means the built package.
mkdirSync('test/.scratch', { recursive: true })
const folder = mkdtempSync('test/.scratch/docs-')
let server
beforeAll(async () => {
  await copyBuilt(join(folder, 'node_modules/stalebound'))
  const pglite = 'node_modules/@electric-sql'
  symlinkSync(resolve('test/database', pglite), join(folder, pglite), 'junction')
  server = await startRedis()
})
afterAll(async () => {
  rmSync(folder, { recursive: true })
  await server?.stop()
})

test.each(examples)('$page, example $number, runs and prints what it says', async ({ code }) => {
  const file = join(folder, 'example.mjs')
  writeFileSync(
    file,
    transformSync(code, { loader: 'ts', tsconfigRaw: { compilerOptions: { experimentalDecorators: true } } })
      .code,
  )
  await server.flush()
  const env = { ...process.env, REDIS_URL: server.url, FORCE_COLOR: '0' }
  const { stdout } = await promisify(execFile)(process.execPath, [file], { env, timeout: 25_000 })
  const promised = [...code.matchAll(/\/\/ => (.*)$/gm)].map(([, text]) => text)
  expect(stdout.split('\n')).toEqual(expect.arrayContaining(promised))
})

test.each([...pages, 'CHANGELOG.md'])('the links in %s lead somewhere', (page) => {
  const anchorsIn = (path) =>
    [...readFileSync(path, 'utf8').matchAll(/^#+ (.*)$/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    )
  const broken = [...readFileSync(page, 'utf8').matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].filter(
    ([, file, anchor]) => {
      const target = file ? join(dirname(page), file) : page
      return !existsSync(target) || (anchor && !anchorsIn(target).includes(anchor))
    },
  )
  expect(broken.map(([link]) => link)).toEqual([])
})
