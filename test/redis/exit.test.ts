import { execFile } from 'node:child_process'
import { connect } from 'node:net'
import { promisify } from 'node:util'
import { describe, test, vi } from 'vitest'
import { HOST, startRedis, startServer, until } from '../support/servers.js'

vi.setConfig({ testTimeout: 90_000 })

/** Rejects unless the program ends by itself. */
async function run(program: string) {
  const args = ['--import', 'tsx', '--input-type=module', '--eval', program]
  return (await promisify(execFile)(process.execPath, args, { timeout: 50_000 })).stdout.trim()
}

const forgetsToClose = (url, timeout) => `
  import { redisStore } from './src/redis.ts'
  const { link } = redisStore('${url}', { timeout: '${timeout}' })
  link.subscribe('news', () => {})
  link.warnUnlessNoEviction('locks')
  const calls = ['a', 'b', 'c'].map((key) => link.command(key, 'set', [key, 'v']).catch((error) => error.code))
  console.log((await Promise.all(calls)).join())`

const FAILED = 'STORE_FAILED,STORE_FAILED,STORE_FAILED'

describe.concurrent('a script that never closes its store gets its replies, and exits', () => {
  test.for(['single', 'cluster'] as const)('on a healthy %s', async (kind, { expect, onTestFinished }) => {
    const server = await startServer(kind)
    onTestFinished(server.stop)
    expect(await run(forgetsToClose(server.url, '1m'))).toBe('OK,OK,OK')
  })

  test('under fake timers', async ({ expect, onTestFinished }) => {
    const server = await startRedis()
    onTestFinished(server.stop)
    const fakeTimers = "import { mock } from 'node:test'; mock.timers.enable({ apis: ['setTimeout'] })"
    expect(await run(`${fakeTimers}${forgetsToClose(server.url, '1m')}`)).toBe('OK,OK,OK')
  })

  test.for(['kill', 'pause'])('after a %s of the server', async (fault, { expect, onTestFinished }) => {
    const server = await startRedis()
    onTestFinished(server.stop)
    await server.nodes[0][fault]()
    expect(await run(forgetsToClose(server.url, '200ms'))).toBe(FAILED)
  })

  test('when connections are neither accepted nor refused', async ({ expect, onTestFinished }) => {
    const server = await startRedis({ args: ['--tcp-backlog', '1'] })
    server.nodes[0].pause()
    const backlog = [1, 2, 3].map(() => connect(server.port, HOST).on('error', () => {}))
    onTestFinished(() => Promise.all([server.stop(), ...backlog.map((socket) => socket.destroy())]))
    expect(await run(forgetsToClose(server.url, '200ms'))).toBe(FAILED)
  })
})

test('a test server does not outlive a process that is killed', async ({ expect }) => {
  const { stdout } = await run(`
    import { startRedis } from './test/support/servers.ts'
    const { port, nodes } = await startRedis()
    nodes[0].pause()
    process.stdout.write(String(port), () => process.kill(process.pid, 'SIGKILL'))`).catch((error) => error)
  expect(stdout).toMatch(/^\d+$/)
  const isRefused = () =>
    new Promise((resolve) => {
      const socket = connect(Number(stdout), HOST, () => resolve(socket.destroy() && false))
      socket.on('error', () => resolve(true))
    })
  await until('its port is closed', isRefused)
})
