import { readdirSync, readFileSync } from 'node:fs'
import fc from 'fast-check'
import { expect, it, onTestFinished } from 'vitest'
import { judgeGrowth } from '../../chaos/growth.js'
import { describeImmortalKeys, describeOvergrowth } from '../../chaos/inspect.js'
import { Merge } from '../../chaos/merge.js'
import { startRedis } from '../support/servers.js'

const inRepository = (path) => new URL(`../../${path}`, import.meta.url)

it('merges histories in order, however late each part arrives', () => {
  const arrivals = fc.array(fc.record({ process: fc.constantFrom('a', 'b', 'c'), step: fc.nat(50) }))
  const property = fc.property(arrivals, (parts) => {
    const merged: number[] = []
    const sent: number[] = []
    const merge = new Merge(({ end }) => merged.push(end))
    const clocks = { a: 0, b: 0, c: 0 }
    for (const process in clocks) merge.add(process, [], 0)
    for (const { process, step } of parts) {
      clocks[process] += step
      sent.push(clocks[process])
      merge.add(process, [{ end: clocks[process] } as any], clocks[process])
      merge.drain(Infinity)
      expect(merged.length).toBe(sent.filter((end) => end < Math.min(...Object.values(clocks))).length)
    }
    for (const process in clocks) merge.close(process)
    merge.drain(Infinity)
    expect(merged).toEqual(sent.sort((a, b) => a - b))
  })
  fc.assert(property, { seed: 1 })
})

it('keeps the checker independent of the library', () => {
  const files = readdirSync(inRepository('chaos/checker')).map((name) => `chaos/checker/${name}`)
  for (const file of [...files, 'chaos/history.ts', 'chaos/terms.ts', 'chaos/postgres/terms.ts']) {
    for (const [, path] of readFileSync(inRepository(file), 'utf8').matchAll(/from '(.*)'/g))
      expect(path).toMatch(/^(\.\/\w+|\.\.\/(history|terms)|\.\.?\/postgres\/terms)\.js$/)
  }
})

it('tells a leak from a warm-up or a spike', () => {
  const isFlat = (valueAt) =>
    judgeGrowth(
      Array.from({ length: 120 }, (_, i) => valueAt(i)),
      0,
    ).isFlat
  expect(isFlat((i) => 1000 + 2 * i)).toBe(false)
  expect(isFlat((i) => 40 * Math.min(i, 30))).toBe(true)
  expect(isFlat((i) => (i === 119 ? 9000 : 1000))).toBe(true)
})

it('finds a key or a hash field without a TTL', async () => {
  const server = await startRedis()
  onTestFinished(server.stop)
  const node = server.nodes[0]!
  await node.admin.multi().set('mortal', 'x', 'EX', 600).hset('hash', 'a', 'x').exec()
  await node.admin.call('hexpire', 'hash', 600, 'fields', 1, 'a')
  expect(await describeImmortalKeys(node)).toBeUndefined()
  await node.admin.hset('hash', 'b', 'x')
  expect(await describeImmortalKeys(node)).toBe('1 keys have no TTL: hash')
  await node.admin.persist('mortal')
  expect(await describeImmortalKeys(node)).toMatch(/^2 keys/)
})

it('finds a record that has outgrown its limit', async () => {
  const server = await startRedis()
  onTestFinished(server.stop)
  const node = server.nodes[0]!
  await node.admin.lpush('sb:a:{0}:log', ...Array(1088).fill('x'))
  expect(await describeOvergrowth(node)).toBeUndefined()
  await node.admin.lpush('sb:a:{0}:log', 'x')
  expect(await describeOvergrowth(node)).toMatch(/log has 1089 members/)
})
