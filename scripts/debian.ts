// Unpacks Debian's own packages into a private folder: no root is needed, and nothing else on the machine changes.
import { execFile, spawn } from 'node:child_process'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { copyFile, mkdir, rename, rm, writeFile } from 'node:fs/promises'
import { homedir, userInfo } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'

const run = promisify(execFile)

const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'stalebound', 'debian')
const osRelease = existsSync('/etc/os-release') ? readFileSync('/etc/os-release', 'utf8') : ''
export const isDebian = /^ID=debian$/m.test(osRelease)
export const codename = /^VERSION_CODENAME=(\w+)/m.exec(osRelease)?.[1] ?? 'unknown'

/** Test workers ask at the same time. The kernel frees the lock if its holder dies. */
async function whileLocked(path: string, work: () => Promise<void>): Promise<void> {
  const holder = spawn('flock', [path, 'sh', '-c', 'echo; cat'], { stdio: ['pipe', 'pipe', 'inherit'] })
  await Promise.all([once(holder, 'spawn'), once(holder.stdout, 'data')])
  try {
    await work()
  } finally {
    holder.stdin.end()
  }
}

async function debianMirror(): Promise<string> {
  const { stdout } = await run('apt-get', ['indextargets', '--no-release-info', '--format', '$(REPO_URI)'])
  const uris = stdout.split('\n').filter((uri) => uri !== '' && !/security|docker/.test(uri))
  const mirror = uris.find((uri) => /\/debian(\.list)?\/?$/.test(uri)) ?? uris[0]
  if (mirror === undefined) throw new Error("Found no Debian mirror among apt's sources.")
  return mirror
}

/** Fetches packages with `aptGet`, which keeps all its state in `work`. */
type Download = (aptGet: (...args: string[]) => Promise<unknown>, work: string) => Promise<void>

async function unpack(destination: string, download: Download): Promise<void> {
  const work = `${destination}.partial`
  const debs = join(work, 'archives')
  await rm(work, { recursive: true, force: true })
  for (const folder of [join(work, 'lists'), debs]) await mkdir(join(folder, 'partial'), { recursive: true })
  const settings = [
    `Dir::State=${work}`,
    `Dir::State::status=${work}/status`,
    `Dir::Cache=${work}`,
    `APT::Sandbox::User=${userInfo().username}`,
    'Acquire::Languages=none',
    'Acquire::Retries=3',
  ].flatMap((setting) => ['-o', setting])
  await download((...args) => run('apt-get', ['-qq', ...settings, ...args], { cwd: debs }), work)
  for (const deb of readdirSync(debs).filter((name) => name.endsWith('.deb')))
    await run('dpkg-deb', ['--extract', join(debs, deb), join(work, 'root')])
  await rename(join(work, 'root'), destination)
  await rm(work, { recursive: true })
}

async function cached(name: string, packages: string[], download: Download): Promise<string> {
  const root = join(
    CACHE,
    `${name}-${createHash('sha256').update(packages.join()).digest('hex').slice(0, 8)}`,
  )
  if (!existsSync(root)) {
    await mkdir(CACHE, { recursive: true })
    await whileLocked(`${root}.lock`, async () => {
      if (!existsSync(root)) await unpack(root, download)
    })
  }
  return root
}

/** The folder that holds exactly these packages of a suite. They are fetched the first time. */
export function unpacked(suite: string, packages: string[]): Promise<string> {
  return cached(suite, packages, async (aptGet, work) => {
    const keyring = '/usr/share/keyrings/debian-archive-keyring.gpg'
    const sources = join(work, 'sources.list')
    await writeFile(sources, `deb [signed-by=${keyring}] ${await debianMirror()} ${suite} main\n`)
    await writeFile(join(work, 'status'), '')
    const onlyThatSuite = ['-o', `Dir::Etc::sourcelist=${sources}`, '-o', 'Dir::Etc::sourceparts=/dev/null']
    await aptGet(...onlyThatSuite, 'update')
    await aptGet(...onlyThatSuite, 'download', ...packages)
  })
}

/**
 * The folder that holds these packages of this machine's own Debian, and the dependencies that it lacks.
 * Its programs run with `libraryFolders` as LD_LIBRARY_PATH, and may start themselves again.
 */
export function unpackedForHost(packages: string[]): Promise<string> {
  return cached(`host-${codename}`, packages, async (aptGet, work) => {
    await copyFile('/var/lib/dpkg/status', join(work, 'status'))
    await aptGet('update')
    await aptGet('install', '--download-only', '--reinstall', '--no-install-recommends', ...packages)
  })
}

/** The folders of shared libraries in an unpacked tree. */
export function libraryFolders(root: string): string[] {
  return [join(root, 'lib'), join(root, 'usr', 'lib')]
    .filter(existsSync)
    .flatMap((lib) => readdirSync(lib).map((name) => join(lib, name)))
    .filter((folder) => /-linux-gnu\w*$/.test(folder))
}
