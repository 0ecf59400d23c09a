import { createCache } from 'stalebound'
import type { Repository } from 'typeorm'
import { Line, Order } from './entities.js'

declare const repository: Repository<Order>
const cache = createCache({ classes: [Order, Line] })
const load = (id: number) => repository.findOneByOrFail({ id })

const order: Order = await cache.resource('copies', { maxStaleness: '1m', copy: true, load }).get(1)
order.lines.push(new Line())
await repository.save(order)

export const wrapped: Order = await cache.wrap(1, () => load(1), { maxStaleness: '1m', copy: true })
export const memoized: Order = await cache.memoize('find', load, { maxStaleness: '1m', copy: true })(1)

const copy = await cache.resource('typed', { maxStaleness: '1m', copy: true, load }).get(1)
// @ts-expect-error the entity's types are kept, not widened to any
copy.status = 7
