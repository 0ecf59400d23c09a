import { randomUUID } from 'node:crypto'
import type { Store } from 'stalebound'

export type Calls = Record<string, (n: number) => Promise<unknown>>

/** Calls that share their data. They are measured in turn, in one process for each store and size. */
export interface Family {
  calls(store: Store, size: number): Promise<Calls>
  /** Small, usual and ten times the usual. */
  sizes: number[]
  /** What a size counts. */
  sizeIn: string
}

/** Near copies are off, or the rows on Redis would repeat those in process. */
export const cacheOptionsFor = (store: Store) => ({
  store,
  namespace: 'bench',
  ...(store.kind === 'redis' && { near: false }),
})

/** Makes `size` items, and goes through them in a scattered order. */
export async function filled<Item>(size: number, make: (n: number) => Promise<Item>) {
  const items: Item[] = []
  while (items.length < size) {
    const length = Math.min(500, size - items.length)
    items.push(...(await Promise.all(Array.from({ length }, (_, i) => make(items.length + i)))))
  }
  return (n: number) => items[(n * 7919) % size] as Item
}

export function filledKeys(size: number, write: (key: string) => Promise<unknown>) {
  return filled(size, async () => {
    const key = Buffer.from(randomUUID()).toString()
    await write(key)
    return key
  })
}
