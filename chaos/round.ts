import { setTimeout as sleep } from 'node:timers/promises'
import { type ClientName, combinations } from '../test/support/clients.js'
import { type ServerKind, startCluster, startServer, type TestServer } from '../test/support/servers.js'
import { Application } from './application.js'
import type { Checker } from './checker/checker.js'
import type { Dice } from './dice.js'
import { applicationFaults, databaseLinkFaults, heavyFaults } from './faults/application.js'
import { serverFaults } from './faults/server.js'
import { ServerClock } from './faults/server-clock.js'
import { type HistoryEvent, historyClock, type Mishap, type Upheaval } from './history.js'
import { describeImmortalKeys, describeOvergrowth } from './inspect.js'
import { Merge } from './merge.js'
import { Database } from './postgres/database.js'

const CHECK_EVERY_MS = 200
const ROLES = [
  { hasNearCopies: true, readsPerSecond: 12_000 },
  { hasNearCopies: true, readsPerSecond: 12_000 },
  { hasNearCopies: false, readsPerSecond: 1000 },
]

/** Over all rounds, since the checker knows a call by its process's name. */
let processCount = 0

/** The kind of server under each, which is Redis unless the name says Valkey. Those named for PostgreSQL add a database, and resources that follow it. */
export const TOPOLOGIES = {
  single: 'single',
  cluster: 'cluster',
  sentinel: 'sentinel',
  valkey: 'single',
  'valkey-cluster': 'cluster',
  postgres: 'single',
  'postgres-cluster': 'cluster',
} satisfies Record<string, ServerKind>

export type Topology = keyof typeof TOPOLOGIES

export interface Run {
  readonly dice: Dice
  readonly checker: Checker
  readonly originSeconds: number
  readonly pace: number
  /** Ends the faults early. */
  readonly signal: AbortSignal
  isWanted(fault: string): boolean
  onFault(name: string, victim: string): void
  onProcess(client: ClientName): void
}

/** The servers never fail over by themselves, so that the history knows of every failover. */
async function startServers(topology: Topology, clock: ServerClock | undefined): Promise<TestServer> {
  const kind = TOPOLOGIES[topology]
  const options = { flavor: topology.startsWith('valkey') ? 'valkey8' : 'redis8', env: clock?.env } as const
  if (kind !== 'cluster') return startServer(kind, options)
  return startCluster({ ...options, replicas: 1, args: ['--cluster-node-timeout', '120000'] })
}

/** The workload and the faults, on one topology. */
export class Round {
  readonly merge: Merge
  readonly now: () => number
  database: Database | undefined
  private readonly applications: Application[] = []
  private readonly processDice: Dice
  private readonly nextClient: () => ClientName

  private constructor(
    private readonly run: Run,
    readonly server: TestServer,
    readonly serverClock: ServerClock | undefined,
  ) {
    this.merge = new Merge((event) => run.checker.observe(event))
    this.now = historyClock(run.originSeconds)
    this.processDice = run.dice.fork()
    const clients = combinations.filter(({ kind }) => kind === server.kind).map(({ client }) => client)
    this.nextClient = this.processDice.deck(clients)
  }

  static async play(run: Run, topology: Topology, seconds: number): Promise<void> {
    run.checker.beginRound()
    const clock = await ServerClock.create()
    const round = new Round(run, await startServers(topology, clock), clock)
    const checking = setInterval(() => round.merge.drain(round.now()), CHECK_EVERY_MS)
    try {
      if (topology.startsWith('postgres'))
        round.database = await Database.start(run.dice.fork(), round.now, (truth) => round.record(truth))
      for (const role of ROLES) round.applications.push(await Application.create(round, role))
      await round.everywhere((application) => application.start())
      await round.injectFaults(seconds)
      await round.finish()
    } finally {
      clearInterval(checking)
      await round.everywhere((application) => application.stop())
      await Promise.all([round.server.stop(), round.database?.stop(), clock?.remove()])
      round.merge.drain(Infinity)
    }
  }

  nextProcess() {
    const client = this.nextClient()
    this.run.onProcess(client)
    const by = `${this.server.kind}-${++processCount}-${client}`
    const seed = this.processDice.between(0, 2 ** 31)
    const { originSeconds, pace } = this.run
    return { by, client, seed, release: processCount, originSeconds, pace }
  }

  mishap(rule: Mishap['rule'], by: string, detail: string): void {
    this.record({ kind: 'mishap', rule, by, detail, end: this.now() })
  }

  /** Records when `fault` begins and ends. */
  async upheaval(cause: Upheaval, fault: () => Promise<unknown>): Promise<void> {
    this.record({ kind: 'upheaval', cause, isOver: false, end: this.now() })
    await fault()
    this.record({ kind: 'upheaval', cause, isOver: true, end: this.now() })
  }

  private record(event: HistoryEvent): void {
    this.merge.add('servers', [event], Infinity)
  }

  private everywhere(act: (application: Application) => Promise<unknown>): Promise<unknown> {
    return Promise.all(this.applications.map(act))
  }

  /** The servers and each application suffer their own series of faults, so that faults overlap. */
  private async injectFaults(seconds: number): Promise<void> {
    const deadline = performance.now() + seconds * 1000
    // A proof shows only in a value that outlives its bound, which takes some time without a fault.
    const calm = this.database ? 3 : 1
    const series = async <Fault>(
      victim: string,
      faults: Record<string, Fault>,
      inject: (fault: Fault, dice: Dice) => Promise<unknown>,
    ) => {
      const dice = this.run.dice.fork()
      const wanted = Object.entries(faults).filter(([name]) => this.run.isWanted(name))
      const draw = dice.deck(wanted)
      for (;;) {
        await sleep(Math.min(dice.between(300, 1800) * calm, Math.max(0, deadline - performance.now()) + 5))
        if (performance.now() > deadline || this.run.signal.aborted) return
        if (wanted.length === 0) continue
        const [name, fault] = draw()
        this.run.onFault(name, victim)
        await inject(fault, dice.fork())
      }
    }
    const { database } = this
    const ofApplications = { ...applicationFaults, ...(database && databaseLinkFaults) }
    await Promise.all([
      database && series('database', database.faults(), (fault, dice) => fault(dice)),
      series('servers', serverFaults(this), (fault, dice) => fault(dice).then(() => this.inspectServers())),
      ...this.applications.map((application, i) =>
        series(
          `application ${i + 1}`,
          { ...ofApplications, ...(i === ROLES.length - 1 && heavyFaults) },
          (fault, dice) => fault(application, dice),
        ),
      ),
    ])
  }

  /** Each process must find its way back to Redis. Then Redis goes silent, and every call must still end. */
  private async finish(): Promise<void> {
    const relays = this.applications.flatMap((application) => application.relays)
    await this.everywhere((application) => application.order({ to: 'reach-redis' }))
    await this.inspectServers()
    for (const relay of relays) relay.silence()
    await sleep(200)
    await this.everywhere((application) => application.order({ to: 'drain' }))
    for (const relay of relays) relay.resume()
    await this.everywhere((application) => application.order({ to: 'close' }))
    await this.inspectServers()
  }

  private async inspectServers(): Promise<void> {
    for (const node of this.server.nodes) {
      this.run.checker.verdicts.applied('immortal-key')
      const detail = await describeImmortalKeys(node)
      if (detail) this.mishap('immortal-key', 'servers', detail)
      const problem = await describeOvergrowth(node)
      this.record({ kind: 'attestation', rule: 'memory', by: 'servers', problem, end: this.now() })
    }
  }
}
