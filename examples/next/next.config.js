import { fileURLToPath } from 'node:url'

const path = (file) => fileURLToPath(new URL(file, import.meta.url))

export default {
  cacheComponents: true,
  partialPrefetching: true,
  cacheHandler: path('cache/handler.js'),
  cacheHandlers: { default: path('cache/use-cache-handler.js') },
}
