import { Exclude, Type } from 'class-transformer'
import { IsInt, Min } from 'class-validator'

export class Product {
  id: number
  name: string
  priceCents: number
  @Exclude() costCents: number
}

export class ProductQuery {
  @Type(() => Number)
  @IsInt()
  maxPriceCents = 1_000_000
}

export class PriceChange {
  @IsInt()
  @Min(1)
  priceCents: number
}
