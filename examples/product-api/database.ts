// A slow stand-in for a database, and its client.
import { once } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'

export interface Product {
  id: number
  price: number
  /** When the database read this row. It lets the client measure ages without trusting the cache. */
  readAt: number
}

export const QUERY_MS = 80

export async function startDatabase() {
  const prices = new Map<number, number>()
  const counts = { loads: 0, changes: 0 }
  const server = createServer((request, response) => {
    const id = Number(request.url?.slice(1))
    const isChange = request.method === 'POST'
    counts[isChange ? 'changes' : 'loads']++
    prices.set(id, (prices.get(id) ?? 100) + (isChange ? 1 : 0))
    const row = JSON.stringify({ id, price: prices.get(id), readAt: Date.now() })
    setTimeout(() => response.end(row), QUERY_MS)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, counts }
}

export function connect(url: string) {
  const query = async (method: string, id: number) =>
    (await (await fetch(`${url}/${id}`, { method })).json()) as Product
  return { findProduct: (id: number) => query('GET', id), raisePrice: (id: number) => query('POST', id) }
}
