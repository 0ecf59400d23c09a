import { bigint, integer, pgTable, serial, text } from 'drizzle-orm/pg-core'

export const products = pgTable('products', {
  id: integer().primaryKey(),
  name: text().notNull(),
  priceCents: integer('price_cents').notNull(),
})

export const stock = pgTable('stock', {
  productId: integer('product_id').primaryKey(),
  units: integer().notNull(),
})

export const orders = pgTable('orders', {
  id: serial().primaryKey(),
  customer: text().notNull(),
  productId: integer('product_id').notNull(),
  units: integer().notNull(),
  totalCents: bigint('total_cents', { mode: 'number' }).notNull(),
})
