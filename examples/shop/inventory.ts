import { and, eq, gte, sql } from 'drizzle-orm'
import type { Cache } from 'stalebound'
import type { Database } from './database.js'
import * as tables from './schema.js'

/** The shop's reads and writes. Its own changes go through `write`, and the feed brings everybody else's. */
export function createInventory(cache: Cache, { db, feed }: Database) {
  // A name or a price may be five seconds old, even if someone edits the table by hand. An unchanged one stays for minutes.
  const products = cache.resource('product', {
    maxStaleness: '5s',
    follows: feed.rows('products', 'id'),
    load: async (id: number) =>
      (await db.select().from(tables.products).where(eq(tables.products.id, id)))[0],
  })

  // A stock level is never out of date. Its maxStaleness only limits the harm of a change made elsewhere.
  const stock = cache.resource('stock', {
    maxStaleness: '1s',
    consistency: 'strong',
    follows: feed.rows('stock', 'product_id'),
    load: async (id: number) =>
      (await db.select().from(tables.stock).where(eq(tables.stock.productId, id)))[0]?.units,
  })

  async function placeOrder(tx: Database['db'], customer: string, productId: number, units: number) {
    const [product] = await tx.select().from(tables.products).where(eq(tables.products.id, productId))
    const taken = await tx
      .update(tables.stock)
      .set({ units: sql`${tables.stock.units} - ${units}` })
      .where(and(eq(tables.stock.productId, productId), gte(tables.stock.units, units)))
      .returning()
    if (product === undefined || taken.length === 0) return undefined
    const [order] = await tx
      .insert(tables.orders)
      .values({ customer, productId, units, totalCents: product.priceCents * units })
      .returning({ id: tables.orders.id, totalCents: tables.orders.totalCents })
    return order
  }

  return {
    products,
    stock,

    /** False if there is no such product. */
    async setPrice(id: number, priceCents: number): Promise<boolean> {
      const update = db
        .update(tables.products)
        .set({ priceCents })
        .where(eq(tables.products.id, id))
        .returning()
      return (await products.write(id, () => update.execute())).length > 0
    },

    /** Undefined if too few are left. The database decides that, and the price: a cache is only for reads. */
    order(customer: string, id: number, units: number) {
      // The whole transaction is inside `write`, so the fence stands until after the commit.
      return stock.write(id, () => db.transaction((tx) => placeOrder(tx, customer, id, units)))
    },
  }
}
