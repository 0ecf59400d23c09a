// Release 0.1.0, built from this repository's history, to run beside today's code.
import { execFileSync } from 'node:child_process'
import { hash } from 'node:crypto'
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { build } from 'esbuild'
import { leaveOut } from './leave-out.js'

const COMMIT = 'e488264'
const ROOT = fileURLToPath(new URL('../..', import.meta.url))
// Under test/, so that the release finds the packages that it imports.
const FOLDER = fileURLToPath(new URL('../.scratch', import.meta.url))
const ENTRY = `
export * from './src/index.ts'
export * from './src/redis/index.ts'
export * from './src/adapters/keyv.ts'
export * as expressSession from './src/adapters/express-session.ts'
export * as fastifySession from './src/adapters/fastify-session.ts'
export * as expressRateLimit from './src/adapters/express-rate-limit.ts'
`
const BUNDLE = join(FOLDER, `release-0.1.0-${hash('sha1', ENTRY).slice(0, 8)}.mjs`)

function isInHistory(): boolean {
  try {
    execFileSync('git', ['cat-file', '-e', COMMIT], { cwd: ROOT, stdio: 'ignore' })
    return true
  } catch {
    leaveOut(
      'the tests beside release 0.1.0',
      `They need commit ${COMMIT}. Run git fetch --unshallow in a clone.`,
    )
    return false
  }
}

/** False in a copy without history. That is an error in CI. */
export const hasRelease = isInHistory()

const git = (...args: string[]) => execFileSync('git', args, { cwd: ROOT, encoding: 'utf8' })

/** The paths of 0.1.0's README and of the pages in its docs. */
export const releasePages = () =>
  git('ls-tree', '--name-only', COMMIT, 'README.md', 'docs/')
    .split('\n')
    .filter((path) => path.endsWith('.md'))

export const readFromRelease = (path: string) => git('show', `${COMMIT}:${path}`)

/** All that 0.1.0 exports from `stalebound`, `stalebound/redis` and `stalebound/keyv`, in one module. */
export async function importRelease(): Promise<any> {
  if (!existsSync(BUNDLE)) {
    mkdirSync(FOLDER, { recursive: true })
    const work = mkdtempSync(join(FOLDER, 'release-'))
    const archive = execFileSync('git', ['archive', COMMIT, 'src', 'tsconfig.json'], {
      cwd: ROOT,
      maxBuffer: 2 ** 26,
    })
    execFileSync('tar', ['-x', '-C', work], { input: archive })
    writeFileSync(join(work, 'entry.ts'), ENTRY)
    const outfile = join(work, 'bundle.mjs')
    await build({
      entryPoints: [join(work, 'entry.ts')],
      bundle: true,
      packages: 'external',
      format: 'esm',
      platform: 'node',
      outfile,
    })
    // Test workers may build at the same time, and a rename is atomic.
    renameSync(outfile, BUNDLE)
    rmSync(work, { recursive: true })
  }
  return import(pathToFileURL(BUNDLE).href)
}
