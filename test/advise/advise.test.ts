import fc from 'fast-check'
import { createCache } from 'stalebound'
import { describe, expect, onTestFinished, test } from 'vitest'
import { advise } from '../../src/advise/index.js'
import { adviceMarkdown, adviceText } from '../../src/report/advice.js'
import { stalebound } from '../support/cli.js'
import { startRedis } from '../support/servers.js'

const bounded = (input = {}) => advise({ maxStaleness: '120s', consistency: 'bounded', ...input })

test('the TTL is the tolerance less the lag', () => {
  expect(bounded()).toMatchObject({ ttlMs: 120_000, lagMs: 0, expectedHitRatio: null, largerTolerances: [] })
  expect(bounded({ lag: '15s' })).toMatchObject({
    ttlMs: 105_000,
    stalenessWindowMs: 120_000,
    lagAdjustment: '120s tolerance - 15s lag = 105s',
    jitter: { minMs: 94_500, maxMs: 105_000 },
  })
})

test.each([
  [{ maxStaleness: undefined }, 'maxStaleness is required'],
  [{ consistency: undefined }, 'consistency must be'],
  [{ maxStaleness: '120' }, 'has no unit'],
  [{ lag: '2m' }, 'uses up the whole tolerance'],
  [{ ttl: '3m' }, 'over the budget'],
  [{ consistency: 'strong', lag: '1s' }, 'Read from the primary'],
  [{ immutable: true, changesEvery: '1h' }, 'contradict'],
  [{ readsPerSecond: Number.NaN }, 'readsPerSecond must be'],
  [{ evictionPolicy: 'allkey-lru' }, 'Did you mean "allkeys-lru"'],
  [{ maxStalenes: '1s' }, 'Did you mean "maxStaleness"'],
])('%j is refused', (input, words) => {
  expect(() => bounded(input)).toThrow(
    expect.objectContaining({ code: 'INVALID_OPTION', message: expect.stringContaining(words) }),
  )
})

test('where a stale read is a failure, a TTL alone is refused', () => {
  const advice = bounded({ consistency: 'strong', evictionPolicy: 'volatile-lru' })
  expect(advice).toMatchObject({ ttlMs: 120_000, ttlRole: 'backstop', invalidateOnWrite: true })
  expect(advice.justification).toContain('A TTL alone is refused')
  expect(advice.code!.stalebound).toMatch(/consistency: 'strong'.*\.write\(/s)
  expect(advice.evictionNote).toContain('need noeviction')
})

test('immutable data needs no tolerance, and gains no freshness', () => {
  expect(advise({ immutable: true })).toMatchObject({ ttlMs: null, ttlRole: 'cleanup', causes: [] })
  expect(adviceText(advise({ immutable: true }))).toContain('a TTL adds no freshness')
  expect(bounded({ immutable: true, readsPerSecond: 1 }).expectedStaleRatio).toBe(0)
})

test('data that changes often for its TTL should be invalidated on write too', () => {
  expect(bounded({ changesEvery: '5m' }).invalidateOnWrite).toBe(true)
  expect(bounded({ changesEvery: '1h' }).invalidateOnWrite).toBe(false)
})

test('following is advised where entries would be mostly stale, or loads mostly wasted', () => {
  const following = (facts) => advise({ maxStaleness: '60s', consistency: 'bounded', ...facts }).following
  expect(following({ changesEvery: '10s' })).toMatchObject({ because: 'stale', expectedLoadsPerSecond: null })
  const quiet = { maxStaleness: '1s', changesEvery: '1d', readsPerSecond: 100 }
  expect(following(quiet)).toMatchObject({
    because: 'loads',
    expectedLoadsPerSecond: expect.closeTo(1 / 600, 4),
  })
  expect(following({ ...quiet, keepFor: '1m' })?.note).toMatch(
    'up to 60s under the same bound, with about 59 times',
  )
  expect(adviceText(advise({ ...quiet, consistency: 'bounded' }))).toMatch(
    /Follow the database\n.*feed\.rows/s,
  )
  for (const facts of [
    {},
    { immutable: true, readsPerSecond: 100 },
    { changesEvery: '5m', readsPerSecond: 100 },
    { changesEvery: '10s', invalidatedOnWrite: true },
    { changesEvery: '10s', consistency: 'strong' },
    { ...quiet, readsPerSecond: 0.001 },
  ]) {
    expect(following(facts), JSON.stringify(facts)).toBeNull()
  }
})

test('each cause applies only where the facts say so', () => {
  const applying = (input: object) => bounded(input).causes.map(({ applies }) => applies)
  expect(applying({})).toEqual([true, false, null])
  expect(applying({ lag: '1s', nodes: 4 })).toEqual([true, true, true])
  expect(applying({ invalidatedOnWrite: true, nodes: 1 })).toEqual([false, true, false])
})

test('a schedule gives a full and a conservative choice', () => {
  const advice = bounded({ maxStaleness: '1h', refreshedEvery: '1h' })
  expect(advice.schedule).toMatchObject({ full: { ttlMs: 3_600_000 }, conservative: { ttlMs: 1_800_000 } })
  expect(adviceText(advice)).toMatch(/Full: TTL 1h.*Conservative: TTL 30m/s)
})

test.each([
  [undefined, 'No policy was given'],
  ['noeviction', 'refuses writes'],
  ['ALLKEYS-LFU', 'least often used'],
  ['volatile-ttl', 'least time left'],
])('the eviction note explains %s', (evictionPolicy, words) => {
  expect(bounded({ evictionPolicy }).evictionNote).toMatch(new RegExp(`not the eviction policy.*${words}`))
})

test('for a busy key, twice the tolerance halves the loads', () => {
  const [twice] = bounded({ readsPerSecond: 1000 }).largerTolerances
  expect(twice!.stalenessWindowMs).toBe(240_000)
  expect(twice!.loadsSavedRatio).toBeCloseTo(0.5, 4)
})

test('no advice passes the tolerance, and every ratio is one', () => {
  const ms = fc.integer({ min: 1, max: 3e9 }).map((milliseconds) => ({ milliseconds }))
  const change = fc.oneof(fc.record({ changesEvery: ms }), fc.record({ refreshedEvery: ms }))
  const more = fc.record({
    readsPerSecond: fc.double({ min: 1e-6, max: 1e9, noNaN: true }),
    invalidatedOnWrite: fc.boolean(),
    jitter: fc.constantFrom('level', 'off', '50%'),
  })
  fc.assert(
    fc.property(ms, ms, change, more, (budget, lag, changes, rest) => {
      const toleranceMs = budget.milliseconds + lag.milliseconds
      const advice = bounded({ maxStaleness: { milliseconds: toleranceMs }, lag, ...changes, ...rest })
      expect(advice.jitter!.maxMs + lag.milliseconds).toBe(toleranceMs)
      expect(advice.jitter!.minMs).toBeGreaterThan(0)
      expect(advice.expectedStaleRatio).toBeGreaterThanOrEqual(0)
      expect(advice.expectedStaleRatio).toBeLessThanOrEqual(advice.expectedHitRatio!)
      expect(advice.expectedHitRatio).toBeLessThanOrEqual(1)
      expect(adviceText(advice)).not.toMatch(/NaN|undefined|Infinity/)
    }),
    { seed: 6 },
  )
})

test('the code to paste runs, whatever the name', async () => {
  const server = await startRedis()
  onTestFinished(() => server.stop())
  const redis = server.nodes[0]!.admin
  const name = "it's \\ a\nname"
  const { code } = bounded({ name, lag: '15s', changesEvery: '1m', jitter: '7%' })
  for (const source of [code!.stalebound, code!.redis]) {
    let row = 'old'
    const db = { find: async () => row, update: async (_, value) => (row = value) }
    const { read, update } = new Function('cache', 'redis', 'db', `${source}\nreturn { read, update }`)(
      createCache(),
      redis,
      db,
    )
    await read(1)
    row = 'changed unseen'
    expect(await read(1)).toBe('old')
    await update(1, 'new')
    expect(await read(1)).toBe('new')
  }
  expect(await redis.pttl(`${name}:1`)).toSatisfy((ttlMs: number) => ttlMs > 60_000 && ttlMs <= 105_000)
})

test('a name or reason stays text', () => {
  const advice = bounded({ name: 'a\u009b2J', reason: '<b>x</b> | [y](z)\n# \u001b[2J' })
  expect(adviceMarkdown(advice, '*a*')).toContain('# TTL decision: \\*a\\*')
  expect(adviceMarkdown(advice)).toContain('\\<b\\>x\\</b\\> \\| \\[y\\](z) # ')
  expect((adviceText(advice) + adviceMarkdown(advice)).replaceAll('\n', '')).not.toMatch(/\p{Cc}/u)
})

describe.concurrent('the command', () => {
  const command = (line: string) => stalebound(['advise', ...line.split(' ')])

  test('prints the record as JSON', async () => {
    const facts = '--lag 15s --changes-every 10m --reads-per-second 5 --eviction-policy allkeys-lru'
    const { status, stdout } = await command(`--max-staleness 120s --consistency bounded ${facts} --json`)
    expect(status).toBe(0)
    expect(JSON.parse(stdout)).toMatchObject({
      ttlMs: 105_000,
      lagMs: 15_000,
      expectedHitRatio: expect.closeTo(525 / 526, 6),
      expectedStaleRatio: expect.closeTo(0.0825, 3),
    })
  })

  test('invents no tolerance', async () => {
    expect(await command('--consistency bounded')).toEqual({
      status: 2,
      stdout: '',
      stderr: expect.stringContaining('--max-staleness'),
    })
  })

  test('advises on each resource of a policy', async () => {
    const { resources } = JSON.parse((await command('examples/policy.yaml --json')).stdout)
    expect(resources).toMatchObject({
      category: { ttlMs: 3_600_000 },
      product: { ttlMs: 55_000, consistency: 'bounded' },
      stock: { ttlMs: 2000, ttlRole: 'backstop' },
    })
  })

  test("ends a policy's text with a row for each resource", async () => {
    const rows = (await command('examples/policy.yaml')).stdout.trimEnd().split('\n').slice(-4)
    expect(rows).toEqual([
      expect.stringMatching(/category +1h +bounded/),
      expect.stringMatching(/product +55s +bounded/),
      expect.stringMatching(/exchange-rate .* bounded/),
      expect.stringMatching(/stock +2s.* strong .*yes/),
    ])
  })

  test('refuses a flag that the file would overrule', async () => {
    expect(await command('examples/policy.yaml --lag 1s')).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('Set lag in the file'),
    })
  })
})
