import { Redis } from 'ioredis'
import { serve } from '../suite.js'

// Another application's client: one GET at a time. The result is its 99th percentile, in milliseconds.
await serve(async ({ url, ms }: { url: string; ms: number }) => {
  const redis = new Redis(url)
  const sample = async (durationMs: number) => {
    const latencies: number[] = []
    for (const end = performance.now() + durationMs; performance.now() < end; ) {
      const begin = performance.now()
      await redis.get('user:0:cart')
      latencies.push(performance.now() - begin)
      // Back to back, a stall would delay one call among thousands, and hide below the percentile.
      await new Promise((resolve) => setTimeout(resolve, 1))
    }
    return latencies.sort((a, b) => a - b)
  }
  await sample(ms / 4)
  const latencies = await sample(ms)
  return latencies[Math.floor(latencies.length * 0.99)]
})
