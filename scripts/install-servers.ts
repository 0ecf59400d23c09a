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
const OLDER_LIBRARIES = 'libgcrypt20 libgpg-error0 liblz4-1 liblzma5'
const PACKAGES = {
  trixie: `redis-tools valkey-tools libssl3t64 zlib1g ${SHARED_LIBRARIES}`,
  bookworm: `redis-tools libssl3 ${OLDER_LIBRARIES} ${SHARED_LIBRARIES}`,
  bullseye: `redis-tools redis-server libssl1.1 liblua5.1-0 lua-bitop lua-cjson ${OLDER_LIBRARIES} ${SHARED_LIBRARIES}`,
  sid: `valkey-tools libssl3t64 zlib1g ${SHARED_LIBRARIES}`,
}

interface Program {
  readonly title: string
  readonly suite: keyof typeof PACKAGES
  readonly name: string
  /** If not the suite's usual ones. */
  readonly packages?: string
  /** The major versions that will do, for one that is found on PATH. */
  readonly version: RegExp
}

const PROGRAMS = {
  redis8: { title: 'Redis 8', suite: 'trixie', name: 'redis-server', version: / v=([89]|\d\d)\./ },
  valkey8: { title: 'Valkey 8', suite: 'trixie', name: 'valkey-server', version: / v=([89]|\d\d)\./ },
  redis7: { title: 'Redis 7', suite: 'bookworm', name: 'redis-server', version: / v=7\./ },
  redis6: { title: 'Redis 6', suite: 'bullseye', name: 'redis-server', version: / v=6\./ },
  valkey9: { title: 'Valkey 9', suite: 'sid', name: 'valkey-server', version: / v=(9|\d\d)\./ },
  twemproxy: {
    title: 'twemproxy',
    suite: 'bookworm',
    name: 'nutcracker',
    packages: 'nutcracker libyaml-0-2 libc6',
    version: /nutcracker/,
  },
  lua54: {
    title: 'Lua 5.4',
    suite: 'bookworm',
    name: 'lua5.4',
    packages: 'lua5.4 libreadline8 libtinfo6 libc6',
    version: /Lua 5\.4/,
  },
  promtool: {
    title: 'promtool',
    suite: 'trixie',
    name: 'promtool',
    packages: 'promtool libc6',
    version: /promtool/,
  },
} as const satisfies Record<string, Program>

export type Flavor = keyof typeof PROGRAMS
/** The servers that every suite runs on. The other programs are for the tests of hosts and alerts. */
export const allFlavors: Flavor[] = ['redis8', 'valkey8', 'redis7']

async function fromDebian(flavor: Flavor): Promise<string[]> {
  const { suite, name, packages = PACKAGES[suite] }: Program = PROGRAMS[flavor]
  const root = await unpacked(suite, packages.split(' '))
  const folders = libraryFolders(root)
  const loader = folders
    .flatMap((folder) => readdirSync(folder).map((name) => join(folder, name)))
    .find((path) => /\/ld-linux[^/]*$/.test(path))
  if (loader === undefined) throw new Error(`${root} is incomplete. Delete it, and it will be fetched again.`)
  const start = [loader, '--library-path', folders.join(':')]
  const own = ['bin', 'sbin'].map((folder) => join(root, 'usr', folder, name)).find(existsSync)
  if (own !== undefined) return [...start, own]
  // The server and the RDB checker are one binary, which picks its role from argv[0].
  return [...start, '--argv0', name, join(root, 'usr', 'bin', name.replace('server', 'check-rdb'))]
}

async function fromPath(flavor: Flavor): Promise<string[]> {
  const { title, name, version } = PROGRAMS[flavor]
  const candidates = (process.env.PATH ?? '').split(delimiter).map((folder) => join(folder, name))
  for (const path of candidates.filter(existsSync)) {
    const { stdout, stderr } = await run(path, [flavor === 'lua54' ? '-v' : '--version'])
    if (version.test(stdout + stderr)) return [path]
  }
  throw new Error(`${title} is not installed. Install it, and add the folder of its ${name} to PATH.`)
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
