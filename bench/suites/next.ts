import { fileURLToPath } from 'node:url'
import { copyApp } from '../../test/next/app.js'
import { startRedis, until } from '../../test/support/servers.js'
import type { Traffic } from '../adapters/visitors.js'
import type { Job } from '../next/worker.js'
import { asClientOf, inOwnProcess, type Row, race, shared } from '../suite.js'

const HOME = fileURLToPath(new URL('../next', import.meta.url))
const WORKER = new URL('../next/worker.ts', import.meta.url)
const VISITORS = new URL('../adapters/visitors.ts', import.meta.url)
const CONTENDERS = [
  'stalebound',
  '@trieb.work/nextjs-turbo-redis-cache',
  '@fortedigital/nextjs-cache-handler',
]
const LOCAL_TIER = '@fortedigital with local-lru'
const CONNECTIONS = 32
const MANY = 100_000

export default async function* next(): AsyncIterable<Row> {
  // The first peer needs keyspace notifications.
  const redis = await startRedis({ args: ['--notify-keyspace-events', 'Exe'] })
  const app = await copyApp(HOME)
  const redisUrl = redis.url
  const built = shared(() => app.build({ REDIS_URL: redisUrl }))

  const inHandler = (job: Job) => asClientOf<number>(redis, WORKER, job)
  const get = (contender: string) => inHandler({ work: 'get', contender, redisUrl })

  async function overHttp(contender: string): Promise<number> {
    await built()
    await redis.flush()
    const { url, stop } = await app.serve('start', { HANDLER: contender, REDIS_URL: redisUrl })
    try {
      await until(
        'the page is cached',
        async () => (await fetch(url)).headers.get('x-nextjs-cache') === 'HIT',
      )
      const traffic: Traffic = {
        url,
        connections: CONNECTIONS,
        seconds: 4,
        requests: [{ path: '/', headers: {} }],
      }
      return await inOwnProcess(VISITORS, traffic)
    } finally {
      await stop()
    }
  }

  try {
    yield race({
      work: "A cached page's `get` in the Next.js handler",
      contenders: CONTENDERS,
      target: 2,
      measure: get,
    })
    yield race({
      work: "That `get`, against copies that miss other processes' revalidations",
      contenders: ['stalebound', LOCAL_TIER],
      measure: get,
    })
    yield race({
      work: `A cached page from \`next start\`, ${CONNECTIONS} connections`,
      contenders: [...CONTENDERS, LOCAL_TIER],
      target: 1,
      measure: overHttp,
    })
    yield race({
      work: '`revalidateTag` over 100,000 pages',
      contenders: CONTENDERS,
      target: 10,
      measure: (contender) =>
        inHandler({ work: 'revalidateTag', contender, redisUrl, entries: MANY, tags: 1 }),
    })
    yield race({
      work: 'Our `revalidateTag` over 100,000 pages and over ten',
      contenders: ['100,000', 'ten'],
      // The rest is noise.
      target: 0.9,
      measure: (size) =>
        inHandler({
          work: 'revalidateTag',
          contender: 'stalebound',
          redisUrl,
          entries: size === 'ten' ? 10 : MANY,
          tags: 25,
        }),
    })
  } finally {
    await app.remove()
    await redis.stop()
  }
}
