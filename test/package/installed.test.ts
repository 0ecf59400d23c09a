import { existsSync, readFileSync } from 'node:fs'
import { cp, mkdir, readdir, rm, symlink, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { build } from 'esbuild'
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
  './nest': ['@nestjs/common'],
  './otel': ['@opentelemetry/api'],
}
const NEED_THEIR_PEER_TO_LOAD = ['./express-session', './nest', './otel']
const ENTRIES = Object.keys(manifest.exports).filter((entry) => !entry.endsWith('.json'))
const NO_REQUIRE_OF_ESM = '--no-experimental-require-module'
/** How to get the ESM build and the CommonJS one. */
const FORMATS = [
  ['import', []],
  ['require', [NO_REQUIRE_OF_ESM]],
] as const
const DIST = 'node_modules/stalebound/dist'
const read = (...path) => readFileSync(join(...path), 'utf8')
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
  const outputs = [await node('-e', list('import')), await node(NO_REQUIRE_OF_ESM, '-e', list('require'))]
  const [esm, commonjs] = outputs.map((output) => JSON.parse(output))
  expect(commonjs).toEqual(esm)
  expect(esm.filter((names) => names.length === 0)).toEqual([])
}

async function sourceFiles(folder) {
  const paths = await readdir(join(CHECKOUT, folder), { recursive: true })
  return paths.filter((path) => path.endsWith('.ts')).map((path) => `${folder}/${path}`)
}

/** Bundles a program of the project into a file outside it, and names the lazy parts that went in. */
async function bundle(contents, format, banner = {}) {
  const file = join(scratch, format === 'esm' ? 'bundle.mjs' : 'bundle.cjs')
  const options = { bundle: true, platform: 'node', metafile: true, format, banner, outfile: file } as const
  const { metafile, warnings } = await build({ ...options, stdin: { contents, resolveDir: project } })
  expect(warnings).toEqual([])
  const inputs = Object.keys(Object.values(metafile.outputs)[0].inputs)
  return { file, parts: inputs.flatMap((path) => path.match(/dist\/lazy\/(\w+)\.cjs$/)?.[1] ?? []) }
}

describe('installed alone', { timeout: 120_000 }, () => {
  test('it is small, and brings no framework', async () => {
    expect(await installedBytes(project)).toBeLessThan(MAX_INSTALLED_BYTES)
    const installed = await readdir(join(project, 'node_modules'))
    expect(installed.filter((name) => /express|fastify|hono|keyv|nestjs|opentelemetry/.test(name))).toEqual(
      [],
    )
  })

  test.each([['esm.mjs'], ['commonjs.cjs'], [NO_REQUIRE_OF_ESM, 'commonjs.cjs']])(
    'the library runs as node %s',
    async (...args) => expect(await node(...args)).toBe('works\n'),
  )

  test('import and require give one copy', async () => {
    const compare =
      "import('stalebound').then((esm) => console.log(esm.OptionError === require('stalebound').OptionError))"
    expect(await node('-e', compare)).toBe('true\n')
  })

  test.each(FORMATS)('with %s, parts of the library load only when they are used', async (format, flags) => {
    const { importing, caching, using } = JSON.parse(await node(...flags, 'loaded.cjs', format))
    const lua = (await sourceFiles('src/patterns')).filter((file) =>
      /redis\.p?call/.test(read(CHECKOUT, file)),
    )
    const lazy = ['src/advise/index.ts', 'src/simulate/record-trace.ts', ...lua]
    expect(lua.length).toBeGreaterThan(3)
    expect(importing).toContain('src/cache/cache.ts')
    expect(caching.filter((file) => lazy.includes(file) || /advise\/|devalue/.test(file))).toEqual([])
    expect(using).toEqual(expect.arrayContaining(lazy))
    const ours = using.filter((file) => file.startsWith('src/'))
    expect(ours, 'each file is loaded once').toEqual([...new Set(ours)])
  })

  test.each([
    ['import', [], /^node_modules\/devalue\//],
    ['require', [], /^node_modules\/devalue\//],
    ['require', [NO_REQUIRE_OF_ESM], /devalue-copy\.cjs$/],
  ])('with %s %j, devalue comes from %s', async (format, flags, expected) => {
    const { using } = JSON.parse(await node(...flags, 'loaded.cjs', format))
    const files = using.filter((file) => file.includes('devalue'))
    expect(files.length).toBeGreaterThan(0)
    for (const file of files) expect(file).toMatch(expected)
  })

  test.each([
    ['import', 'esm'],
    ['import', 'cjs'],
    ['require', 'cjs'],
  ])('an application that uses %s runs when bundled as %s, with nothing installed', async (load, format) => {
    const names = ['', '/redis', '/testing', '/http', '/keyv'].map((entry) => `stalebound${entry}`)
    const imports = names.map((name, i) =>
      load === 'import' ? `import * as entry${i} from '${name}'` : `const entry${i} = require('${name}')`,
    )
    const program = `${imports.join('\n')}
      const entries = { ${names.map((name, i) => `'${name}': entry${i}`)} }
      require('./use.cjs')((name) => entries[name]).then(console.log)`
    // CommonJS code needs this in an ESM bundle, to require Node's own modules.
    const js = "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);"
    const { file } = await bundle(program, format, format === 'esm' ? { js } : {})
    expect(await node(file)).toBe('works\n')
  })

  test('a bundle holds only the parts that the application uses', async () => {
    const cacheOnly = await bundle("import { createCache } from 'stalebound'; createCache()", 'esm')
    expect(cacheOnly.parts).toEqual([])
    const advising = await bundle(
      "import { advise } from 'stalebound'; console.log(advise({ maxStaleness: '2m', consistency: 'bounded', lag: '1s' }).ttlMs)",
      'esm',
    )
    expect(advising.parts).toEqual(['advise'])
    expect(await node(advising.file)).toBe('119000\n')
  })

  test.each(FORMATS)('with %s, stack traces name the source', async (format, flags) => {
    const program = `Promise.resolve(${format}('stalebound')).then(({ advise, createCache }) => {
      for (const misuse of [advise, createCache]) try { misuse(5) } catch ({ stack }) { console.log(stack) }
    })`
    const stacks = await node('--enable-source-maps', ...flags, '-e', program)
    expect(stacks).toMatch(/stalebound.src.advise.\w+\.ts:\d+.*stalebound.src.cache.\w+\.ts:\d+/s)
    expect((await readdir(join(project, DIST, 'cli'))).filter((name) => name.endsWith('.map'))).toEqual([])
  })

  test('it carries the notices of bundled code', () => {
    const notices = read(project, DIST, 'THIRD-PARTY-NOTICES.md')
    for (const text of ['## internmap ', '## devalue ', '(c) 2013 jStat']) expect(notices).toContain(text)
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

test('an install from a git URL, which has no frameworks, builds the same files', {
  timeout: 240_000,
}, async () => {
  // The working tree, committed to a repository of its own.
  const repository = join(scratch, 'repository')
  const files = await run(CHECKOUT, 'git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'])
  for (const file of files.split('\0').filter((file) => file && existsSync(join(CHECKOUT, file))))
    await cp(join(CHECKOUT, file), join(repository, file))
  const git = (...args) =>
    run(repository, 'git', ['-c', 'user.name=test', '-c', 'user.email=test@example.com', ...args])
  await git('init')
  await git('add', '.')
  await git('commit', '--no-gpg-sign', '--no-verify', '-m', 'Test')

  const fromGit = await createProject(join(scratch, 'from-git'), [`git+${pathToFileURL(repository)}`])
  const contents = async (folder) => {
    const paths = (await readdir(join(folder, DIST), { recursive: true })).filter((path) =>
      path.includes('.'),
    )
    return Object.fromEntries(paths.map((path) => [path, read(folder, DIST, path)]))
  }
  expect(await contents(fromGit)).toEqual(await contents(project))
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
