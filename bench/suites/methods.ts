// Every public method, on each store, with few, usual and ten times the usual number of keys.
import { startServer, type TestServer } from '../../test/support/servers.js'
import type { Job } from '../methods/worker.js'
import { inOwnProcess, perSecond, type Row } from '../suite.js'

type Rates = Record<string, number>

const USUAL = 20_000
const SIZES = [1000, USUAL, 10 * USUAL]

async function measure(contender: Job['contender'], size: number, server?: TestServer): Promise<Rates> {
  await server?.flush()
  const job: Job = { contender, size, url: server?.url, isCluster: server?.kind === 'cluster' }
  return inOwnProcess<Rates>(new URL('../methods/worker.ts', import.meta.url), job)
}

async function measureStore(where: string, server?: TestServer) {
  try {
    const bySize: Rates[] = []
    for (const size of SIZES) bySize.push(await measure('stalebound', size, server))
    return { where, bySize, plain: server ? await measure('node-redis', USUAL, server) : {} }
  } finally {
    await server?.stop()
  }
}

export default async function* (): AsyncIterable<Row> {
  const stores = [
    await measureStore('in process'),
    await measureStore('Redis', await startServer('single')),
    await measureStore('Cluster', await startServer('cluster')),
  ]
  for (const work of Object.keys(stores[0]?.bySize[0] ?? {})) {
    const rates = stores.map(({ where, bySize }) => {
      return `${where} ${bySize.map((ours) => perSecond(ours[work] ?? 0).replace('/s', '')).join(', ')}`
    })
    const ratios = stores.flatMap(({ where, bySize, plain }) => {
      const ours = bySize[SIZES.indexOf(USUAL)]?.[work] ?? 0
      return plain[work] ? [`${where} ${(ours / plain[work]).toFixed(2)}×`] : []
    })
    yield { work, measured: rates.join('; '), result: ratios.join(', '), target: '', met: undefined }
  }
}
