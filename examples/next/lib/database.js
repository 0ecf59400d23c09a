// A file stands in for the database that all instances share.
import { readFile, rename, writeFile } from 'node:fs/promises'

const FILE = 'prices.json'

export const PRODUCTS = ['kettle', 'teapot']

export async function readPrices() {
  try {
    return JSON.parse(await readFile(FILE, 'utf8'))
  } catch (error) {
    if (error.code === 'ENOENT') return { kettle: 30, teapot: 18 }
    throw error
  }
}

export async function writePrice(id, price) {
  const draft = `${FILE}.${crypto.randomUUID()}`
  await writeFile(draft, JSON.stringify({ ...(await readPrices()), [id]: price }))
  await rename(draft, FILE)
}
