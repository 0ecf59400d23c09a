import { randomUUID } from 'node:crypto'
import { seededRandom, weightedChoice } from '../../src/simulate/random.js'
import type { Key } from './contenders.js'

/** As a key comes out of a parsed request: one flat string. */
const flat = (text: string) => Buffer.from(text).toString()

export const KEY_SHAPES = {
  short: (n: number) => flat(`user:${n}`),
  numeric: (n: number) => n,
  uuid: () => flat(randomUUID()),
  long: (n: number) => flat(`/api/v2/catalogue/products/${n}/reviews?${'filter=verified&'.repeat(9)}page=1`),
} satisfies Record<string, (n: number) => Key>

const row = (id: Key) => ({
  id,
  name: 'A product with a name of ordinary length',
  price: 1999,
  inStock: true,
  sizes: ['S', 'M', 'L'],
  about: 'Two lines that describe it, so that the whole row comes to about 200 bytes.',
})

export const VALUE_SHAPES = {
  row,
  dated: (id: Key) => ({ ...row(id), createdAt: new Date(1.7e12), updatedAt: new Date(1.8e12) }),
  large: (id: Key) => ({ ...row(id), reviews: Array.from({ length: 500 }, (_, n) => row(n)) }),
}

/** A million draws from Zipf(0.99), with popularity unrelated to the order of insertion. */
export function zipfOrder(count: number): Int32Array {
  const random = seededRandom(1)
  const ranks = Array.from({ length: count }, (_, n) => ({ n, place: random() })).sort(
    (a, b) => a.place - b.place,
  )
  const draw = weightedChoice(
    ranks.map((_, rank) => (rank + 1) ** -0.99),
    random,
  )
  return Int32Array.from({ length: 2 ** 20 }, () => ranks[draw()]?.n ?? 0)
}
