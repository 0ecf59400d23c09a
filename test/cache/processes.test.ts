import { fork } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { afterAll, beforeAll, test } from 'vitest'
import { startRedis } from '../support/servers.js'
import { versionedSource } from './source.js'

let server
const children: any[] = []
beforeAll(async () => {
  server = await startRedis()
})
afterAll(async () => {
  for (const child of children) child.kill('SIGKILL')
  await server?.stop()
})

/** One process for each of `settings`, all loading from one source in this process. */
async function startInstances(...settings: object[]) {
  const [namespace, source] = [randomUUID(), versionedSource()]
  const start = async (own: object) => {
    const input = JSON.stringify({ url: server.url, namespace, ...own })
    const child = fork(new URL('instance.ts', import.meta.url), [input], { execArgv: ['--import', 'tsx'] })
    children.push(child)
    await once(child, 'message')
    const calls: ((entries) => void)[] = []
    child.on('message', async ({ load, key, call, entries }: any) => {
      if (load) child.send({ answer: load, value: await source.load(key) })
      else calls[call - 1](entries)
    })
    const read = (key: string, callers = 1) =>
      new Promise<any[]>((resolve) => child.send({ call: calls.push(resolve), key, callers }))
    return { child, read }
  }
  return { source, instances: await Promise.all(settings.map(start)) }
}

test('four processes with 50 callers each share one load', async ({ expect }) => {
  const { source, instances } = await startInstances({}, {}, {}, {})
  const load = source.hold()
  const reads = Promise.all(instances.map(({ read }) => read('a', 50)))
  await load.started
  await sleep(200)
  load.release()
  expect((await reads).flat().map(({ value }) => value)).toEqual(new Array(200).fill(1))
  expect(source.loads).toBe(1)
})

test.concurrent('another process takes over from a holder that was killed', async ({ expect }) => {
  const { source, instances } = await startInstances({}, {})
  const [holder, waiter] = instances
  const load = source.hold()
  void holder.read('a')
  await load.started
  const waiting = waiter.read('a')
  holder.child.kill('SIGKILL')
  await once(holder.child, 'exit')
  expect([(await waiting)[0].source, source.loads]).toEqual(['load', 2])
})

test.concurrent('clocks that are an hour wrong change no age', async ({ expect }) => {
  const options = { maxStaleness: '4s', refreshAhead: false }
  const { source, instances } = await startInstances(
    { clockOffsetMs: 3_600_000, options },
    { clockOffsetMs: -3_600_000, options },
  )
  const [ahead, behind] = instances
  await Promise.all([ahead.read('x'), behind.read('y')])
  const loadedBy = performance.now()
  source.change('x')
  source.change('y')
  await sleep(300)
  const readAcross = async () => (await Promise.all([behind.read('x'), ahead.read('y')])).flat()
  for (const entry of await readAcross()) {
    expect(entry).toMatchObject({ value: 1, source: 'redis' })
    expect(entry.ageMs).toBeGreaterThanOrEqual(299)
  }
  await sleep(loadedBy + 4002 - performance.now())
  expect((await readAcross()).map(({ value }) => value)).toEqual([2, 2])
})
