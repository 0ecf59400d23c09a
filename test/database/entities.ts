import { EntitySchema } from 'typeorm'

export class Order {
  declare id: number
  declare placedAt: Date
  declare status: string
  declare receipt: Buffer
  declare lines: Line[]

  get units(): number {
    return this.lines.reduce((sum, { quantity }) => sum + quantity, 0)
  }

  ship(): void {
    this.status = 'shipped'
  }
}

export class Line {
  declare id: number
  declare quantity: number
  declare order: Order
}

const id = { type: Number, primary: true, generated: true } as const

export const entities = [
  new EntitySchema<Order>({
    name: 'Order',
    target: Order,
    columns: { id, placedAt: { type: 'timestamptz' }, status: { type: String }, receipt: { type: 'bytea' } },
    relations: { lines: { type: 'one-to-many', target: 'Line', inverseSide: 'order', cascade: true } },
  }),
  new EntitySchema<Line>({
    name: 'Line',
    target: Line,
    columns: { id, quantity: { type: Number } },
    relations: { order: { type: 'many-to-one', target: 'Order', inverseSide: 'lines' } },
  }),
]
