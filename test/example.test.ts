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
  expect(output).toMatch(/Oldest, out of date for +\d+ ms +\d+ ms\nBound of 1000 ms +kept +kept/)
  expect(status).toBe(0)
  return output
}

vi.setConfig({ testTimeout: 120_000 })

/** Entries have had time to expire. */
const hasRunLongEnough = (output: string) => /^Loads after ([3-9]|\d\d) s +\d{3,} /m.test(output)

test.concurrent('the example keeps its bound in one process, where following saves most loads', async () => {
  const [, plain, following] = /once warm +(\d+) +(\d+)/.exec(await runExample([], hasRunLongEnough))!
  expect(Number(following)).toBeLessThan(Number(plain) / 2)
})

test.concurrent('the example keeps its bound in three instances while Redis is stopped and continued', async (context) => {
  const server = await startRedis()
  context.onTestFinished(server.stop)
  const [node] = server.nodes
  let pausedAt: number | undefined
  await runExample(['--redis', server.url], (output) => {
    // On a busy machine, Redis can seem to be away before it is stopped.
    const isUp = output.split('Redis is away').length === output.split('Redis is back').length
    if (pausedAt === undefined && isUp && output.includes('after 1 s')) {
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
