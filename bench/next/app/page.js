export const revalidate = 3600

export default function Catalogue() {
  const ids = Array.from({ length: 200 }, (_, id) => id)
  return ids.map((id) => (
    <a key={id} href={`/products/${id}`}>
      <h2>Product {id}</h2>
      <p>In stock, and ready to be sent today.</p>
    </a>
  ))
}
