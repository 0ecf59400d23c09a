import { cacheLife, cacheTag } from 'next/cache'
import Link from 'next/link'
import { readPrices } from '../lib/database.js'

// Rendered once for all instances, until the tag is revalidated.
export default async function Catalogue() {
  'use cache'
  cacheTag('prices')
  cacheLife('hours')
  return (
    <ul>
      {Object.entries(await readPrices()).map(([id, price]) => (
        <li key={id}>
          <Link href={`/products/${id}`}>{`${id}: €${price}`}</Link>
        </li>
      ))}
    </ul>
  )
}
