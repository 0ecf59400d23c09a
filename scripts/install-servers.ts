// Finds the Redis and Valkey servers that the tests run. On Debian it unpacks Debian's own packages, with
// their libraries, into a private folder: no root is needed, and nothing else on the machine changes.
import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { mkdir, rename, rm, writeFile } from 'node:fs/promises'
import { homedir, userInfo } from 'node:os'
import { delimiter, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

const run = promisify(execFile)

const SHARED_LIBRARIES =
  'libc6 libatomic1 libcap2 libgcc-s1 libjemalloc2 liblzf1 libstdc++6 libsystemd0 libzstd1'
const PACKAGES = {
  trixie: `redis-tools valkey-tools libssl3t64 zlib1g ${SHARED_LIBRARIES}`,
  bookworm: `redis-tools libssl3 libgcrypt20 libgpg-error0 liblz4-1 liblzma5 ${SHARED_LIBRARIES}`,
}
type Suite = keyof typeof PACKAGES

const FLAVORS = {
  redis8: { title: 'Redis 8', suite: 'trixie', product: 'redis', major: 8 },
  valkey8: { title: 'Valkey 8', suite: 'trixie', product: 'valkey', major: 8 },
  redis7: { title: 'Redis 7', suite: 'bookworm', product: 'redis', major: 7 },
} as const

export type Flavor = keyof typeof FLAVORS
export const allFlavors = Object.keys(FLAVORS) as Flavor[]

const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'stalebound', 'servers-1')
const isDebian = existsSync('/etc/os-release') && /^ID=debian$/m.test(readFileSync('/etc/os-release', 'utf8'))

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

async function unpack(suite: Suite, destination: string): Promise<void> {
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
  await run('apt-get', ['-qq', ...settings, 'download', ...PACKAGES[suite].split(' ')], { cwd: debs })
  for (const deb of readdirSync(debs))
    await run('dpkg-deb', ['--extract', join(debs, deb), join(work, 'root')])
  await rename(join(work, 'root'), destination)
  await rm(work, { recursive: true })
}

async function fromDebian(flavor: Flavor): Promise<string[]> {
  const { suite, product } = FLAVORS[flavor]
  const root = join(CACHE, suite)
  if (!existsSync(root)) {
    await mkdir(CACHE, { recursive: true })
    await whileLocked(`${root}.lock`, async () => {
      if (!existsSync(root)) await unpack(suite, root)
    })
  }
  const folders = [join(root, 'lib'), join(root, 'usr', 'lib')]
    .filter(existsSync)
    .flatMap((lib) => readdirSync(lib).map((name) => join(lib, name)))
    .filter((folder) => /-linux-gnu\w*$/.test(folder))
  const loader = folders
    .flatMap((folder) => readdirSync(folder).map((name) => join(folder, name)))
    .find((path) => /\/ld-linux[^/]*$/.test(path))
  if (loader === undefined) throw new Error(`${root} is incomplete. Delete it, and it will be fetched again.`)
  // The server and the RDB checker are one binary, which picks its role from argv[0].
  const binary = join(root, 'usr', 'bin', `${product}-check-rdb`)
  return [loader, '--library-path', folders.join(':'), '--argv0', `${product}-server`, binary]
}

async function fromPath(flavor: Flavor): Promise<string[]> {
  const { title, product, major } = FLAVORS[flavor]
  const candidates = (process.env.PATH ?? '')
    .split(delimiter)
    .map((folder) => join(folder, `${product}-server`))
  for (const path of candidates.filter(existsSync)) {
    const { stdout } = await run(path, ['--version'])
    const found = Number(/ v=(\d+)/.exec(stdout)?.[1])
    if (found === major || (major === 8 && found > major)) return [path]
  }
  throw new Error(
    `${title} is not installed. Install it, and add the folder of its ${product}-server to PATH.`,
  )
}

const commands = new Map<Flavor, Promise<string[]>>()

/** The program and leading arguments that start a server. Rejects, saying what to install, if there is none. */
export function serverCommand(flavor: Flavor): Promise<string[]> {
  const command = commands.get(flavor) ?? (isDebian ? fromDebian(flavor) : fromPath(flavor))
  commands.set(flavor, command)
  return command
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  void Promise.all(allFlavors.map(async (flavor) => console.log(flavor, ...(await serverCommand(flavor)))))
}
