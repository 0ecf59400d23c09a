import { type ChildProcess, spawn } from 'node:child_process'
import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis, type RedisOptions } from 'ioredis'
import { type Flavor, serverCommand } from '../../scripts/install-servers.js'

export const HOST = '127.0.0.1'

// A killed server's port must still be free at its restart. So ports lie below the range that outgoing
// connections draw from, each test worker has a block of its own, and it goes through that in turn.
const PORTS_PER_WORKER = 2750
const firstPort = 10_000 + (Number(process.env.VITEST_POOL_ID ?? 0) % 8) * PORTS_PER_WORKER
let portsDrawn = randomInt(PORTS_PER_WORKER)

export const nextPort = () => firstPort + (portsDrawn++ % PORTS_PER_WORKER)

/** Polls until `check` gives something truthy. A rejection counts as "not yet". */
export async function until<T>(what: string, check: () => T | Promise<T>, limitMs = 25_000) {
  const deadline = performance.now() + limitMs
  let cause: unknown
  do {
    try {
      const result = await check()
      if (result) return result
    } catch (error) {
      cause = error
    }
    await sleep(10)
  } while (performance.now() < deadline)
  throw new Error(`Gave up waiting until ${what}.`, { cause })
}

interface NodeOptions {
  flavor: Flavor
  /** Called again, with another port, after a clash. */
  args(port: number): string[]
  config?: string
  env?: Record<string, string> | undefined
  admin?: RedisOptions
}

/** Kills the server once our end of the pipe closes, which happens however this process ends. */
export function startWatchdog(pid: number, folder: string): ChildProcess {
  const script = 'read line; kill -9 "$0"; rm -rf "$1"'
  return spawn('sh', ['-c', script, String(pid), folder], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  })
}

/** One server process. */
export class ServerNode {
  port = 0
  pid = 0
  /** A direct connection. It reconnects after a restart. */
  admin!: Redis
  state: 'running' | 'paused' | 'dead' = 'dead'
  private args: string[] = []
  private child: ChildProcess | undefined
  private readonly folder = mkdtempSync(join(tmpdir(), 'stalebound-server-'))

  private constructor(private readonly options: NodeOptions) {}

  static async start(options: NodeOptions): Promise<ServerNode> {
    await serverCommand(options.flavor)
    const node = new ServerNode(options)
    try {
      await node.launchOnFreePort()
      node.admin = new Redis(node.port, HOST, {
        protocol: 2,
        retryStrategy: () => 20,
        maxRetriesPerRequest: null,
        disconnectTimeout: 0,
        ...options.admin,
      }).on('error', () => {})
      await node.admin.ping()
      return node
    } catch (error) {
      await node.stop()
      throw error
    }
  }

  /** Freezes the process: connections are still accepted, and nothing is answered. */
  pause(): void {
    if (this.child?.kill('SIGSTOP')) this.state = 'paused'
  }

  resume(): void {
    if (this.child?.kill('SIGCONT')) this.state = 'running'
  }

  async kill(): Promise<void> {
    const { child } = this
    this.child = undefined
    this.state = 'dead'
    if (child?.kill('SIGKILL')) await once(child, 'exit')
  }

  /** Kills the process if it runs, and starts it again on the same port: empty, or from its last snapshot. */
  async restart({ fromSnapshot = false } = {}): Promise<void> {
    await this.kill()
    if (!fromSnapshot) rmSync(join(this.folder, 'dump.rdb'), { force: true })
    await this.launch()
    await until('the restarted server answers', () => this.admin.ping())
  }

  async stop(): Promise<void> {
    this.admin?.disconnect()
    await this.kill()
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 3 })
  }

  async isPrimary(): Promise<boolean> {
    return this.state === 'running' && (await this.admin.info('replication')).includes('role:master')
  }

  private async launchOnFreePort(): Promise<void> {
    const configFile = join(this.folder, 'server.conf')
    for (let attempt = 1; ; attempt++) {
      writeFileSync(configFile, this.options.config ?? '')
      this.port = nextPort()
      this.args = [configFile, '--bind', HOST, '--port', String(this.port), ...this.options.args(this.port)]
      try {
        return await this.launch()
      } catch (error) {
        if (attempt === 10 || !/already in use/i.test(String(error))) throw error
      }
    }
  }

  private async launch(): Promise<void> {
    const [program, ...leading] = await serverCommand(this.options.flavor)
    const env = { ...process.env, LC_ALL: 'C', ...this.options.env }
    const child = spawn(program!, [...leading, ...this.args], { cwd: this.folder, env })
    await once(child, 'spawn')
    const watchdog = startWatchdog(child.pid!, this.folder)
    child.once('exit', () => watchdog.kill('SIGKILL'))
    this.child = child
    this.pid = child.pid!
    await new Promise<void>((resolve, reject) => {
      let log = ''
      const read = (chunk: Buffer) => {
        log = log.slice(-4000) + chunk
        if (/Ready to accept connections|\+monitor master/.test(log)) resolve()
      }
      child.stdout.on('data', read)
      child.stderr.on('data', read)
      child.once('close', () => reject(new Error(`The server did not start:\n${log}`)))
    })
    this.state = 'running'
  }
}
