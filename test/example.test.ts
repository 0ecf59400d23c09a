import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { expect, test } from 'vitest'
import { startRedis } from './support/servers.js'

async function runExample(args: string[], onOutput = (_text: string) => {}) {
  const child = spawn(process.execPath, ['--import', 'tsx', 'examples/product-api/main.ts', ...args])
  let output = ''
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => {
      output += chunk
      onOutput(String(chunk))
    })
  }
  const [status] = await once(child, 'exit')
  expect(output).toMatch(
    /\(0 failed\)\nHits +[1-9]\d+.*Oldest age served +[1-9]\d* ms, of a budget of 2000 ms: kept/s,
  )
  expect(status).toBe(0)
  return output
}

test.concurrent('the example keeps its budget in one process', async () => {
  await runExample(['--seconds', '3'])
})

test.concurrent('the example keeps its budget in three processes while Redis is stopped and continued', async (context) => {
  const server = await startRedis()
  context.onTestFinished(server.stop)
  const [node] = server.nodes
  const output = await runExample(['--redis', server.url, '--seconds', '7'], (text) => {
    if (text.includes(' 1s ')) node.pause()
    if (text.includes('Redis is away')) node.resume()
  })
  expect(output).toMatch(/Redis is away.*Redis is back/s)
}, 60_000)
