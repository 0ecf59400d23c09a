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
  const [outcomes, grants] = [new Set(), new Map()]
  const lagMs = seed === 4 ? 500 : 0
  let now = START_MS

  async function run(side, source, keys, args) {
    const head = `${seed}${side}`
    const entries = keys.map((key) => `${head}:row:${key}`)
    const allKeys = [head, `${head}:marks`, `${head}:log`, ...entries]
    const reply = await admin.call('eval', source, allKeys.length, ...allKeys, ...args, `${now}000`, 1)
    const states = await admin.mget(head, ...entries)
    const expiries = await Promise.all([head, ...entries].map((key) => admin.call('pexpiretime', key)))
    return { lines: reply.replace(head, 'head').split('\n'), states, expiries }
  }

  for (let step = 0; step < 700; step++) {
    now += pick(1, 1, 1, 20, 20, 2000)
    if (random() < 0.05) {
      const args = ['channel\tclient', '1700', pick('tx', 'ty', 'crow')]
      for (const side in sides) await run(side, onGivenTime(MARK_SCRIPT), [], args)
    }
    const version = pick('', '', '', '', '2')
    const steps = [pick(1, 2), pick(1, 2), pick(1, 2)].map((key) => {
      const offer = (verb, token) => {
        const grant = grants.get(`${key}${token}`) ?? 'old\t1\t1'
        const body = pick('', ...new Array(5).fill(`0\t0\t0\t\t${step}`))
        const line = [`v${version}`, now + pick(100, 6000, 6000), grant, now + 5000, pick('', 'x'), body]
        return [`${verb}\t${token}\t${lagMs}`, `sb1\n${line.join('\t')}\n`]
      }
      const words = pick(
        ...['claim\tp\t0', 'claim\tp\t0', `claim\tq\t${(now - 30) * 1000}`, 'seize\tp\t', 'drop\t\t'],
        ...[offer('store', 'p'), offer('store', 'p'), offer('store', 'p'), offer('store', 'q'), 'store\tq\t'],
        ...[`fence\tw\t${pick('', '', 'lease')}`, 'drop\tw\t', 'drop\tw\t', offer('drop', 'w')],
      )
      return { key, words: [words].flat() }
    })
    const keys = steps.map(({ key }) => key)
    const args = [`channel\tclient\trow\t${version}\t${lagMs}`, ...steps.flatMap(({ words }) => words)]
    const [a, b] = await Promise.all(
      Object.entries(sides).map(([side, source]) => run(side, source, keys, args)),
    )
    expect(a).toEqual(b)
    for (const [i, { key, words }] of steps.entries()) {
      const result = a.lines[3 + i]
      outcomes.add(result[0])
      if (result[0] === 'L') grants.set(`${key}${words[0].split('\t')[1]}`, result.slice(1))
    }
  }
  expect([...outcomes]).toEqual(expect.arrayContaining([...'FLNSVX']))
})

test('a late copy of a claim does not revive a void lease', async () => {
  const run = async (...args) => {
    const keys = ['late', 'late:marks', 'late:log', 'late:row:a']
    const settings = 'channel\tclient\trow\t\t0'
    const reply = await server.nodes[0].admin.call(
      'eval',
      onGivenTime(ENTRIES_SCRIPT),
      4,
      ...keys,
      settings,
      ...args,
      `${now++}000`,
      1,
    )
    return reply.split('\n')[3]
  }
  let now = START_MS
  const offerUnder = (lease) => `sb1\nv\t${now + 5000}\t${lease.slice(1)}\t${now + 5000}\t\t0\t0\t0\t\t1\n`
  const first = await run('claim\tp\t0')
  await run('drop\t\t')
  await run('claim\tp\t0')
  expect(await run('store\tp\t0', offerUnder(first))).toBe('X')
  const second = await run('claim\tp\t0')
  expect(await run('store\tp\t0', offerUnder(second))).toBe('S')
})
