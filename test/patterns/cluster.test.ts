import { spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { createSessions } from 'stalebound'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { connect } from '../support/clients.js'
import { type ClusterServer, startCluster, until } from '../support/servers.js'
import { times } from './contracts/backend.js'

let server: ClusterServer
beforeAll(async () => {
  server = await startCluster()
})
afterAll(() => server.stop())

test('four processes: of 1,000 calls exactly 5 pass, and a lock has one holder at a time', async () => {
  const file = fileURLToPath(new URL('contender.ts', import.meta.url))
  const children = times(4, () => {
    const child = spawn(process.execPath, ['--import', 'tsx', file, server.url], {
      stdio: ['pipe', 'pipe', 'inherit'],
    })
    onTestFinished(() => void child.kill())
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]()
    return { child, nextLine: async () => (await lines.next()).value }
  })
  await Promise.all(children.map(({ nextLine }) => nextLine()))
  for (const { child } of children) child.stdin.end('go')
  const reports = await Promise.all(children.map(async ({ nextLine }) => JSON.parse(await nextLine())))

  for (const algorithm of ['sliding', 'fixed', 'bucket']) {
    expect(reports.reduce((sum, { passed }) => sum + passed[algorithm], 0)).toBe(5)
  }
  const turns = reports.flatMap(({ turns }) => turns).sort((a, b) => a.fencingToken - b.fencingToken)
  expect(turns.map(({ total }) => total)).toEqual(times(100, (i) => i + 1))
}, 90_000)

test('a slot that is half moved logs nobody out', async () => {
  const { store, close } = await connect(server, 'url', { timeout: '20s' })
  onTestFinished(close)
  const sessions = createSessions({ store, name: 'moving', idle: '1h', absolute: '1h' })
  const id = await sessions.create('data', { owner: 'ann' })
  const key = (await server.keys()).find((key) => key.startsWith('sb-session:moving:'))!
  const slot = Number(await server.nodes[0]!.admin.call('cluster', 'keyslot', key))

  let read!: Promise<unknown>
  await server.migrateSlot(slot, async () => {
    const { admin } = await server.ownerOf(slot)
    await admin.config('RESETSTAT')
    read = sessions.get(id).catch((error) => error.code)
    await until('the read meets the move', async () =>
      /errorstat_(TRYAGAIN|ASK)/.test(await admin.info('errorstats')),
    )
  })
  expect(['data', 'STORE_FAILED']).toContain(await read)
  expect(await sessions.get(id)).toBe('data')
})

test('a logout is never confirmed and then undone by a slot that moves', async () => {
  const { store, close } = await connect(server, 'url', { timeout: '20s' })
  onTestFinished(close)
  const sessions = createSessions({ store, name: 'web', idle: '1h', absolute: '1h' })
  const ids = await Promise.all(times(200, () => sessions.create(1, { owner: 'ann' })))
  const key = (await server.keys()).find((key) => key.startsWith('sb-session:'))!
  const slot = Number(await server.nodes[0]!.admin.call('cluster', 'keyslot', key))

  let logout!: Promise<boolean>
  await server.migrateSlot(slot, async () => {
    const { admin } = await server.ownerOf(slot)
    await admin.config('RESETSTAT')
    logout = sessions.destroyAll('ann').then(
      () => true,
      () => false,
    )
    await until('the logout meets the move', async () =>
      /errorstat_(TRYAGAIN|ASK)/.test(await admin.info('errorstats')),
    )
  })
  if (!(await logout)) await sessions.destroyAll('ann')
  expect(new Set(await Promise.all(ids.map((id) => sessions.get(id))))).toEqual(new Set([undefined]))
})
