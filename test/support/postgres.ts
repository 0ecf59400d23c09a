// A real PostgreSQL server on loopback, for tests and benchmarks.
import { execFile, type SpawnOptions, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chown, mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { findPostgres } from '../../scripts/install-postgres.js'
import { leaveOut } from './leave-out.js'
import { HOST, nextPort, startWatchdog } from './server-node.js'

const NOBODY = 65_534
const INIT = '--username postgres --auth trust --encoding UTF8 --no-locale --no-sync'.split(' ')
const SETTINGS = [
  `listen_addresses=${HOST}`,
  'unix_socket_directories=',
  'dynamic_shared_memory_type=mmap',
  'fsync=off',
  'jit=off',
]

/** Whether this system can run PostgreSQL. If not, it says that `tests` are left out, and why. */
export function hasPostgres(tests: string): Promise<boolean> {
  return findPostgres().then(
    () => true,
    (error: Error) => leaveOut(tests, error.message) ?? false,
  )
}

/** The server refuses to run as root, and another user cannot read root's cache. */
async function prepare(folder: string) {
  const isRoot = process.getuid?.() === 0
  const found = await findPostgres()
  const { bin, libraries } = isRoot ? await found.shareIn(join(folder, 'programs')) : found
  if (isRoot) await chown(folder, NOBODY, NOBODY)
  const env = { PATH: process.env.PATH, LC_ALL: 'C', LD_LIBRARY_PATH: libraries.join(':') }
  return { bin, options: { cwd: folder, env, ...(isRoot && { uid: NOBODY, gid: NOBODY }) } }
}

async function launch(bin: string, options: SpawnOptions & { cwd: string }, settings: string[]) {
  const args = ['-D', 'data', ...settings.flatMap((setting) => ['-c', setting])]
  const child = spawn(join(bin, 'postgres'), args, { ...options, stdio: ['ignore', 'ignore', 'pipe'] })
  await once(child, 'spawn')
  const watchdog = startWatchdog(child.pid!, options.cwd)
  child.once('exit', () => watchdog.kill('SIGKILL'))
  await new Promise<void>((resolve, reject) => {
    let log = ''
    child.stderr.on('data', (chunk) => {
      log = log.slice(-4000) + chunk
      if (log.includes('ready to accept connections')) resolve()
    })
    child.once('close', () => reject(new Error(`PostgreSQL did not start:\n${log}`)))
  })
  return child
}

/** An empty server. `settings` are more of its settings, such as `max_connections=200`. */
export async function startPostgres({ settings = [] }: { settings?: string[] } = {}) {
  const folder = await mkdtemp(join(tmpdir(), 'stalebound-postgres-'))
  const remove = () => rm(folder, { recursive: true, force: true, maxRetries: 3 })
  try {
    const { bin, options } = await prepare(folder)
    await promisify(execFile)(join(bin, 'initdb'), [...INIT, 'data'], options)
    for (let attempt = 1; ; attempt++) {
      const port = nextPort()
      const child = await launch(bin, options, [...SETTINGS, `port=${port}`, ...settings]).catch((error) => {
        if (attempt === 10 || !/already in use/i.test(String(error))) throw error
      })
      if (child === undefined) continue
      return {
        url: `postgres://postgres@${HOST}:${port}/postgres`,
        async stop(): Promise<void> {
          if (child.kill('SIGQUIT')) await once(child, 'exit')
          await remove()
        },
      }
    }
  } catch (error) {
    await remove()
    throw error
  }
}
