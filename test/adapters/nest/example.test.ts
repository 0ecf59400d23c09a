// The example, against the built package: compiled by tsc, tested by Jest, and run as two processes.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { beforeAll, expect, onTestFinished, test } from 'vitest'
import { CHECKOUT, copyBuilt, run, scratchFolder } from '../../package/consumer.js'
import { startRedis } from '../../support/servers.js'
import { visitor } from '../support.js'

const EXAMPLE = join(CHECKOUT, 'examples/nest')
const PATIENCE = { timeout: 30_000 }

beforeAll(() => copyBuilt(join(EXAMPLE, 'node_modules/stalebound')))

async function startInstance(env) {
  const child = spawn(process.execPath, ['dist/main.js'], {
    cwd: EXAMPLE,
    env: { ...process.env, ...env, PORT: '0' },
    stdio: ['ignore', 'pipe', 'ignore'],
  })
  onTestFinished(() => void child.kill('SIGKILL'))
  for await (const line of createInterface(child.stdout)) {
    const url = line.match(/^Try (http:[/\d.:]+\d)\//)?.[1]
    if (url) return { child, send: visitor(url).send }
  }
  throw new Error('The example ended before it listened.')
}

test('its service passes its unit tests under Jest', async () => {
  const args = ['node_modules/jest/bin/jest.js', '--json', '--runInBand']
  expect(JSON.parse(await run(EXAMPLE, process.execPath, args))).toMatchObject({ numPassedTests: 2 })
})

test('two instances share entries, invalidations and limits, and outlive Redis', {
  timeout: 180_000,
}, async () => {
  const [server, data] = await Promise.all([
    startRedis(),
    scratchFolder(),
    run(EXAMPLE, 'npm', ['run', 'build']),
  ])
  onTestFinished(() => server.stop().then(() => rm(data, { recursive: true })))
  const env = { REDIS_URL: server.url, DATA_DIR: data }
  const [here, there] = await Promise.all([startInstance(env), startInstance(env)])
  const bodyAt = (instance, path) => async () => (await instance.send(path)).body
  const cheap = '/products?maxPriceCents=2000'
  const kettle = (priceCents) => ({ id: 1, name: 'Kettle', priceCents })
  for (const { send } of [here, there]) {
    await expect.poll(async () => (await send('/health')).status, PATIENCE).toBe(200)
  }

  // A change that the cache is not told of shows who reads the source. `costCents` stays hidden on a hit too.
  expect(await bodyAt(here, '/products/1')()).toEqual(kettle(3000))
  expect(await bodyAt(there, '/products/1')()).toEqual(kettle(3000))
  expect(await bodyAt(there, cheap)()).toHaveLength(1)
  await writeFile(join(data, 'catalogue-price-1'), '1')
  for (const instance of [here, there]) {
    expect(await bodyAt(instance, '/products/1')()).toEqual(kettle(3000))
    expect(await bodyAt(instance, cheap)()).toHaveLength(1)
  }
  expect((await there.send('/products/9')).status).toBe(404)

  const setPrice = ({ send }) => send('/products/1/price', 'PUT', { priceCents: 1900 })
  expect((await setPrice(here)).body).toEqual(kettle(1900))
  await expect.poll(bodyAt(there, '/products/1'), PATIENCE).toEqual(kettle(1900))
  await expect.poll(bodyAt(there, cheap), { timeout: 10_000 }).toHaveLength(2)

  const answers = []
  for (const instance of [there, here, there, here, there]) answers.push(await setPrice(instance))
  expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 200, 429])
  expect(answers[4].headers.get('retry-after')).toBe('60')

  here.child.kill()
  expect(await once(here.child, 'exit')).toEqual([null, 'SIGTERM'])

  await server.stop()
  expect((await there.send('/products/2')).body.name).toBe('Teapot')
  const { status, body } = await there.send('/health')
  expect([status, body.error.cache.status]).toEqual([503, 'down'])
})
