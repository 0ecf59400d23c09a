import { redisStore } from 'stalebound/redis'

const { REDIS_URL } = process.env

// The handlers and the application's resources all get this one cache. Without a URL it is in process.
export const options = {
  singleton: 'shop',
  namespace: 'shop',
  store: REDIS_URL ? redisStore(REDIS_URL) : undefined,
}
