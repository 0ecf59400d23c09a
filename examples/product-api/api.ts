// One process of a product API. All the caching is in this file.
import { createServer } from 'node:http'
import { createCache, InvalidationError, memoryStore } from 'stalebound'
import { redisStore } from 'stalebound/redis'
import { connect } from './database.js'

const { DATABASE_URL = '', REDIS_URL, MAX_STALENESS = '2s', NAMESPACE } = process.env
const database = connect(DATABASE_URL)
const cache = createCache({ store: REDIS_URL ? redisStore(REDIS_URL) : memoryStore(), namespace: NAMESPACE })

const products = cache.resource('product', {
  maxStaleness: MAX_STALENESS,
  load: (id: number) => database.findProduct(id),
})

const server = createServer(async (request, response) => {
  const id = Number(request.url?.replace('/products/', ''))
  try {
    const body =
      request.method === 'POST'
        ? await products.write(id, () => database.raisePrice(id))
        : await products.getEntry(id)
    response.end(JSON.stringify(body))
  } catch (error) {
    // The price did change, but Redis has not confirmed dropping the old one. The cache keeps trying.
    response.statusCode = error instanceof InvalidationError ? 202 : 500
    response.end('{}')
  }
})

server.listen(0, '127.0.0.1', () => process.send?.(server.address()))
cache.on('store-down', () =>
  console.log(`      process ${process.pid}: Redis is away, reading from the source`),
)
cache.on('store-up', () => console.log(`      process ${process.pid}: Redis is back`))
process.on('disconnect', () => process.exit())
