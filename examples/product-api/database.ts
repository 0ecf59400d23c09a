// PostgreSQL in this process, and a writer that no cache hears from.
import { PGlite } from '@electric-sql/pglite'

export interface Product {
  id: number
  price: number
}

export const PRODUCT_COUNT = 200

export async function openDatabase() {
  const client = await PGlite.create()
  await client.exec(`create table products (id int primary key, price int not null);
    insert into products select generate_series(1, ${PRODUCT_COUNT}), 100`)
  const replacedAt = new Map<string, number>()

  return {
    client,
    async findProduct(id: number) {
      return (await client.query<Product>('select * from products where id = $1', [id])).rows[0] as Product
    },
    async raisePrice(id: number) {
      const sql = 'update products set price = price + 1 where id = $1 returning price - 1 as old'
      const { rows } = await client.query<{ old: number }>(sql, [id])
      replacedAt.set(`${id} ${rows[0]?.old}`, performance.now())
    },
    /** For how long the row had been out of date at that time, by the writer's record and not the cache's. */
    stalenessOf: ({ id, price }: Product, time: number) =>
      Math.max(0, time - (replacedAt.get(`${id} ${price}`) ?? Infinity)),
  }
}
