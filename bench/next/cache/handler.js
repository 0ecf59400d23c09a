// stalebound on its default settings, and the peers. HANDLER picks one, so that one build serves for all.
const { HANDLER = 'stalebound', REDIS_URL } = process.env

async function forteDigital(hasLocalTier) {
  const { CacheHandler } = await import('@fortedigital/nextjs-cache-handler')
  const { default: inProcess } = await import('@fortedigital/nextjs-cache-handler/local-lru')
  const { default: onRedis } = await import('@fortedigital/nextjs-cache-handler/redis-strings')
  const { createClient } = await import('@redis/client')
  const client = await createClient({ url: REDIS_URL }).connect()
  CacheHandler.onCreation(() => ({ handlers: [...(hasLocalTier ? [inProcess()] : []), onRedis({ client })] }))
  return CacheHandler
}

const HANDLERS = {
  async stalebound() {
    const { createCacheHandler } = await import('stalebound/next')
    const { redisStore } = await import('stalebound/redis')
    return createCacheHandler({ store: redisStore(REDIS_URL), namespace: 'bench' })
  },
  async '@trieb.work/nextjs-turbo-redis-cache'() {
    return (await import('@trieb.work/nextjs-turbo-redis-cache')).default
  },
  '@fortedigital/nextjs-cache-handler': () => forteDigital(false),
  // Its fastest reads, though these copies hear of no other process's revalidation.
  '@fortedigital with local-lru': () => forteDigital(true),
}

export default await HANDLERS[HANDLER]()
