// Loads a server from another process, and answers its requests per second.
import autocannon from 'autocannon'
import { serve } from '../suite.js'

export interface Traffic {
  url: string
  connections: number
  seconds: number
  /** Each connection goes round these. */
  requests: { path: string; headers: Record<string, string> }[]
}

await serve(async ({ url, connections, seconds, requests }: Traffic) => {
  const runFor = (duration: number) => autocannon({ url, connections, duration, requests })
  await runFor(seconds / 2)
  const result = await runFor(seconds)
  if (result.non2xx + result.errors > 0)
    throw new Error('Some requests failed, so the figure would be false.')
  return result['2xx'] / result.duration
})
