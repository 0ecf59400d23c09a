import { type Cache, createCache, type Entry, type Policy } from 'stalebound'
import { expectTypeOf } from 'vitest'

interface Product {
  id: number
  sizes: string[]
  addedAt: Date
}
interface Served {
  readonly id: number
  readonly sizes: readonly string[]
  readonly addedAt: Date
}
class Money {
  private readonly cents = 0
  format() {
    return String(this.cents)
  }
}
declare const product: Product
declare const policy: Policy

/** Checked by the compiler, never run. */
export async function typesFlowFromLoad(cache: Cache) {
  const products = cache.resource('product', {
    maxStaleness: '60s',
    load: async (_id: number): Promise<Product | undefined> => product,
    loadMany: async (ids) => new Map(ids.map((id) => [id, product])),
    tags: (id, value) => [id.toFixed(), ...(value?.sizes ?? [])],
    ttl: (value) => (value ? '1m' : '5s'),
  })
  expectTypeOf(await products.get(1)).toEqualTypeOf<Served | undefined>()
  expectTypeOf(await products.getMany([1])).toEqualTypeOf<(Served | undefined)[]>()
  expectTypeOf(await products.getEntry(1)).toEqualTypeOf<Entry<Served | undefined>>()
  expectTypeOf(await products.write(1, async () => 'done')).toEqualTypeOf<string>()
  expectTypeOf(await products.writeThrough(1, async () => product)).toEqualTypeOf<Product>()
  // @ts-expect-error the key is a number
  await products.get('1')
  // @ts-expect-error not a product
  await products.set(1, 'cheap')
  // @ts-expect-error not a product
  await products.writeThrough(1, () => 5)

  const pages = cache.resource('page', {
    maxStaleness: '1s',
    load: async (id: number, { read }) => (await read(products, id))?.id,
  })
  expectTypeOf(await pages.get(1)).toEqualTypeOf<number | undefined>()

  const withContext = cache.resource('context', {
    maxStaleness: '1s',
    load: async (_id: number, { signal }) => ({ ...product, isAborted: signal.aborted }),
    loadMany: async (ids, { signal }) =>
      new Map(ids.map((id) => [id, { ...product, isAborted: signal.aborted }])),
    tags: (id, value) => [id.toFixed(), ...value.sizes],
    ttl: { strategy: 'learned', fingerprint: (value) => value.id },
    maxBytes: 1000,
    sizeOf: (value) => value.sizes.length,
    codec: {
      encode: (value) => ({ id: value.id }),
      decode: ({ id }) => ({ ...product, id, isAborted: false }),
    },
  })
  expectTypeOf((await withContext.get(1)).id).toEqualTypeOf<number>()

  const thawed = cache.resource('thawed', { maxStaleness: '1s', load: () => product, freeze: false })
  expectTypeOf(await thawed.get('any')).toEqualTypeOf<Product>()

  const prices = cache.resource('price', {
    maxStaleness: '1s',
    load: (_query: { id: number }) => new Money(),
    key: ({ id }) => String(id),
    codec: { encode: (money) => money.format(), decode: (_text: string) => new Money() },
  })
  expectTypeOf(await prices.get({ id: 1 })).toEqualTypeOf<Money>()

  cache.resource('a', { maxStaleness: '1s', load: (query: { id: number }) => query })
  // @ts-expect-error a duration needs its unit
  cache.resource('b', { maxStaleness: 60, load: () => 1 })
  // @ts-expect-error maxStaleness is required without a policy
  cache.resource('c', { load: () => 1 })
  // @ts-expect-error a misspelt option
  cache.resource('d', { maxStaleness: '1s', load: () => 1, jiter: 'off' })
  createCache({ policy }).resource('e', { load: () => 1 })

  cache.on('hit', (event) => expectTypeOf(event.source).toEqualTypeOf<'memory' | 'redis'>())
}

class Order {
  id = 0
  lines: { price: Money }[] = []
  total() {
    return this.lines.length
  }
}

export async function typesFlowFromAnyCallSite(cache: Cache) {
  const options = { maxStaleness: '1s' } as const
  expectTypeOf(await cache.wrap(['product', 1], async () => product, options)).toEqualTypeOf<Served>()
  expectTypeOf(await cache.wrap('k', () => product, { ...options, copy: true })).toEqualTypeOf<Product>()
  await cache.wrap('k', () => product, { ...options, ttl: ({ id }) => (id > 0 ? '1s' : 0) })
  // @ts-expect-error maxStaleness is required
  await cache.wrap('k', () => 1, {})
  // @ts-expect-error a missing key
  await cache.wrap(undefined, () => 1, options)

  const none = cache.memoize('none', async () => product, options)
  expectTypeOf(await none()).toEqualTypeOf<Served>()
  const some = cache.memoize('some', (id: number, _size?: string) => id, {
    ...options,
    tags: ([id]) => [id.toFixed()],
  })
  expectTypeOf(some).parameters.toEqualTypeOf<[number, (string | undefined)?]>()
  const rest = cache.memoize('rest', (...ids: number[]) => ids.length, options)
  expectTypeOf(await rest(1, 2, 3)).toEqualTypeOf<number>()
  // @ts-expect-error the first argument is a number
  await some.invalidate('1')

  const loadMany = async (ids: number[]) => new Map(ids.map((id) => [id, product]))
  const batched = cache.resource('batched', {
    ...options,
    loadMany,
    tags: (id, value) => [id.toFixed(), ...(value?.sizes ?? [])],
  })
  expectTypeOf(await batched.get(1)).toEqualTypeOf<Served | undefined>()
  // @ts-expect-error the key is a number
  await batched.get('1')

  // @ts-expect-error loadMany gives a Map, not an array
  cache.resource('array', { ...options, loadMany: (ids: number[]) => ids })

  const worker = cache.resource('worker')
  await worker.invalidate(1)
  // @ts-expect-error there is no loader
  await worker.get(1)

  const orders = cache.resource('order', {
    ...options,
    load: async (_id: number) => new Order(),
    classes: [Order, { class: Money, encode: (money: Money) => money.format(), decode: () => new Money() }],
    copy: true,
  })
  expectTypeOf(await orders.get(1)).toEqualTypeOf<Order>()
  expectTypeOf(await cache.transaction(async () => product)).toEqualTypeOf<Product>()
}
