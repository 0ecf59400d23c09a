import { execFile } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { startRedis } from '../support/servers.js'
import { versionedSource } from './source.js'

async function run(...args: string[]) {
  const file = fileURLToPath(new URL('whole-process.ts', import.meta.url))
  const flags = ['--max-old-space-size=512', '--import', 'tsx']
  return JSON.parse((await promisify(execFile)(process.execPath, [...flags, file, ...args])).stdout)
}

test.for(['memory', 'Redis'])(
  '100 kB values on a 512 MB heap are evicted: %s',
  { timeout: 90_000 },
  async (store) => {
    const args = ['--maxmemory', '100mb', '--maxmemory-policy', 'allkeys-lru']
    const server = store === 'Redis' ? await startRedis({ args }) : undefined
    onTestFinished(async () => void (await server?.stop()))
    const { loads, entries } = await run('heap', server?.url ?? '')
    expect(loads).toBe(6000)
    expect(entries).toBeLessThan(1500)
    if (!server) expect(entries).toBeGreaterThan(500)
  },
)

test('so are those of a Keyv, and small entries beside them stay', { timeout: 90_000 }, async () => {
  const { pages, codes } = await run('keyvHeap')
  expect(pages).toBeGreaterThan(500)
  expect(pages).toBeLessThan(1500)
  expect(codes).toBe(6000)
})

test('keys, sessions and fields are refused before they fill the heap, and none is lost', async () => {
  const { fills, whenFull } = await run('keptHeap')
  expect(fills).toHaveLength(5)
  for (const { added, error } of fills) {
    expect(error).toMatch(/^CapacityError: .* a quarter of the heap/)
    expect(added).toBeGreaterThan(1000)
    expect(added).toBeLessThan(1500)
  }
  expect(whenFull).toEqual([true, true, 'CapacityError', 'small', true, true])
})

test('context tracking is switched off when idle, and never while a loader runs', async () => {
  expect(await run('idle')).toEqual([2, 1, 3, 1])
})

describe('a singleton in two copies of the library', () => {
  async function twoCopies(mode: string) {
    vi.stubEnv('NODE_ENV', mode)
    const options = { singleton: randomUUID(), commitWindow: '0s' } as const
    const copy = async () => {
      vi.resetModules()
      return (await import('stalebound')).createCache
    }
    const [first, second] = [await copy(), await copy()]
    expect(first).not.toBe(second)
    const [a, b] = [first(options), second(options)]
    onTestFinished(() => a.close().then(() => void vi.unstubAllEnvs()))
    expect(() => second({ ...options, namespace: 'other' })).toThrow('namespace')
    return [a, b] as const
  }
  const LONG = { maxStaleness: '1h' } as const

  test('shares entries and invalidations in production, and runs each its own loader', async () => {
    const [a, b] = await twoCopies('production')
    const first = a.resource('row', { ...LONG, load: () => 'first' })
    const second = b.resource('row', { ...LONG, load: () => 'second' })
    const pages = a.resource('page', { ...LONG, load: () => second.get(1) })
    expect([await first.get(1), await pages.get(1), await second.get(2)]).toEqual([
      'first',
      'first',
      'second',
    ])
    await first.invalidate(1)
    expect(await pages.get(1)).toBe('second')
  })

  test('keeps invalidations for a declaration that many later ones have replaced', async () => {
    const [a, b] = await twoCopies('production')
    const source = versionedSource()
    const first = a.resource('row', { ...LONG, load: source.load })
    for (let version = 0; version < 20; version++) b.resource('row', { ...LONG, load: source.load, version })
    const load = source.hold()
    const before = first.get(1)
    await load.started
    await first.write(1, () => source.change(1))
    const after = first.get(1)
    load.release()
    expect([await before, await after]).toEqual([1, 2])
  })

  test('gives changed code none of the old entries in development', async () => {
    const [a, b] = await twoCopies('development')
    let helper = 'old'
    const declare = (cache) => cache.resource('row', { ...LONG, load: () => helper })
    const old = declare(a)
    expect([await old.get(1), await a.wrap('k', () => 'old', LONG)]).toEqual(['old', 'old'])
    helper = 'new'
    await sleep(1050)
    const saved = declare(b)
    expect([await saved.get(1), await b.wrap('k', () => 'new', LONG)]).toEqual(['new', 'new'])
    helper = 'newest'
    await old.invalidate(1)
    expect(await saved.get(1)).toBe('newest')
  })
})
