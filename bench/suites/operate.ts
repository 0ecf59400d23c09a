import { createCache } from '../../src/index.js'
import { redisStore } from '../../src/redis.js'
import { startCluster, startRedis } from '../../test/support/servers.js'
import { measureCommand } from '../audit/command.js'
import { asClientOf, median, ROUNDS, type Row, race, repeated, type Suite, shared } from '../suite.js'

const SIZES = [1000, 100_000, 1_000_000]
const KEYS_PER_FILL = 1000
const TARGET_MS = 300
const START = { single: startRedis, cluster: startCluster }

/** In this order, so that the entry is there to be inspected. */
const COMMANDS = {
  'inspect of a key': ['inspect', 'product', '42'],
  'inspect of a namespace': ['inspect'],
  top: ['top'],
  bypass: ['bypass', 'product', '--for', '1s'],
  'purge of a key': ['purge', 'product', '42'],
  'purge of a tag': ['purge', '--tag', 'products'],
  'purge of a resource': ['purge', 'product', '--all'],
}

async function fill(url: string, entries: number): Promise<void> {
  const store = redisStore(url, { timeout: '20s' })
  const products = createCache({ store, namespace: 'bench', near: false }).resource('product', {
    maxStaleness: '1h',
    tags: () => ['products'],
    load: (id: number) => ({ id }),
  })
  for (let first = 0; first < entries; first += KEYS_PER_FILL)
    await products.getMany(Array.from({ length: KEYS_PER_FILL }, (_, i) => first + i))
  await store.close()
}

async function* commandRows(kind: keyof typeof START, entries: number): AsyncIterable<Row> {
  const server = await START[kind]()
  try {
    const filled = shared(() => fill(server.url, entries))
    for (const [work, [name = '', ...args]] of Object.entries(COMMANDS)) {
      yield {
        work: `${work}, ${entries.toLocaleString('en-US')} entries, ${kind}`,
        unit: 'milliseconds',
        target: TARGET_MS,
        async measure() {
          await filled()
          const runs = await repeated(3 * ROUNDS, () => measureCommand([name, server.url, 'bench', ...args]))
          if (runs.some(({ output }) => output.state === 'missing'))
            throw new Error('The entry was not stored.')
          return { result: median(runs.map((run) => run.ms)), measured: 'from start to exit' }
        },
      }
    }
  } finally {
    await server.stop()
  }
}

async function* reportingRows(): AsyncIterable<Row> {
  const server = await startRedis()
  try {
    for (const near of [true, false]) {
      yield race({
        work: `${near ? 'near' : 'Redis'} hits, with and without reports`,
        contenders: ['with', 'without'],
        // The cost is meant to be none, and this allows for noise.
        target: 0.97,
        measure: (contender) =>
          asClientOf(server, new URL('../operate/hits.ts', import.meta.url), {
            url: server.url,
            near,
            reports: contender === 'with',
          }),
      })
    }
  } finally {
    await server.stop()
  }
}

const suite: Suite = async function* () {
  yield* reportingRows()
  for (const kind of ['single', 'cluster'] as const)
    for (const entries of SIZES) yield* commandRows(kind, entries)
}

export default suite
