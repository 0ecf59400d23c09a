import { Injectable, NotFoundException } from '@nestjs/common'
import { Cached, StaleboundService } from 'stalebound/nest'
import { Product, ProductQuery } from './product'
import { ProductsRepository } from './products.repository'

@Injectable()
export class ProductsService {
  constructor(
    private readonly repository: ProductsRepository,
    private readonly stalebound: StaleboundService,
  ) {}

  @Cached({ maxStaleness: '10m' })
  async findOne(id: number): Promise<Product> {
    const product = await this.repository.findOne(id)
    if (product === undefined) throw new NotFoundException()
    return product
  }

  @Cached({ maxStaleness: '1m', tags: () => ['product-lists'] })
  async search(query: ProductQuery): Promise<Product[]> {
    const products = await this.repository.findAll()
    return products.filter(({ priceCents }) => priceCents <= query.maxPriceCents)
  }

  async setPrice(id: number, priceCents: number): Promise<void> {
    await this.findOne(id)
    await this.stalebound.of(this, 'findOne').write([id], () => this.repository.setPrice(id, priceCents))
    await this.stalebound.cache.invalidateTag('product-lists')
  }
}
