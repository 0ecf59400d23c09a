// `npm run test:matrix`: the committed code, installed in each way, under each Node version and test runner.
import assert from 'node:assert/strict'
import { rm } from 'node:fs/promises'
import { delimiter, join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { startRedis } from '../support/servers.js'
import { ADVISE, CHECKOUT, createProject, run, scratchFolder } from './consumer.js'

const NODE_VERSIONS = ['20.19.0', '22', '24', '26']
const RUNNERS = ['jest@30', 'vitest@4']
const CLI = 'node_modules/.bin/stalebound'

/** The arguments of `node`, and what it must print. */
const CHECKS: Record<string, [string[], RegExp]> = {
  ESM: [['esm.mjs'], /^works/],
  CommonJS: [['commonjs.cjs'], /^works/],
  'CLI advise': [[CLI, ...ADVISE], /"ttlMs"/],
  'CLI simulate': [
    [CLI, 'simulate', 'trace.csv', '--max-staleness', '60s', '--html', 'out.html', '--json'],
    /"loads"/,
  ],
  Jest: [
    ['node_modules/.bin/jest', '--json', '--forceExit', '--testMatch', '<rootDir>/in-jest.cjs'],
    /"numPassedTests":5/,
  ],
  Vitest: [['node_modules/.bin/vitest', 'run'], /4 passed/],
}

async function packFreshClone(scratch: string): Promise<string> {
  const clone = join(scratch, 'clone')
  await run(scratch, 'git', ['clone', '--quiet', CHECKOUT, clone])
  await run(clone, 'npm', ['ci', '--ignore-scripts', '--prefer-offline', '--no-audit'])
  return join(clone, (await run(clone, 'npm', ['pack', '--silent'])).trim().split('\n').at(-1)!)
}

async function installNode(scratch: string, version: string): Promise<string> {
  const folder = await createProject(join(scratch, `node-${version}`), [`node@${version}`])
  return join(folder, 'node_modules/node/bin')
}

const scratch = await scratchFolder()
const server = await startRedis()
try {
  const sources = { 'npm pack': await packFreshClone(scratch), 'git URL': `git+${pathToFileURL(CHECKOUT)}` }
  const nodeFolders = await Promise.all(NODE_VERSIONS.map((version) => installNode(scratch, version)))
  for (const [index, [label, source]] of Object.entries(sources).entries()) {
    const project = await createProject(join(scratch, `project-${index}`), [source, ...RUNNERS])
    for (const folder of nodeFolders) {
      const env = { REDIS_URL: server.url, PATH: folder + delimiter + process.env.PATH }
      const node = (args: string[]) => run(project, join(folder, 'node'), args, env)
      const version = (await node(['--version'])).trim()
      for (const [name, [args, expected]] of Object.entries(CHECKS)) {
        const title = `${label}, Node ${version}, ${name}`
        try {
          assert.match(await node(args), expected)
          console.log(`ok      ${title}`)
        } catch (error) {
          console.log(`FAILED  ${title}\n${(error as Error).message}`)
          process.exitCode = 1
        }
      }
    }
  }
} finally {
  await server.stop()
  await rm(scratch, { recursive: true, force: true })
}
