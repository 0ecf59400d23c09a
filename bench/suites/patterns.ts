import { type SingleServer, startRedis } from '../../test/support/servers.js'
import type { Job } from '../patterns/contender.js'
import { asClientOf, type Row, race } from '../suite.js'

const CONTENDER = new URL('../patterns/contender.ts', import.meta.url)
const LIMITERS = ['rate-limiter-flexible on node-redis', 'rate-limiter-flexible on ioredis']

/** `targets` gives the least ratio for each number of callers. */
const ON_REDIS: { title: string; work: Job['work']; peers: string[]; targets: Record<number, number> }[] = [
  { title: '`fixed` limiter', work: 'fixed', peers: LIMITERS, targets: { 1: 0.9, 64: 2, 96: 2, 512: 2 } },
  { title: '`sliding` limiter', work: 'sliding', peers: LIMITERS, targets: { 1: 0.9, 64: 1, 512: 1 } },
  { title: '`bucket` limiter', work: 'bucket', peers: LIMITERS, targets: { 1: 0.9, 64: 1, 512: 1 } },
  { title: 'Lock and release', work: 'lock', peers: ['redis-semaphore'], targets: { 1: 0.9, 64: 4 } },
  { title: 'Session read with slide', work: 'session', peers: ['connect-redis'], targets: { 1: 0.9, 64: 2 } },
]

const run = (job: Omit<Job, 'url'>, server?: SingleServer) =>
  asClientOf<number>(server, CONTENDER, { ...job, url: server?.url })

export default async function* patterns(): AsyncIterable<Row> {
  yield race({
    work: '`fixed` limiter in process, 100,000 keys',
    contenders: ['stalebound', 'rate-limiter-flexible'],
    target: 2,
    measure: (contender) => run({ work: 'fixed', contender, callers: 1 }),
  })

  const server = await startRedis()
  try {
    for (const { title, work, peers, targets } of ON_REDIS) {
      for (const [callers, target] of Object.entries(targets)) {
        yield race({
          work: `${title} on Redis, ${callers === '1' ? 'one caller' : `${callers} callers`}`,
          contenders: ['stalebound', ...peers],
          target,
          measure: (contender) => run({ work, contender, callers: Number(callers) }, server),
        })
      }
    }
    for (const client of ['node-redis', 'ioredis']) {
      yield race({
        work: `\`fixed\` limiter on Redis, 96 callers, from your own ${client} client`,
        contenders: ['stalebound', ...LIMITERS],
        target: 2,
        measure: (contender) => run({ work: 'fixed', contender, callers: 96, client }, server),
      })
    }
  } finally {
    await server.stop()
  }
}
