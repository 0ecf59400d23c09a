// Finds the Redis and Valkey servers that the tests run. On Debian it unpacks them, with their libraries.
import { execFile } from 'node:child_process'
import { existsSync, readdirSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { isDebian, libraryFolders, unpacked } from './debian.js'

const run = promisify(execFile)

const SHARED_LIBRARIES =
  'libc6 libatomic1 libcap2 libgcc-s1 libjemalloc2 liblzf1 libstdc++6 libsystemd0 libzstd1'
const PACKAGES = {
  trixie: `redis-tools valkey-tools libssl3t64 zlib1g ${SHARED_LIBRARIES}`,
  bookworm: `redis-tools libssl3 libgcrypt20 libgpg-error0 liblz4-1 liblzma5 ${SHARED_LIBRARIES}`,
}

const FLAVORS = {
  redis8: { title: 'Redis 8', suite: 'trixie', product: 'redis', major: 8 },
  valkey8: { title: 'Valkey 8', suite: 'trixie', product: 'valkey', major: 8 },
  redis7: { title: 'Redis 7', suite: 'bookworm', product: 'redis', major: 7 },
} as const

export type Flavor = keyof typeof FLAVORS
export const allFlavors = Object.keys(FLAVORS) as Flavor[]

async function fromDebian(flavor: Flavor): Promise<string[]> {
  const { suite, product } = FLAVORS[flavor]
  const root = await unpacked(suite, PACKAGES[suite].split(' '))
  const folders = libraryFolders(root)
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
