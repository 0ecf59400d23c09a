// Checked by the compiler, and never run.
import { PGlite } from '@electric-sql/pglite'
import pg from 'pg'
import postgres from 'postgres'
import { createCache } from 'stalebound'
import { postgresFeed } from 'stalebound/postgres'

const feed = postgresFeed(new pg.Pool())
for (const client of [new pg.Client(), postgres(), new PGlite()]) postgresFeed(client, { every: '1s' })
// @ts-expect-error A URL is not a client.
postgresFeed('postgres://localhost')

const cache = createCache()
const findOrder = async (id: number) => ({ id, customerId: 7 })
const maxStaleness = '1s'

const byKey = cache.resource('a', { maxStaleness, follows: feed.rows('orders', 'id'), load: findOrder })
const joined = cache.resource('b', {
  maxStaleness,
  load: (key: { id: number }) => findOrder(key.id),
  follows: [
    feed.rows('orders', 'id', (key) => key.id),
    feed.rows('customers', 'id', (_, order) => order.customerId),
    feed.table('rates'),
  ],
})
const followsFirst = cache.resource('c', {
  maxStaleness,
  follows: feed.rows('customers', 'id', (_, order) => order.customerId),
  load: findOrder,
})
const batched = cache.resource('d', {
  maxStaleness,
  follows: feed.rows('orders', 'id'),
  loadMany: async (ids: number[]) => new Map(ids.map((id) => [id, { id }])),
})
const memoized = cache.memoize('e', findOrder, { maxStaleness, follows: feed.rows('orders', 'id') })
const byText = feed.rows('orders', 'id', (key: string) => key)
// @ts-expect-error The key is a number.
cache.resource('g', { maxStaleness, load: findOrder, follows: byText })

export const ids: (number | undefined)[] = [
  (await byKey.get(1)).id,
  (await joined.get({ id: 1 })).id,
  (await followsFirst.get(1)).id,
  (await batched.get(1))?.id,
  (await memoized(1)).id,
  (await cache.wrap('f', () => findOrder(1), { maxStaleness, follows: feed.rows('orders', 'id', () => 1) }))
    .id,
]
