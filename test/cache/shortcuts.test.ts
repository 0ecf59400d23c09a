import { afterAll, beforeAll, expect, test } from 'vitest'
import { ENTRIES_SCRIPT } from '../../src/cache/redis/lua-entries.js'
import { MARK_SCRIPT } from '../../src/cache/redis/lua-head.js'
import { seededRandom } from '../../src/simulate/random.js'
import { startServer } from '../support/servers.js'

const START_MS = 4e12
let server
beforeAll(async () => {
  server = await startServer('single')
})
afterAll(() => server?.stop())

function swap(source, find, replace) {
  expect(source).toContain(find)
  return source.replace(find, replace)
}

const onGivenTime = ({ source }) => swap(source, "redis.call('TIME')", '{ 0, table.remove(ARGV) }')

test.each([1, 2, 3, 4])('the shortcuts do just what the verbs would (seed %i)', async (seed) => {
  const { admin } = server.nodes[0]
  const random = seededRandom(seed)
  const pick = (...choices) => choices[Math.floor(random() * choices.length)]
  const quick = onGivenTime(ENTRIES_SCRIPT)
  const sides = { a: quick, b: swap(quick, 'shortcuts[verb] and', 'false and') }
  const outcomes = new Set()
  let now = START_MS

  async function run(side, source, keys, args) {
    const head = `${seed}${side}`
    const entries = keys.map((key) => `${head}:row:${key}`)
    const allKeys = [head, `${head}:marks`, `${head}:log`, ...entries]
    const reply = await admin.call('eval', source, allKeys.length, ...allKeys, ...args, `${now}000`)
    const states = await admin.mget(head, ...entries)
    const expiries = await Promise.all([head, ...entries].map((key) => admin.call('pexpiretime', key)))
    return { lines: reply.replace(head, 'head').split('\n'), states, expiries }
  }

  for (let step = 0; step < 400; step++) {
    now += pick(1, 1, 1, 20, 20, 2000)
    if (random() < 0.05) {
      const args = ['channel\tclient', '1700', pick('tx', 'ty', 'crow')]
      for (const side in sides) await run(side, onGivenTime(MARK_SCRIPT), [], args)
    }
    const offer = () =>
      `${now + 5000}\t${now + pick(100, 6000, 6000)}\t0\t${pick('', 'x')}\t0\t0\t0\t\t${step}`
    const operation = () =>
      pick(
        ...['claim\tp\t0', 'claim\tp\t0', `claim\tq\t${(now - 30) * 1000}`, 'seize\tp\t', 'drop\t\t'],
        ...[`store\tp\t${offer()}`, `store\tp\t${offer()}`, `store\tq\t${pick('', offer())}`],
        ...[`fence\tw\t${pick('', '', 'lease')}`, 'drop\tw\t', 'drop\tw\t', `drop\tw\t${offer()}`],
      )
    const keys = [pick(1, 2), pick(1, 2), pick(1, 2)]
    const settings = `channel\tclient\trow\t${pick('', '', '', '', '2')}\t${seed === 4 ? 500 : 0}`
    const args = [settings, ...keys.map(operation)]
    const [a, b] = await Promise.all(
      Object.entries(sides).map(([side, source]) => run(side, source, keys, args)),
    )
    expect(a).toEqual(b)
    for (const result of a.lines.slice(3)) outcomes.add(result[0])
  }
  expect([...outcomes]).toEqual(expect.arrayContaining([...'FLNSVX']))
})
