// Unpacks Debian's own packages into a private folder: no root is needed, and nothing else on the machine changes.
import { execFile, spawn } from 'node:child_process'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { mkdir, rename, rm, writeFile } from 'node:fs/promises'
import { homedir, userInfo } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'

const run = promisify(execFile)

const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'stalebound', 'debian')
const osRelease = existsSync('/etc/os-release') ? readFileSync('/etc/os-release', 'utf8') : ''
export const isDebian = /^ID=debian$/m.test(osRelease)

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

async function unpack(suite: string, packages: string[], destination: string): Promise<void> {
  const work = `${destination}.partial`
  const debs = join(work, 'debs')
  await rm(work, { recursive: true, force: true })
  await mkdir(join(work, 'lists', 'partial'), { recursive: true })
  await mkdir(debs)
  const keyring = '/usr/share/keyrings/debian-archive-keyring.gpg'
  await writeFile(
    join(work, 'sources.list'),
    `deb [signed-by=${keyring}] ${await debianMirror()} ${suite} main\n`,
  )
  await writeFile(join(work, 'status'), '')
  const settings = [
    `Dir::Etc::sourcelist=${work}/sources.list`,
    'Dir::Etc::sourceparts=/dev/null',
    `Dir::State::lists=${work}/lists`,
    `Dir::State::status=${work}/status`,
    `Dir::Cache=${work}`,
    `APT::Sandbox::User=${userInfo().username}`,
    'Acquire::Languages=none',
    'Acquire::Retries=3',
  ].flatMap((setting) => ['-o', setting])
  await run('apt-get', ['-qq', ...settings, 'update'])
  await run('apt-get', ['-qq', ...settings, 'download', ...packages], { cwd: debs })
  for (const deb of readdirSync(debs))
    await run('dpkg-deb', ['--extract', join(debs, deb), join(work, 'root')])
  await rename(join(work, 'root'), destination)
  await rm(work, { recursive: true })
}

/** The folder that holds exactly these packages of a suite. They are fetched the first time. */
export async function unpacked(suite: string, packages: string[]): Promise<string> {
  const root = join(
    CACHE,
    `${suite}-${createHash('sha256').update(packages.join()).digest('hex').slice(0, 8)}`,
  )
  if (!existsSync(root)) {
    await mkdir(CACHE, { recursive: true })
    await whileLocked(`${root}.lock`, async () => {
      if (!existsSync(root)) await unpack(suite, packages, root)
    })
  }
  return root
}

/** The folders of shared libraries in an unpacked tree. */
export function libraryFolders(root: string): string[] {
  return [join(root, 'lib'), join(root, 'usr', 'lib')]
    .filter(existsSync)
    .flatMap((lib) => readdirSync(lib).map((name) => join(lib, name)))
    .filter((folder) => /-linux-gnu\w*$/.test(folder))
}
