import type { Cache } from 'stalebound'
import type { Database } from './database.js'

export interface Product {
  id: number
  name: string
  priceCents: number
}

/** The shop's reads and writes. Every change goes through the resource that caches what it changes. */
export function createInventory(cache: Cache, database: Database) {
  // A name or a price may be a minute old, even if someone edits the table by hand.
  const products = cache.resource('product', {
    maxStaleness: '60s',
    async load(id: number) {
      const sql = 'select id, name, price_cents as "priceCents" from products where id = $1'
      return (await database.query<Product>(sql, [id]))[0]
    },
  })

  // A stock level is never out of date. Its maxStaleness only limits the harm of a change made elsewhere.
  const stock = cache.resource('stock', {
    maxStaleness: '10s',
    consistency: 'strong',
    async load(id: number) {
      const sql = 'select units from stock where product_id = $1'
      return (await database.query<{ units: number }>(sql, [id]))[0]?.units
    },
  })

  return {
    products,
    stock,

    /** False if there is no such product. */
    async setPrice(id: number, priceCents: number): Promise<boolean> {
      const sql = 'update products set price_cents = $2 where id = $1 returning id'
      return (await products.write(id, () => database.query(sql, [id, priceCents]))).length > 0
    },

    /** Undefined if too few are left. The database decides that, and the price: a cache is only for reads. */
    order(customer: string, id: number, units: number) {
      // The whole transaction is inside `write`, so the fence stands until after the commit.
      return stock.write(id, () =>
        database.transaction(async (query) => {
          const taken = await query(
            'update stock set units = units - $2 where product_id = $1 and units >= $2 returning units',
            [id, units],
          )
          if (taken.length === 0) return undefined
          const [order] = await query<{ id: number; totalCents: number }>(
            `insert into orders (customer, product_id, units, total_cents)
             select $1, id, $3::int, price_cents::bigint * $3::int from products where id = $2
             returning id, total_cents::float8 as "totalCents"`,
            [customer, id, units],
          )
          return order
        }),
      )
    },
  }
}
