import { fileURLToPath } from 'node:url'

// Without Next's own memory cache, as the peers' instructions ask.
export default {
  cacheHandler: fileURLToPath(new URL('cache/handler.js', import.meta.url)),
  cacheMaxMemorySize: 0,
}
