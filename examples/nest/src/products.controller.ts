import { Body, Controller, Get, Param, ParseIntPipe, Put, Query } from '@nestjs/common'
import { Throttle } from '@nestjs/throttler'
import { PriceChange, ProductQuery } from './product'
import { ProductsService } from './products.service'

@Controller('products')
export class ProductsController {
  constructor(private readonly products: ProductsService) {}

  @Get()
  search(@Query() query: ProductQuery) {
    return this.products.search(query)
  }

  @Get(':id')
  findOne(@Param('id', ParseIntPipe) id: number) {
    return this.products.findOne(id)
  }

  @Put(':id/price')
  @Throttle({ default: { limit: 5, ttl: 60_000 } })
  async setPrice(@Param('id', ParseIntPipe) id: number, @Body() { priceCents }: PriceChange) {
    await this.products.setPrice(id, priceCents)
    return this.products.findOne(id)
  }
}
