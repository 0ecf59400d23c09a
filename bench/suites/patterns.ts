import { startRedis } from '../../test/support/servers.js'
import type { Job } from '../patterns/contender.js'
import { inOwnProcess, type Row, race } from '../suite.js'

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

const run = (job: Job) => inOwnProcess<number>(CONTENDER, job)

export default async function* patterns(): AsyncIterable<Row> {
  yield await race({
    work: '`fixed` limiter in process, 100,000 keys',
    contenders: ['stalebound', 'rate-limiter-flexible'],
    target: 2,
    measure: (contender) => run({ work: 'fixed', contender, callers: 1, url: undefined }),
  })

  const server = await startRedis()
  try {
    for (const { title, work, peers, targets } of ON_REDIS) {
      for (const [callers, target] of Object.entries(targets)) {
        yield await race({
          work: `${title} on Redis, ${callers === '1' ? 'one caller' : `${callers} callers`}`,
          contenders: ['stalebound', ...peers],
          target,
          async measure(contender) {
            await server.flush()
            return run({ work, contender, callers: Number(callers), url: server.url })
          },
        })
      }
    }
    for (const client of ['node-redis', 'ioredis']) {
      yield await race({
        work: `\`fixed\` limiter on Redis, 96 callers, from your own ${client} client`,
        contenders: ['stalebound', ...LIMITERS],
        target: 2,
        async measure(contender) {
          await server.flush()
          return run({ work: 'fixed', contender, callers: 96, url: server.url, client })
        },
      })
    }
  } finally {
    await server.stop()
  }
}
