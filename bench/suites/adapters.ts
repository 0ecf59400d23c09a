import { rm } from 'node:fs/promises'
import { join } from 'node:path'
import {
  createProject,
  installedBytes,
  MAX_INSTALLED_BYTES,
  packBuilt,
  run,
  scratchFolder,
} from '../../test/package/consumer.js'
import { startRedis } from '../../test/support/servers.js'
import type { Observer } from '../adapters/observed.js'
import type { Job } from '../adapters/server.js'
import { inOwnProcess, median, ROUNDS, type Row, race, repeated, shared } from '../suite.js'

const SERVER = new URL('../adapters/server.ts', import.meta.url)
const OBSERVED = new URL('../adapters/observed.ts', import.meta.url)
const CONNECTIONS = 64
const SECONDS = 4
const MAX_IMPORT_MS = 30

const OVER_HTTP: [title: string, work: Job['work'], ours: string, peer: string][] = [
  ['Session read', 'session read', 'stalebound', 'connect-redis'],
  ['Session change', 'session change', 'stalebound', 'connect-redis'],
  ['Rate-limit middleware', 'limiter', 'stalebound', 'rate-limit-redis'],
  ['Store for express-rate-limit', 'limiter', 'stalebound store', 'rate-limit-redis'],
  ['Keyv read', 'keyv', 'stalebound', '@keyv/redis'],
]

/** The least share of the plain rate. Stopped, the rest is noise. */
const OBSERVERS: [Observer, number][] = [
  ['OpenTelemetry', 0.5],
  ['diagnostics_channel', 0.5],
  ['both, stopped', 0.9],
]

async function* overHttp(): AsyncIterable<Row> {
  const server = await startRedis()
  try {
    for (const [title, work, ...contenders] of OVER_HTTP) {
      yield race({
        work: `${title} in Express on Redis, ${CONNECTIONS} connections`,
        contenders,
        target: 1,
        async measure(contender) {
          await server.flush()
          const job: Job = {
            work,
            contender,
            redisUrl: server.url,
            connections: CONNECTIONS,
            seconds: SECONDS,
          }
          return inOwnProcess<number>(SERVER, job)
        },
      })
    }
  } finally {
    await server.stop()
  }
}

async function* asInstalled(): AsyncIterable<Row> {
  const scratch = await scratchFolder()
  try {
    const project = shared(async () => createProject(join(scratch, 'project'), [await packBuilt(scratch)]))
    yield {
      work: 'Installed size',
      unit: 'megabytes',
      target: MAX_INSTALLED_BYTES / 1e6,
      measure: async () => ({
        result: (await installedBytes(await project())) / 1e6,
        measured: 'with dependencies',
      }),
    }
    yield {
      work: "`import 'stalebound'` in a new process",
      unit: 'milliseconds',
      target: MAX_IMPORT_MS,
      async measure() {
        const script =
          "const at = performance.now(); await import('stalebound'); console.log(performance.now() - at)"
        const times = await repeated(5 * ROUNDS, async () =>
          Number(await run(await project(), process.execPath, ['--input-type=module', '-e', script])),
        )
        const measured = `${Math.min(...times).toFixed(1)} to ${Math.max(...times).toFixed(1)} ms`
        return { result: median(times), measured }
      },
    }
  } finally {
    await rm(scratch, { recursive: true, force: true })
  }
}

export default async function* adapters(): AsyncIterable<Row> {
  yield* overHttp()
  for (const [observer, target] of OBSERVERS) {
    yield race({
      work: `In-process hits with ${observer}`,
      contenders: [observer, 'plain'],
      target,
      measure: (contender) => inOwnProcess<number>(OBSERVED, contender),
    })
  }
  yield* asInstalled()
}
