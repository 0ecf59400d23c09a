// Both handlers for Next.js, called as Next.js calls them.
import type { Store } from 'stalebound'
import { createCacheHandler, createUseCacheHandler } from 'stalebound/next'
import { type Calls, cacheOptionsFor, filledKeys } from './family.js'

const PAGE = { kind: 'APP_PAGE' }
const LIFE = { stale: 300, revalidate: 3600, expire: 86_400 }

export async function nextHandlers(
  label: string,
  store: Store,
  count: number,
  kilobytes: number,
): Promise<Calls> {
  const Handler = createCacheHandler(cacheOptionsFor(store))
  const useCache = createUseCacheHandler(cacheOptionsFor(store))
  const html = 'x'.repeat(1000 * kilobytes)
  const bytes = Buffer.from(html)

  async function render(key: string) {
    const handler = new Handler()
    await handler.get(key, PAGE)
    const page = { ...PAGE, html, headers: { 'x-next-cache-tags': key } }
    await handler.set(key, page, { cacheControl: LIFE })
  }

  async function fill(key: string) {
    await useCache.get(key, [])
    const value = ReadableStream.from([bytes])
    const timestamp = performance.timeOrigin + performance.now()
    await useCache.set(key, Promise.resolve({ ...LIFE, value, tags: [key], timestamp }))
  }

  const hit = (entry: unknown) => entry ?? Promise.reject(new Error('A handler missed what it had stored.'))
  const keyAt = await filledKeys(count, (key) => Promise.all([render(key), fill(key)]))
  return {
    [`\`cacheHandler\`, ${label}: hit`]: (n) => new Handler().get(keyAt(n), PAGE).then(hit),
    [`\`use cache\`, ${label}: hit`]: (n) => useCache.get(keyAt(n), []).then(hit),
    [`\`cacheHandler\`, ${label}: miss and \`set\``]: (n) => render(`new:${n}`),
    [`\`use cache\`, ${label}: miss and \`set\``]: (n) => fill(`new:${n}`),
    [`\`cacheHandler\`, ${label}: \`revalidateTag\``]: (n) => new Handler().revalidateTag(keyAt(n)),
    [`\`use cache\`, ${label}: \`updateTags\``]: (n) => useCache.updateTags([keyAt(n)]),
  }
}
