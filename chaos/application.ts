import { type ChildProcess, fork } from 'node:child_process'
import { once } from 'node:events'
import type { ClientName } from '../test/support/clients.js'
import { type Relay, startRelay } from '../test/support/relay.js'
import { HOST } from '../test/support/server-node.js'
import type { ServerKind, TestServer } from '../test/support/servers.js'
import type { HistoryEvent } from './history.js'
import type { Round } from './round.js'
import type { SourceHealth } from './workload/source.js'

export interface WorkerSetup {
  readonly by: string
  readonly seed: number
  readonly release: number
  readonly originSeconds: number
  readonly target: { kind: ServerKind; port: number; name?: string | undefined }
  readonly client: ClientName
  readonly hasNearCopies: boolean
  readonly readsPerSecond: number
  /** Scales the rate of its calls. */
  readonly pace: number
  /** The relay's port for each server's. */
  readonly relayPorts: Record<number, number>
  /** Through a relay too. */
  readonly postgresUrl: string | undefined
}

export type Order =
  | { readonly to: 'step-clock' | 'block' | 'suspend' | 'crowd'; readonly ms: number }
  | { readonly to: 'set-source'; readonly health: SourceHealth }
  | { readonly to: 'flood' | 'reach-redis' | 'drain' | 'close' }

export interface Report {
  readonly events: HistoryEvent[]
  readonly until: number
  /** Whether the process has started, or carried out its order. */
  readonly isDone: boolean
}

type Role = Pick<WorkerSetup, 'hasNearCopies' | 'readsPerSecond'>

/** For a process too stuck to report its own hang. */
const ORDER_LIMIT_MS = 180_000

/** One instance of the application: a process, replaced when it is killed, and its links to the servers. */
export class Application {
  client: ClientName = 'url'
  private child: ChildProcess | undefined
  private by = ''
  private onDone = () => {}

  private constructor(
    private readonly round: Round,
    private readonly role: Role,
    /** In the order of the server's `nodes`. */
    readonly relays: Relay[],
    readonly databaseRelay: Relay | undefined,
  ) {}

  static async create(round: Round, role: Role): Promise<Application> {
    return new Application(
      round,
      role,
      await Promise.all(round.server.nodes.map(({ port }) => startRelay(port))),
      round.database && (await startRelay(round.database.server.port)),
    )
  }

  async start(): Promise<void> {
    const { round } = this
    const { merge, now, server } = round
    const identity = round.nextProcess()
    const { by } = identity
    this.by = by
    this.client = identity.client
    const setup: WorkerSetup = {
      ...identity,
      ...this.role,
      target: targetOf(server),
      relayPorts: Object.fromEntries(this.relays.map(({ port }, i) => [server.nodes[i]?.port, port])),
      postgresUrl: this.databaseRelay && `postgres://postgres@${HOST}:${this.databaseRelay.port}/postgres`,
    }
    merge.add(by, [], now())
    const child = fork(new URL('./worker.ts', import.meta.url), [JSON.stringify(setup)], {
      // A small heap, so that a flood soon passes the cache's share of it.
      execArgv: ['--import', 'tsx', '--expose-gc', '--max-old-space-size=384'],
    })
    this.child = child
    child.on('message', ({ events, until, isDone }: Report) => {
      merge.add(by, events, until)
      if (isDone) this.onDone()
    })
    child.on('close', (status, signal) => {
      if (this.child === child) round.mishap('crash', by, `The process ended with ${signal ?? status}.`)
      this.child = undefined
      merge.close(by)
      this.onDone()
    })
    await this.done('start')
  }

  async order(order: Order): Promise<void> {
    if (this.child === undefined) return
    this.child.send(order, () => {})
    await this.done(order.to)
  }

  signal(signal: 'SIGSTOP' | 'SIGCONT'): void {
    this.child?.kill(signal)
  }

  async kill(): Promise<void> {
    const { child } = this
    this.child = undefined
    if (child?.kill('SIGKILL')) await once(child, 'close')
  }

  async stop(): Promise<void> {
    await this.kill()
    await Promise.all([...this.relays, this.databaseRelay].map((relay) => relay?.stop()))
  }

  private done(what: string): Promise<void> {
    return new Promise((resolve) => {
      const limit = setTimeout(() => {
        this.round.mishap('hang', this.by, `The process did not ${what}.`)
        void this.kill()
      }, ORDER_LIMIT_MS)
      this.onDone = () => {
        clearTimeout(limit)
        resolve()
      }
    })
  }
}

function targetOf(server: TestServer): WorkerSetup['target'] {
  return { kind: server.kind, port: server.port, name: server.kind === 'sentinel' ? server.name : undefined }
}
