import { serve } from '../suite.js'

export interface Replayed {
  seconds: number
  peakBytes: number
}

// Runs the built command in this process, where its peak memory can be read.
await serve<string[]>(async (args): Promise<Replayed> => {
  process.argv.splice(2, Infinity, 'simulate', ...args)
  const start = performance.now()
  await import(new URL('../../dist/cli/main.js', import.meta.url).href)
  if (process.exitCode) throw new Error('The command failed.')
  return { seconds: (performance.now() - start) / 1000, peakBytes: process.resourceUsage().maxRSS * 1024 }
})
