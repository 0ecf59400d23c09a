// One application process. It reaches every server through a relay, and sends its history to the parent.
import { Socket } from 'node:net'
import { redisStore } from 'stalebound/redis'
import { connect } from '../test/support/clients.js'
import { HOST, until } from '../test/support/servers.js'
import type { Order, Report, WorkerSetup } from './application.js'
import { Dice } from './dice.js'
import { type HistoryEvent, historyClock } from './history.js'
import { runCrowd } from './workload/crowd.js'
import { checkHeap, floodHeap, floodTags } from './workload/flood.js'
import { blockEventLoop } from './workload/source.js'
import { Workload } from './workload/workload.js'

const SEND_EVERY_MS = 50
const CONNECT_LIMIT_MS = 120_000
const STORE_OPTIONS = { timeout: '250ms' } as const

const setup: WorkerSetup = JSON.parse(process.argv[2] as string)
const { by, hasNearCopies, release, target } = setup
const now = historyClock(setup.originSeconds)
let events: HistoryEvent[] = []
const record = (event: HistoryEvent) => void events.push(event)

function report(isDone = false): void {
  process.send?.({ events, until: now(), isDone } satisfies Report)
  events = []
}

/** Clusters and Sentinels tell clients their real addresses, so the detour has to be made below the client. */
function routeThroughRelays(): void {
  const direct = Socket.prototype.connect as (...args: unknown[]) => Socket
  Socket.prototype.connect = function (this: Socket, ...args: unknown[]) {
    // `net.connect` passes its arguments on as one array.
    const list = Array.isArray(args[0]) ? args[0] : args
    if (typeof list[0] === 'object')
      list[0] = { ...list[0], port: setup.relayPorts[list[0].port] ?? list[0].port }
    return direct.apply(this, args)
  }
}

const skew = { wallMs: 0, monotonicMs: 0 }
const [wallNow, monotonicNow] = [Date.now, performance.now.bind(performance)]
Date.now = () => wallNow() + skew.wallMs
performance.now = () => monotonicNow() + skew.monotonicMs

const crashed = (error: unknown) =>
  record({ kind: 'mishap', rule: 'crash', by, detail: String((error as Error)?.stack ?? error), end: now() })
process.on('unhandledRejection', crashed).on('uncaughtException', crashed)
// Evictions and full servers are injected on purpose.
process.removeAllListeners('warning').on('warning', (warning: Error & { code?: string }) => {
  if (warning.code !== 'EVICTION_POLICY' && warning.code !== 'STORE_FULL') console.warn(by, warning)
})
process.on('disconnect', () => process.exit(1))
// The parent may have gone while this file was loading.
if (!process.connected) process.exit(1)

routeThroughRelays()
// A process may start while a server is down.
const open = () => connect(target, setup.client, STORE_OPTIONS)
const { store, client, close } = await until('the client has connected', open, CONNECT_LIMIT_MS)
const stage = {
  by,
  store,
  hasNearCopies,
  release,
  dice: new Dice(setup.seed),
  now,
  record,
  firstKey: () => 0,
}
const { postgresUrl, readsPerSecond, pace } = setup
// Beside a database, nearly all calls are of the resources that follow it.
const following = postgresUrl
  ? (await import('./postgres/readers.js')).followDatabase(
      stage,
      postgresUrl,
      pace * Math.min(readsPerSecond, 2000),
      () => workload.source,
    )
  : undefined
const workload: Workload = new Workload(stage, readsPerSecond, following?.actions, following ? 0.01 : pace)
setInterval(report, SEND_EVERY_MS)

async function obey(order: Order): Promise<void> {
  switch (order.to) {
    case 'step-clock':
      skew.wallMs += order.ms
      workload.troubles.noteCutOff()
      // No clock could tell a step back from a suspend that followed it unseen, so let the library see it.
      await workload.cached.clear('brief').catch(() => {})
      break
    case 'block':
    case 'suspend':
      blockEventLoop(order.ms)
      if (order.to === 'suspend') skew.monotonicMs -= order.ms
      break
    case 'set-source':
      workload.source.health = order.health
      break
    case 'crowd':
      await runCrowd(
        stage,
        () => redisStore(client ?? `redis://${HOST}:${target.port}`, STORE_OPTIONS),
        order.ms,
      )
      break
    case 'flood':
      await floodHeap(stage)
      // More than a partition keeps marks for. A Cluster would mark each in 16.
      await floodTags(stage, target.kind === 'cluster' ? 2000 : 55_000)
      break
    case 'reach-redis':
      await workload.reachRedis()
      break
    case 'drain':
      await workload.drain()
      checkHeap(stage)
      break
    case 'close':
      await Promise.all([workload.close(), following?.close()])
      await close()
  }
}

process.on('message', (order: Order) => void obey(order).then(() => report(true)))
report(true)
