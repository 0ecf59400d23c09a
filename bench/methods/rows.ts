// A row for each call on each store. It shows the rate at three sizes, and holds the slowest against a baseline.
import { startServer, type TestServer } from '../../test/support/servers.js'
import { asClientOf, type Row, shared } from '../suite.js'
import { perSecond } from '../units.js'
import type { Job, Listing, Rates, Table, Task } from './worker.js'

function run<Result>(task: Task, server?: TestServer): Promise<Result> {
  const job: Job = { ...task, url: server?.url, isCluster: server?.kind === 'cluster' }
  return asClientOf(server, new URL('worker.ts', import.meta.url), job)
}

function* rowsOn(where: string, table: Table, listing: Listing, server?: TestServer): Iterable<Row> {
  const peerHit = shared(() => run<Rates>({ task: 'peer hit' }, server))
  const plain = shared<Rates>(async () =>
    server && table === 'methods' ? run<Rates>({ task: 'plain commands' }, server) : {},
  )
  async function baselineOf(work: string): Promise<[name: string, rate: number]> {
    const command = (await plain())[work]
    return command ? ['the bare command', command] : (Object.entries(await peerHit())[0] as [string, number])
  }

  for (const [family, { sizes, sizeIn, works }] of listing.entries()) {
    const bySize = shared(async () => {
      const all: Rates[] = []
      for (const size of sizes) all.push(await run({ task: 'measure', table, family, size }, server))
      return all
    })
    for (const work of works) {
      yield {
        work: `${work}, ${where}`,
        unit: 'rough ratio',
        async measure() {
          const rates = (await bySize()).map((each) => each[work] as number)
          const [baseline, baseRate] = await baselineOf(work)
          const ours = `${rates.map(perSecond).join(', ')} at ${sizes.join(', ')} ${sizeIn}`
          return {
            result: Math.min(...rates) / baseRate,
            measured: `${ours}; ${baseline} ${perSecond(baseRate)}`,
          }
        },
      }
    }
  }
}

export async function* rowsOf(table: Table): AsyncIterable<Row> {
  const listing = await run<Listing>({ task: 'list', table })
  yield* rowsOn('in process', table, listing)
  for (const [kind, where] of [
    ['single', 'on Redis'],
    ['cluster', 'on a Cluster'],
  ] as const) {
    const server = await startServer(kind)
    try {
      yield* rowsOn(where, table, listing, server)
    } finally {
      await server.stop()
    }
  }
}
