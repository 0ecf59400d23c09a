// A project outside the checkout that has installed the package, as a user's would.
import { execFile } from 'node:child_process'
import { cp, mkdir, mkdtemp, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

export const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url))
export const MAX_INSTALLED_BYTES = 12_000_000
export const manifest = JSON.parse(await readFile(join(CHECKOUT, 'package.json'), 'utf8'))

/** Resolves with what the command printed, or rejects with all of it. */
export async function run(cwd: string, command: string, args: string[], env = {}): Promise<string> {
  const options = { cwd, env: { ...process.env, NODE_PATH: '', NO_COLOR: '1', ...env }, maxBuffer: 2 ** 26 }
  try {
    return (await promisify(execFile)(command, args, options)).stdout
  } catch (error) {
    throw new Error(`${(error as Error).message}\n${(error as { stdout?: string }).stdout}`)
  }
}

export const scratchFolder = () => mkdtemp(join(tmpdir(), 'stalebound-package-'))

/** Copies the package with the `dist` that is there. It drops the scripts, since `prepare` would rebuild it. */
export async function copyBuilt(copy: string): Promise<void> {
  await rm(copy, { recursive: true, force: true })
  const present = await readdir(CHECKOUT)
  if (!present.includes('dist')) throw new Error('There is no dist to pack. Run `npm run build` first.')
  for (const name of [...manifest.files, 'README.md', 'LICENSE'].filter((name) => present.includes(name))) {
    await cp(join(CHECKOUT, name), join(copy, name), { recursive: true })
  }
  await writeFile(join(copy, 'package.json'), JSON.stringify({ ...manifest, scripts: {} }, null, 2))
}

export async function packBuilt(scratch: string): Promise<string> {
  const copy = join(scratch, 'copy')
  await copyBuilt(copy)
  return join(copy, (await run(copy, 'npm', ['pack', '--silent'])).trim())
}

/** Makes a project at `folder` that holds the fixtures, and installs `packages` in it. */
export async function createProject(folder: string, packages: string[]): Promise<string> {
  await mkdir(folder)
  await cp(fileURLToPath(new URL('fixtures', import.meta.url)), folder, { recursive: true })
  await writeFile(join(folder, 'package.json'), '{ "private": true }\n')
  await run(folder, 'npm', ['install', '--prefer-offline', '--no-audit', '--no-fund', ...packages])
  return folder
}

/** The bytes of everything that was installed, dependencies included. */
export async function installedBytes(project: string): Promise<number> {
  const modules = join(project, 'node_modules')
  const all = await Promise.all(
    (await readdir(modules, { recursive: true })).map((path) => stat(join(modules, path))),
  )
  return all.reduce((sum, found) => sum + (found.isFile() ? found.size : 0), 0)
}

export const ADVISE = ['advise', '--max-staleness', '120s', '--consistency', 'bounded', '--json']
