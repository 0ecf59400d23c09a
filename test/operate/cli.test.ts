import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { readFleet } from '../../src/operate/fleet.js'
import { openPage } from '../support/browser.js'
import { stalebound } from '../support/cli.js'
import { startRedis } from '../support/servers.js'
import { eventually, operatedFleet } from './support.js'

const HOSTILE = '<img src=x onerror=alert(1)>\u001b[2J\u202e'
const folder = mkdtempSync(join(tmpdir(), 'stalebound-top-'))
let server
beforeAll(async () => {
  server = await startRedis({ args: ['--requirepass', 'hunter2'] })
})
afterAll(async () => {
  rmSync(folder, { recursive: true })
  await server?.stop()
})

function setUp(context, storeOptions = {}) {
  const fleet = operatedFleet(context, { url: server.url.replace('//', '//:hunter2@') }, storeOptions)
  const command = (name, ...args) =>
    stalebound([name, server.url, fleet.namespace, ...args], { env: { REDISCLI_AUTH: 'hunter2' } })
  const json = async (name, ...args) => JSON.parse((await command(name, ...args, '--json')).stdout)
  return { ...fleet, command, json }
}

describe.concurrent('the commands', () => {
  test('inspect, purge and bypass an entry, with --key-prefix and --sharded', async (context) => {
    const { join, registered, command, json } = setUp(context, { keyPrefix: 'app:', sharded: true })
    const { rows, fill } = join({ load: () => ({ at: new Date(0), ids: new Set([1n]) }) }, { near: false })
    const flags = ['--key-prefix', 'app:', '--sharded']
    await fill(['user', 7] as never)
    await registered()
    expect(await json('inspect', 'row', '["user", 7]', '--value', ...flags)).toMatchObject({
      ageMs: expect.any(Number),
      tags: ['t'],
      value: { at: '1970-01-01T00:00:00.000Z', ids: ['1'] },
    })
    expect(await command('purge', 'row', '--all')).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('give --key-prefix or --sharded'),
    })
    expect(await command('purge', 'row', '["user",7]', ...flags)).toEqual({
      status: 0,
      stdout: 'Purged row ["user",7].\n',
      stderr: '',
    })
    expect(await rows.peek(['user', 7])).toBeUndefined()
    expect(await json('bypass', 'row', '--for', '10m', ...flags)).toMatchObject({ bypassedMs: 600_000 })
    expect((await command('inspect', ...flags)).stdout).toMatch(/^row +10m +- +3s +- +bypassed for 9m\d+s$/m)
    await command('bypass', 'row', '--end', ...flags)
    await fill()
    await command('purge', '--tag', 't', '--tag', 'u', ...flags)
    expect(await rows.peek('a')).toBeUndefined()
  })

  test('names, keys, tags and values stay text in the terminal and on the page', async (context) => {
    const { join: joinFleet, run, command, json } = setUp(context)
    const { cache, declare, fill } = joinFleet()
    await fill(HOSTILE, declare(HOSTILE, { load: () => HOSTILE, tags: () => [HOSTILE] }))
    await cache.close()
    await eventually(async () => expect((await run(readFleet)).resources[HOSTILE].hits).toBe(1))
    const file = join(folder, 'top.html')
    const outputs = await Promise.all([
      command('inspect', HOSTILE, HOSTILE, '--value'),
      command('inspect', 'unknown'),
      command('top', '--html', file),
    ])
    expect(outputs.map(({ status }) => status)).toEqual([0, 2, 0])
    for (const { stdout, stderr } of [...outputs, await command('purge', HOSTILE, HOSTILE)]) {
      expect(stdout + stderr).toContain('(1)>\\u001b[2J\\u202e')
      expect((stdout + stderr).replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u202e]/u)
    }
    expect(await json('top')).toMatchObject({ instances: 1, resources: { [HOSTILE]: { hits: 1, loads: 1 } } })

    const { page, problems } = await openPage(file, context)
    expect(await page.locator('h3').allTextContents()).toContain(
      '<img src=x onerror=alert(1)>\\u001b[2J\\u202e',
    )
    expect([await page.locator('svg').count(), await page.locator('img').count()]).toEqual([2, 0])
    for (const width of [360, 1200]) {
      await page.setViewportSize({ width, height: 800 })
      expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(width)
    }
    expect(problems).toEqual([])
  })

  test.for([
    [['purge', 'row'], 'Say what to purge'],
    [['purge', 'row', 'a', '--all'], 'Say what to purge'],
    [['purge', 'row', '--tag', 't'], '--tag takes no resource'],
    [['purge', '--tag', ''], 'a tag must be a string of 1 to'],
    [['bypass', 'row'], 'Say how long'],
    [['bypass', 'row', '--for', '2d'], '24h at most'],
    [['inspect', '--value'], 'needs a resource and a key'],
    [['top'], 'No cache has the namespace'],
  ] as const)('%j is refused', async ([[name, ...args], message], context) => {
    expect(await setUp(context).command(name, ...args)).toEqual({
      status: 2,
      stdout: '',
      stderr: expect.stringContaining(message),
    })
  })

  test('a wrong password is one error, which does not quote it', async () => {
    const { status, stderr } = await stalebound(['inspect', server.url.replace('//', '//:letmein@'), 'shop'])
    expect(status).toBe(2)
    expect(stderr).toMatch(/^stalebound: .*password.*\n$/)
    expect(stderr).not.toContain('letmein')
  })
})
