import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { expect, test, vi } from 'vitest'
import { startRedis } from './support/servers.js'

/** Runs the example until `isDone` accepts all that it has printed, however long that takes this machine. */
async function runExample(args: string[], isDone: (output: string) => boolean) {
  const command = ['--import', 'tsx', 'examples/product-api/main.ts', '--seconds', '90', ...args]
  const child = spawn(process.execPath, command)
  let output = ''
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => {
      output += chunk
      if (!child.killed && isDone(output)) child.kill('SIGINT')
    })
  }
  const [status] = await once(child, 'close')
  expect(child.killed, output).toBe(true)
  expect(output).toMatch(
    /\(0 failed\)\nHits +[1-9]\d+.*Oldest age served +[1-9]\d* ms, of a budget of 2000 ms: kept/s,
  )
  expect(status).toBe(0)
}

vi.setConfig({ testTimeout: 120_000 })

/** Entries have had time to expire, and there have been enough reads for some to hit. */
const hasRunLongEnough = (output: string) => /^ *([3-9]|\d\d)s +\d{3,} reads/m.test(output)

test.concurrent('the example keeps its budget in one process', () => runExample([], hasRunLongEnough))

test.concurrent('the example keeps its budget in three processes while Redis is stopped and continued', async (context) => {
  const server = await startRedis()
  context.onTestFinished(server.stop)
  const [node] = server.nodes
  let pausedAt: number | undefined
  await runExample(['--redis', server.url], (output) => {
    // On a busy machine, Redis can seem to be away before it is stopped.
    const isUp = output.split('Redis is away').length === output.split('Redis is back').length
    if (pausedAt === undefined && isUp && output.includes(' 1s ')) {
      pausedAt = output.length
      node.pause()
    }
    const since = output.slice(pausedAt ?? output.length)
    if (since.includes('Redis is away')) node.resume()
    return (
      /Redis is away.*Redis is back/s.test(since) &&
      hasRunLongEnough(since.slice(since.indexOf('Redis is back')))
    )
  })
})
