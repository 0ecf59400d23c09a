// Run with `npm run start:shop`. DATABASE_URL, REDIS_URL, SESSION_SECRET and PORT are optional.
import { randomBytes } from 'node:crypto'
import { memoryStore } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { createShop } from './app.js'
import { openDatabase } from './database.js'

const { DATABASE_URL, REDIS_URL, SESSION_SECRET, PORT = '3000' } = process.env
if (REDIS_URL && !DATABASE_URL) {
  console.error('REDIS_URL needs DATABASE_URL too: a shared cache must stand in front of a shared database.')
  process.exit(2)
}

const database = await openDatabase(DATABASE_URL)
const store = REDIS_URL ? redisStore(REDIS_URL) : memoryStore()
const app = await createShop(database, store, SESSION_SECRET ?? randomBytes(32).toString('hex'))
const url = await app.listen({ port: Number(PORT), host: '127.0.0.1' })

async function stop(): Promise<void> {
  await app.close()
  await Promise.all([store.close(), database.close()])
}
process.once('SIGINT', stop).once('SIGTERM', stop)

console.log(`The shop is at ${url}. Try:

  curl -i ${url}/products/1
  curl -c cookies.txt --json '{"customer":"me"}' ${url}/login
  curl -b cookies.txt --json '{"units":2}' ${url}/products/1/orders
  curl -i ${url}/products/1/stock`)
