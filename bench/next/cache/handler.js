// Each contender on its default settings. HANDLER picks one, so that one build serves for all.
const { HANDLER = 'stalebound', REDIS_URL } = process.env

const HANDLERS = {
  async stalebound() {
    const { createCacheHandler } = await import('stalebound/next')
    const { redisStore } = await import('stalebound/redis')
    return createCacheHandler({ store: redisStore(REDIS_URL), namespace: 'bench' })
  },
  async '@trieb.work/nextjs-turbo-redis-cache'() {
    return (await import('@trieb.work/nextjs-turbo-redis-cache')).default
  },
  async '@fortedigital/nextjs-cache-handler'() {
    const { CacheHandler } = await import('@fortedigital/nextjs-cache-handler')
    const { default: createHandler } = await import('@fortedigital/nextjs-cache-handler/redis-strings')
    const { createClient } = await import('@redis/client')
    const client = await createClient({ url: REDIS_URL }).connect()
    CacheHandler.onCreation(() => ({ handlers: [createHandler({ client })] }))
    return CacheHandler
  },
}

export default await HANDLERS[HANDLER]()
