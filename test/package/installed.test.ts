import { mkdir, readdir, rm, symlink, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { type SingleServer, startRedis } from '../support/servers.js'
import {
  ADVISE,
  CHECKOUT,
  createProject,
  installedBytes,
  MAX_INSTALLED_BYTES,
  manifest,
  packBuilt,
  run,
  scratchFolder,
} from './consumer.js'
import { documentedExports, packagesNeeded } from './declarations.js'

/** The packages that each entry point's types may need. */
const PEERS = {
  './express': ['express'],
  './express-rate-limit': ['express-rate-limit'],
  './express-session': ['express-session'],
  './fastify': ['fastify'],
  './fastify-session': ['@fastify/session', 'fastify'],
  './hono': ['hono'],
  './keyv': ['keyv'],
  './otel': ['@opentelemetry/api'],
}
const NEED_THEIR_PEER_TO_LOAD = ['./express-session', './otel']
const ENTRIES = Object.keys(manifest.exports).filter((entry) => !entry.endsWith('.json'))
const specifier = (entry) => `stalebound${entry.slice(1)}`
const tool = (name) => join(CHECKOUT, name === 'tsc' ? '.' : 'test', 'node_modules/.bin', name)

let scratch: string
let tarball: string
let project: string
let server: SingleServer

beforeAll(async () => {
  scratch = await scratchFolder()
  server = await startRedis()
  tarball = await packBuilt(scratch)
  project = await createProject(join(scratch, 'project'), [tarball])
}, 180_000)
afterAll(async () => {
  await server?.stop()
  await rm(scratch, { recursive: true, force: true })
})

const node = (...args) => run(project, process.execPath, args, { REDIS_URL: server.url })
const typesOf = (entry) => join(project, 'node_modules/stalebound', manifest.exports[entry].import.types)

/** What the entries export, in ESM and in the CommonJS build, which Node itself uses only when told to. */
async function loadBothWays(entries) {
  const list = (load) =>
    `Promise.all(${JSON.stringify(entries.map(specifier))}.map(async (name) => Object.keys(await ${load}(name)).sort()))
      .then((names) => console.log(JSON.stringify(names)))`
  const outputs = [
    await node('-e', list('import')),
    await node('--no-experimental-require-module', '-e', list('require')),
  ]
  const [esm, commonjs] = outputs.map((output) => JSON.parse(output))
  expect(commonjs).toEqual(esm)
  expect(esm.filter((names) => names.length === 0)).toEqual([])
}

describe('installed alone', { timeout: 120_000 }, () => {
  test('it is small, and brings no framework', async () => {
    expect(await installedBytes(project)).toBeLessThan(MAX_INSTALLED_BYTES)
    const installed = await readdir(join(project, 'node_modules'))
    expect(installed.filter((name) => /express|fastify|hono|keyv|opentelemetry/.test(name))).toEqual([])
  })

  test.each([['esm.mjs'], ['commonjs.cjs'], ['--no-experimental-require-module', 'commonjs.cjs']])(
    'the library runs as node %s',
    async (...args) => expect(await node(...args)).toBe('works\n'),
  )

  test('import and require give one copy', async () => {
    const compare =
      "import('stalebound').then((esm) => console.log(esm.OptionError === require('stalebound').OptionError))"
    expect(await node('-e', compare)).toBe('true\n')
  })

  test('the command runs', async () => {
    const advice = JSON.parse(await run(project, join(project, 'node_modules/.bin/stalebound'), ADVISE))
    expect(advice.ttlMs).toSatisfy((ms) => ms > 0 && ms <= 120_000)
  })

  test('entry points load without any framework', () =>
    loadBothWays(ENTRIES.filter((entry) => !NEED_THEIR_PEER_TO_LOAD.includes(entry))))

  test.each(ENTRIES)('the types of %s need only its own peers, and document every export', (entry) => {
    expect(packagesNeeded(typesOf(entry))).toEqual(PEERS[entry] ?? [])
    const exported = [...documentedExports(typesOf(entry))]
    expect(exported.length).toBeGreaterThan(0)
    expect(exported.filter(([, hasComment]) => !hasComment)).toEqual([])
  })

  test('publint finds nothing', async () => {
    expect(await run(scratch, tool('publint'), ['run', tarball, '--strict'])).toContain('All good')
  })

  test('@arethetypeswrong/cli finds nothing', async () => {
    const args = [tarball, '--no-definitely-typed', '--entrypoints', ...ENTRIES]
    expect(await run(scratch, tool('attw'), args)).toContain('No problems found')
  })
})

describe('beside its peers', { timeout: 120_000 }, () => {
  beforeAll(async () => {
    for (const name of [...Object.keys(manifest.peerDependencies), '@types']) {
      const link = join(project, 'node_modules', name)
      await mkdir(dirname(link), { recursive: true })
      await symlink(join(CHECKOUT, 'test/node_modules', name), link, 'junction')
    }
  })

  test('the other entry points load', () => loadBothWays(NEED_THEIR_PEER_TO_LOAD))

  test('the declarations compile, from ESM and CommonJS', async () => {
    const program = `${ENTRIES.map((entry, i) => `export * as entry${i} from '${specifier(entry)}'`).join('\n')}
      import { createCache } from 'stalebound'
      const names = createCache().resource('name', { maxStaleness: '1m', load: (id: number) => String(id) })
      export const name: Promise<string> = names.get(1)
      // @ts-expect-error
      names.get({})`
    const files = ['types.mts', 'types.cts']
    for (const file of files) await writeFile(join(project, file), program)
    const args = ['--noEmit', '--strict', '--module', 'node16', '--types', 'node', ...files]
    const complaints = await run(project, tool('tsc'), args).catch((error) => error.message)
    // Faults in the peers' own declarations are not ours.
    expect(
      complaints.split('\n').filter((line) => /^(types\.|node_modules\/stalebound|error)/.test(line)),
    ).toEqual([])
  })
})
