import { updateTag } from 'next/cache'
import Link from 'next/link'
import { notFound } from 'next/navigation'
import { connection } from 'next/server'
import { Suspense } from 'react'
import { PRODUCTS, writePrice } from '../../../lib/database.js'
import { prices } from '../../../lib/prices.js'

export const generateStaticParams = () => PRODUCTS.map((id) => ({ id }))

// Read from a resource at each request, inside a page whose shell is cached.
async function Price({ id }) {
  await connection()
  return <output>{await prices.get(id)}</output>
}

export default async function Product({ params }) {
  const { id } = await params
  if (!PRODUCTS.includes(id)) notFound()

  async function setPrice(form) {
    'use server'
    await writePrice(id, Number(form.get('price')))
    // This reaches the catalogue and the resource, on every instance.
    updateTag('prices')
  }

  return (
    <form action={setPrice}>
      <h1>{id}</h1>
      <Suspense>
        <Price id={id} />
      </Suspense>
      <input name="price" type="number" aria-label="New price" required />
      <button type="submit">Save</button>
      <Link href="/">All products</Link>
    </form>
  )
}
