// A real PostgreSQL server on loopback, for tests and benchmarks.
import { type ChildProcess, execFile, type SpawnOptions, spawn } from 'node:child_process'
import { once } from 'node:events'
import { appendFile, chown, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { findPgBouncer, findPostgres } from '../../scripts/install-postgres.js'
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

type Options = SpawnOptions & { cwd: string }

/** Resolves once the program has logged `ready`. If this process dies, the program and its folder go too. */
async function launch(program: string, args: string[], options: Options, ready: RegExp) {
  const child = spawn(program, args, { ...options, stdio: ['ignore', 'ignore', 'pipe'] })
  await once(child, 'spawn')
  const watchdog = startWatchdog(child.pid!, options.cwd)
  child.once('exit', () => watchdog.kill('SIGKILL'))
  await new Promise<void>((resolve, reject) => {
    let log = ''
    child.stderr.on('data', (chunk) => {
      log = log.slice(-4000) + chunk
      if (ready.test(log)) resolve()
    })
    child.once('close', () => reject(new Error(`${program} did not start:\n${log}`)))
  })
  return child
}

async function onFreePort(start: (port: number) => Promise<ChildProcess>) {
  for (let attempt = 1; ; attempt++) {
    const port = nextPort()
    try {
      return { port, child: await start(port) }
    } catch (error) {
      if (attempt === 10 || !/already in use/i.test(String(error))) throw error
    }
  }
}

async function end(child: ChildProcess, signal: NodeJS.Signals): Promise<void> {
  if (child.kill(signal)) await once(child, 'exit')
}

const urlOf = (port: number) => `postgres://postgres@${HOST}:${port}/postgres`
const remove = (folder: string) => rm(folder, { recursive: true, force: true, maxRetries: 3 })

export type PostgresServer = Awaited<ReturnType<typeof startPostgres>>

/** An empty server. `settings` are more of its settings, such as `max_connections=200`. */
export async function startPostgres({ settings = [] }: { settings?: string[] } = {}) {
  const folder = await mkdtemp(join(tmpdir(), 'stalebound-postgres-'))
  try {
    const { bin, options } = await prepare(folder)
    const run = (program: string, ...args: string[]) => promisify(execFile)(program, args, options)
    const serve = (data: string, port: number) => {
      const args = [...SETTINGS, `port=${port}`, ...settings].flatMap((setting) => ['-c', setting])
      return launch(join(bin, 'postgres'), ['-D', data, ...args], options, /ready to accept .*connections/)
    }
    await run(join(bin, 'initdb'), ...INIT, 'data')
    let { port, child } = await onFreePort((port) => serve('data', port))

    /** Ends the server, cleanly or as in a crash, and starts it again on the same port. */
    async function restart({ crash = false, whileDown = async (): Promise<unknown> => undefined } = {}) {
      await end(child, crash ? 'SIGQUIT' : 'SIGINT')
      await whileDown()
      child = await serve('data', port)
    }
    const copyTo = (name: string) =>
      restart({ whileDown: () => run('sh', '-c', `rm -rf ${name} && cp -Rp data ${name}`) })

    return {
      port,
      url: urlOf(port),
      restart,
      /** Restarts the server, and keeps a copy of its data. */
      backUp: () => copyTo('backup'),
      /** Puts the copy in the server's place, as a failover that loses commits does. */
      restore: () =>
        restart({ crash: true, whileDown: () => run('sh', '-c', 'rm -rf data && cp -Rp backup data') }),
      /** Restarts the server, and starts another that streams from it. Stop that one first. */
      async startStandby() {
        await copyTo('standby')
        await run('touch', 'standby/standby.signal')
        const source = `primary_conninfo = 'host=${HOST} port=${port} user=postgres'\n`
        await appendFile(join(folder, 'standby/postgresql.conf'), source)
        const standby = await onFreePort((port) => serve('standby', port))
        return { url: urlOf(standby.port), stop: () => end(standby.child, 'SIGQUIT') }
      },
      async stop(): Promise<void> {
        await end(child, 'SIGQUIT')
        await remove(folder)
      },
    }
  } catch (error) {
    await remove(folder)
    throw error
  }
}

/** Whether this system can run PgBouncer. If not, it says that `tests` are left out, and why. */
export function hasPgBouncer(tests: string): Promise<boolean> {
  return findPgBouncer().then(
    () => true,
    (error: Error) => leaveOut(tests, error.message) ?? false,
  )
}

/** PgBouncer in transaction mode. It hands out its connections in turn, so no session state lasts. */
export async function startPgBouncer(serverPort: number) {
  const { program, libraries } = await findPgBouncer()
  const cwd = await mkdtemp(join(tmpdir(), 'stalebound-pgbouncer-'))
  const { port, child } = await onFreePort(async (port) => {
    const config = `[databases]
* = host=${HOST} port=${serverPort} user=postgres
[pgbouncer]
listen_addr = ${HOST}
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
${process.getuid?.() === 0 ? 'user = nobody' : ''}`
    await writeFile(join(cwd, 'pgbouncer.ini'), config)
    return launch(
      program,
      ['pgbouncer.ini'],
      { cwd, env: { LD_LIBRARY_PATH: libraries.join(':') } },
      /process up/,
    )
  })
  return { port, stop: () => end(child, 'SIGKILL').then(() => remove(cwd)) }
}
