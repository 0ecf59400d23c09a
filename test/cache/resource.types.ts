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
