// Starts the API in api.ts, sends it shoppers and price changes, and reports what they saw.
import { fork } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { Command } from 'commander'
import type { Entry } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { connect, type Product, QUERY_MS, startDatabase } from './database.js'

const BUDGET_MS = 2000
const program: Command = new Command('npm start --')
  .option('--redis <url>', 'run three processes on this Redis')
  .option('--seconds <n>', 'how long the traffic lasts (default: 5, or 15 on Redis)', Number)
const { redis, seconds = redis ? 15 : 5 } = program.parse().opts<{ redis?: string; seconds?: number }>()
if (!(seconds >= 1)) program.error('--seconds must be a number of 1 or more.')
try {
  // A mistyped URL is refused here, once, and not by each process.
  if (redis) await redisStore(redis).close()
} catch (error) {
  program.error((error as Error).message)
}

const database = await startDatabase()
const env = {
  ...process.env,
  DATABASE_URL: database.url,
  REDIS_URL: redis,
  MAX_STALENESS: `${BUDGET_MS}ms`,
  NAMESPACE: `example-${randomUUID()}`,
}
const ports = await Promise.all(
  Array.from({ length: redis ? 3 : 1 }, async () => {
    // Detached, so that Ctrl+C reaches only this process. Each ends when this one does.
    const api = fork(new URL('api.ts', import.meta.url), { env, detached: true })
    const [address] = await once(api, 'message')
    return address.port as number
  }),
)

const popularId = () => Math.floor(Math.random() ** 2 * 40)
const anyProductUrl = () =>
  `http://127.0.0.1:${ports[Math.floor(Math.random() * ports.length)]}/products/${popularId()}`
const seen = { reads: 0, hits: 0, failures: 0, oldestAgeMs: 0 }
let isOver = false
// Ctrl+C ends the traffic early, and still gives the report.
process.once('SIGINT', () => {
  isOver = true
})

async function shop() {
  for (; !isOver; await sleep(10)) {
    const askedAt = Date.now()
    const response = await fetch(anyProductUrl())
    const { value, source } = (await response.json()) as Entry<Product>
    seen.reads++
    if (!response.ok) seen.failures++
    else if (source !== 'load') seen.hits++
    if (response.ok) seen.oldestAgeMs = Math.max(seen.oldestAgeMs, askedAt - value.readAt)
  }
}

async function changePrices() {
  for (; !isOver; await sleep(200)) {
    // One change goes through the API. The cache never hears of the other, and the budget covers that one.
    await (await fetch(anyProductUrl(), { method: 'POST' })).text()
    await connect(database.url).raisePrice(popularId())
  }
}

console.log(
  `A product API in ${redis ? '3 processes on Redis' : 'one process'}, over a source that takes ${QUERY_MS} ms.\n`,
)
const traffic = Promise.all([changePrices(), ...Array.from({ length: 8 }, shop)])
for (let second = 1; second <= seconds && !isOver; second++) {
  await sleep(1000)
  console.log(
    `${`${second}s`.padStart(4)}  ${seen.reads} reads, ${database.counts.loads} loads, oldest ${seen.oldestAgeMs} ms`,
  )
}
isOver = true
await traffic

const isKept = seen.oldestAgeMs <= BUDGET_MS
console.log(`
Reads              ${seen.reads} (${seen.failures} failed)
Hits               ${seen.hits} (${((100 * seen.hits) / seen.reads).toFixed(1)}%)
Source loads       ${database.counts.loads}
Price changes      ${database.counts.changes}
Oldest age served  ${seen.oldestAgeMs} ms, of a budget of ${BUDGET_MS} ms: ${isKept ? 'kept' : 'BROKEN'}`)
process.exit(isKept && seen.failures === 0 ? 0 : 1)
