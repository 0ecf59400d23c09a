import { randomUUID } from 'node:crypto'
import { readFile, rename, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Injectable } from '@nestjs/common'
import { Product } from './product'

const STOCK = [
  { id: 1, name: 'Kettle', priceCents: 3000, costCents: 1800 },
  { id: 2, name: 'Teapot', priceCents: 1500, costCents: 700 },
]

const priceFile = (id: number) => join(process.env.DATA_DIR ?? tmpdir(), `catalogue-price-${id}`)

/** Stands in for your database. Prices are kept in files, so that all instances on a machine see them. */
@Injectable()
export class ProductsRepository {
  async findOne(id: number): Promise<Product | undefined> {
    const row = STOCK.find((product) => product.id === id)
    if (row === undefined) return undefined
    const priceCents = await readFile(priceFile(id), 'utf8').then(Number, () => row.priceCents)
    return Object.assign(new Product(), row, { priceCents })
  }

  async findAll(): Promise<Product[]> {
    const products = await Promise.all(STOCK.map(({ id }) => this.findOne(id)))
    return products.filter((product) => product !== undefined)
  }

  async setPrice(id: number, priceCents: number): Promise<void> {
    const draft = `${priceFile(id)}.${randomUUID()}`
    await writeFile(draft, String(priceCents))
    await rename(draft, priceFile(id))
  }
}
