// One instance of a product API, cached in two ways. All the caching is in this file.
import type { PGlite } from '@electric-sql/pglite'
import { createCache, type Store } from 'stalebound'
import { postgresFeed } from 'stalebound/postgres'
import type { Product } from './database.js'

export const BOUND_MS = 1000

export async function startApi(
  client: PGlite,
  findProduct: (id: number) => Promise<Product>,
  store: Store,
  namespace: string,
) {
  const cache = createCache({ store, namespace })
  const feed = postgresFeed(client)
  await feed.install({ products: ['id'] })

  const maxStaleness = `${BOUND_MS}ms`
  return {
    cache,
    plain: cache.resource('plain', { maxStaleness, load: findProduct }),
    following: cache.resource('following', {
      maxStaleness,
      load: findProduct,
      follows: feed.rows('products', 'id'),
    }),
  }
}
