// Sends the same shoppers to a plain TTL and to a feed, while prices change behind both, and reports what they saw.
import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { Command } from 'commander'
import { memoryStore } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { BOUND_MS, startApi } from './api.js'
import { openDatabase, PRODUCT_COUNT } from './database.js'

const program: Command = new Command('npm start --')
  .option('--redis <url>', 'run three instances on this Redis')
  .option('--seconds <n>', 'how long the traffic lasts (default: 8, or 20 on Redis)', Number)
const { redis, seconds = redis ? 20 : 8 } = program.parse().opts<{ redis?: string; seconds?: number }>()
if (!(seconds >= 1)) program.error('--seconds must be a number of 1 or more.')

function openStores() {
  try {
    return redis ? [1, 2, 3].map(() => redisStore(redis)) : [memoryStore()]
  } catch (error) {
    return program.error((error as Error).message)
  }
}

const stores = openStores()
console.log(`${PRODUCT_COUNT} products in PostgreSQL (PGlite), cached ${redis ? 'by 3 instances on Redis' : 'in process'} under a bound of ${BOUND_MS} ms.
Five times a second, plain SQL changes a price without telling the cache.\n`)
const database = await openDatabase()
const namespace = `example-${randomUUID()}`
const apis = await Promise.all(
  stores.map(async (store, i) => {
    const seen = (text: string) => () => console.log(`      instance ${i + 1}: ${text}`)
    const api = await startApi(database.client, database.findProduct, store, namespace)
    api.cache.on('store-down', seen('Redis is away, reading from the database'))
    api.cache.on('store-up', seen('Redis is back'))
    return api
  }),
)

const ways = (['plain', 'following'] as const).map((name) => ({
  resources: apis.map((api) => api[name]),
  reads: 0,
  staleReads: 0,
  oldestMs: 0,
  firstLoads: 0,
}))
type Way = (typeof ways)[number]
const loadsOf = ({ resources, firstLoads }: Way) =>
  resources.map((resource) => resource.stats()).reduce((sum, { loads }) => sum + loads, -firstLoads)

for (const way of ways) {
  for (let id = 1; id <= PRODUCT_COUNT; id++) await way.resources[0]?.get(id)
  way.firstLoads = loadsOf(way)
}

const popularId = () => 1 + Math.floor(Math.random() ** 2 * PRODUCT_COUNT)
let isOver = false
// Ctrl+C ends the traffic early, and still gives the report.
process.once('SIGINT', () => {
  isOver = true
})

async function read(way: Way, instance: number, id: number) {
  const askedAt = performance.now()
  const product = await way.resources[instance]?.get(id)
  const staleMs = product ? database.stalenessOf(product, askedAt) : 0
  way.reads++
  if (staleMs > 0) way.staleReads++
  way.oldestMs = Math.max(way.oldestMs, Math.ceil(staleMs))
}

async function shop(_: unknown, shopper: number) {
  for (; !isOver; await sleep(10)) {
    const id = popularId()
    await Promise.all(ways.map((way) => read(way, shopper % apis.length, id)))
  }
}

async function changePrices() {
  for (; !isOver; await sleep(200)) await database.raisePrice(popularId())
}

const printRow = (title: string, cell: (way: Way, i: number) => unknown) =>
  console.log(title.padEnd(26) + ways.map((way, i) => String(cell(way, i)).padStart(12)).join(''))

printRow('', (_, i) => ['Plain TTL', 'Following'][i])
const traffic = Promise.all([changePrices(), ...Array.from({ length: 30 }, shop)])
for (let second = 1; second <= seconds && !isOver; second++) {
  await sleep(1000)
  printRow(`Loads after ${second} s`, loadsOf)
}
isOver = true
await traffic

console.log()
printRow('Reads', ({ reads }) => reads)
printRow('Loads, once warm', loadsOf)
printRow('Answers out of date', ({ staleReads }) => staleReads)
printRow('Oldest, out of date for', ({ oldestMs }) => `${oldestMs} ms`)
printRow(`Bound of ${BOUND_MS} ms`, ({ oldestMs }) => (oldestMs <= BOUND_MS ? 'kept' : 'BROKEN'))
process.exit(ways.every(({ oldestMs }) => oldestMs <= BOUND_MS) ? 0 : 1)
