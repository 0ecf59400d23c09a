import { describe, expect, test } from 'vitest'
import { Expiry } from '../../src/audit/watch.js'
import {
  between,
  brief,
  DAY,
  type Entry,
  examine,
  HOUR,
  MINUTE,
  NOW_MS,
  SECOND,
  STYLES,
  times,
} from './keyspaces.js'

const family = (name: string, count: number, ttl: (i: number) => number) =>
  times<Entry>(count, (i) => [`${name}:${i}`, ttl(i)])
const jittered = (ttlMs: number) => () => between(0.9 * ttlMs, ttlMs)
const steady = (ttlMs: number) => () => between(1, ttlMs)

describe.each(Object.entries(STYLES))('keys with %s', (_, [key, pattern]) => {
  test('give each planted fault, and nothing else', () => {
    const keys = (name: string, count: number, ttl: (i: number) => number) =>
      times<Entry>(count, (i) => [key(name, i), ttl(i)])
    const { found } = examine([
      ...keys('product', 1500, steady(HOUR)),
      ...keys('review', 1000, jittered(10 * MINUTE)),
      ...keys('bundle', 200, (i) => (i < 7 ? -1 : between(1, DAY))),
      ...keys('price', 800, () => 20 * MINUTE + between(0, 500)),
      ...keys('quote', 100, (i) => (i < 9 ? 45_000 * SECOND : between(30_000, 45_000))),
    ])
    const at = (name: string) => pattern.replace('FAMILY', name)
    expect(found).toEqual([
      `no-ttl ${at('bundle')} 7`,
      `unit-mistake ${at('quote')} 9`,
      `expiry-cliff ${at('price')} 800`,
    ])
  })
})

test.each([
  ['steady traffic with a TTL of 2s', family('hit', 5000, steady(2 * SECOND))],
  ['steady traffic with a TTL of 7s', family('hit', 5000, steady(7 * SECOND))],
  ['steady traffic with a TTL of 1m', family('hit', 20_000, steady(MINUTE))],
  ['a batch with 10% off 1m', family('item', 10_000, jittered(MINUTE))],
  ['a batch with 10% off 5m', family('item', 10_000, jittered(5 * MINUTE))],
  ['a batch of 499', family('item', 499, () => HOUR)],
  [
    'round TTLs',
    [1, 7, 14, 30, 90, 365, 3650].flatMap((days) =>
      family(`d${'x'.repeat(days % 4)}ays`, 9, () => days * DAY),
    ),
  ],
  ['short misses among long hits', family('item', 100, (i) => (i < 20 ? MINUTE : DAY))],
  ['a lone key whose 30 days have run down', family('item', 1, () => 15 * MINUTE * 1000 - 10 * MINUTE)],
  ['one key about to expire', family('item', 50, (i) => (i < 1 ? 3600 : HOUR))],
])('no false alarm on %s', (_, entries) => {
  expect(examine(entries).found).toEqual([])
})

describe('a cliff', () => {
  test('says when and how many', () => {
    expect(examine(family('item', 500, () => 90_500)).findings).toMatchObject([
      { keys: 500, inMs: 90_000, spanMs: 1000, at: '2026-01-01T00:01:30.000Z' },
    ])
  })

  test('is found a month away, and in a batch that took a while to write', () => {
    expect(examine(family('item', 600, () => 30 * DAY)).found).toEqual(['expiry-cliff item:* 600'])
    expect(examine(family('item', 9000, () => HOUR - between(0, 20_000))).found).toEqual([
      'expiry-cliff item:* 9000',
    ])
  })

  test('is laid to its own pattern, not to a busy one around it', () => {
    const entries = [...family('busy', 40_000, steady(200 * SECOND)), ...family('batch', 700, () => 100_500)]
    expect(examine(entries).found).toEqual(['expiry-cliff batch:* 700'])
  })

  test('is found within a pattern whose other keys are spread over days', () => {
    const { findings } = examine(family('item', 20_000, (i) => (i < 900 ? DAY : between(1, 2 * DAY))))
    expect(findings).toMatchObject([{ rule: 'expiry-cliff', pattern: 'item:*', inMs: DAY }])
    expect(findings[0]!.keys).toBeGreaterThan(880)
  })

  test('made of many patterns is reported once', () => {
    const names = times(20, (i) => `part${'abcdefghijklmnopqrst'[i]}`)
    expect(examine(names.flatMap((name) => family(name, 40, () => HOUR))).found).toEqual([
      'expiry-cliff * 800',
    ])
  })
})

test.each([
  ['EXPIREAT with milliseconds', NOW_MS * 1000 - NOW_MS, 'a date in milliseconds'],
  ['EXPIRE with a date', NOW_MS + HOUR, 'a date was given'],
  ['EX with a week in milliseconds', 7 * DAY * 1000, '19 years'],
  ['EX with an hour in milliseconds', HOUR * 1000 - 5000, '3,600,000 seconds. That is probably 1h'],
  ['EX with a minute in milliseconds', MINUTE * 1000 - 5000, '60,000 seconds. That is probably 1m'],
])('%s is a unit mistake', (_, ttlMs, words) => {
  expect(examine(family('item', 3, () => ttlMs)).findings).toMatchObject([
    { rule: 'unit-mistake', keys: 3, message: expect.stringContaining(words) },
  ])
})

test('PX with seconds, among keys that have it right, is a unit mistake', () => {
  expect(examine(family('item', 100, (i) => (i < 5 ? 3400 : HOUR))).findings).toMatchObject([
    { rule: 'unit-mistake', keys: 5, message: expect.stringContaining('shorter') },
  ])
})

describe('with a policy', () => {
  const policy = {
    classes: { medium: { maxStaleness: '1m' } },
    resources: {
      product: { class: 'medium', lag: '15s', keys: ['product:*'] },
      image: { maxStaleness: '1h', staleIfError: '1h', keys: ['product:*:image'] },
      'a:b': { maxStaleness: '2s' },
    },
    permanent: ['*:settings'],
    sliding: ['product:hot:*'],
  }
  const found = (...entries: Entry[]) => examine(entries, { policy }).found

  test('the limit is the tolerance less the lag, to the millisecond', () => {
    expect(found(['product:1', 45_000], ['product:2', 45_001])).toEqual(['over-budget product:* 1'])
  })

  test('the most specific pattern wins, and staleIfError adds to its limit', () => {
    expect(found(['product:1:image', 2 * HOUR], ['product:2:image', 2 * HOUR + 1])).toEqual([
      'over-budget product:*:image 1',
    ])
  })

  test('a thousand times the budget is a unit mistake', () => {
    expect(found(['product:1', 44_990 * SECOND])).toEqual(['unit-mistake product:* 1'])
  })

  test('only the permanent keys may lack a TTL', () => {
    expect(found(['site:settings', -1], ['product:1', -1])).toEqual(['no-ttl product:* 1'])
  })

  test('leave to slide is no leave to pass the budget', () => {
    expect(found(['product:hot:1', HOUR])).toEqual(['over-budget product:hot:* 1'])
  })

  test('our own entries are matched by name, and may be under a lease', () => {
    expect(found(['sb:shop:{0}:a%3ab:1', 10_000], ['sb:shop:{0}:marks', DAY], ['sb:shop:{0}', DAY])).toEqual(
      [],
    )
    expect(found(['sb:shop:{18}:a%3ab:1', 10_001])).toEqual(['over-budget sb:shop:{*}:a%3ab:* 1'])
  })
})

test('our own entries may remember an invalidation for the lag and a lease', () => {
  const policy = { resources: { item: { maxStaleness: '20s', lag: '15s' } } }
  expect(examine([['sb:shop:{0}:item:1', 18_000]], { policy }).found).toEqual([])
  expect(examine([['sb:shop:{0}:item:1', 18_001]], { policy }).found).toHaveLength(1)
})

test('our own entries make a cliff only where the policy turns jitter off', () => {
  const entries = family('sb:shop:{0}:item', 600, () => HOUR)
  const policy = { resources: { item: { maxStaleness: '1h', jitter: 'off' } } }
  expect(examine(entries).found).toEqual([])
  expect(examine(entries, { policy }).found).toEqual(['expiry-cliff sb:shop:{*}:item:* 600'])
})

describe('the keys of job queues', () => {
  const jobs = (prefix: string): Entry[] => [
    ...family(`${prefix}:mail`, 30, () => -1),
    ...['meta', 'id', 'wait', 'events'].map((part): Entry => [`${prefix}:mail:${part}`, -1]),
    [`${prefix}:mail:7:lock`, 30_000],
  ]

  test.each([
    jobs('bull'),
    jobs('{bull}'),
    jobs('shop:bull'),
    jobs('bq'),
    jobs('rq'),
    ['queues', 'queue:default', 'schedule', 'retry', 'stat:processed'].map((key): Entry => [key, -1]),
    ['celery', '_kombu.binding.celery', 'unacked_index'].map((key): Entry => [key, -1]),
  ])('need no TTL (%j)', (...entries) => {
    expect(examine(entries).found).toEqual([])
  })

  test('must not be evicted', () => {
    const primaries = [{ policy: 'allkeys-lru', maxBytes: 100, usedBytes: 10, keys: 35, keysWithTtl: 1 }]
    expect(examine(jobs('bull'), { primaries }).found).toEqual(['eviction-policy bull:* 35'])
  })

  test('under an unknown prefix, are first offered a place under "permanent"', () => {
    const { findings } = examine([...jobs('work'), ['work:mail:31', HOUR], ['bulldog:1', -1]])
    expect(brief(findings)).toEqual(expect.arrayContaining(['no-ttl work:mail:* 30', 'no-ttl bulldog:* 1']))
    for (const { fix } of findings) expect(fix).toMatch(/^If .* do not expire them.*"permanent"/)
  })
})

describe('the eviction policy', () => {
  const entries = ['lock', 'userSession', 'block', 'release', 'item'].flatMap((name) =>
    family(name, 3, () => HOUR),
  )
  const under = (policy: string, state = {}, keys = entries) =>
    examine(keys, {
      primaries: [{ policy, maxBytes: 100, usedBytes: 10, keys: 15, keysWithTtl: 15, ...state }],
    }).found

  test.each(['allkeys-lru', 'volatile-ttl'])(
    '%s endangers locks and sessions, and nothing else',
    (policy) => {
      expect(under(policy)).toEqual(['eviction-policy lock:* 3', 'eviction-policy userSession:* 3'])
      expect(
        under(
          policy,
          {},
          family('item', 3, () => HOUR),
        ),
      ).toEqual([])
    },
  )

  test('is reported when it can evict nothing', () => {
    expect(under('volatile-lru', { keysWithTtl: 0 }, [])).toEqual(['eviction-policy * 15'])
    expect(under('noeviction', { usedBytes: 95 })).toEqual(['eviction-policy * 15'])
    expect(under('noeviction')).toEqual([])
    expect(under('noeviction', { maxBytes: 0 })).toEqual([])
  })
})

test.each([
  ['reset on each read', [10_000, 10_000, 10_000, 10_000], 3],
  ['running down', [10_000, 9000, 8000, 7000], 0],
  ['reloaded after it expired', [900, 10_000, 9000, -2, 10_000], 0],
  ['refreshed shortly before its expiry', [2000, 10_000], 0],
])('a TTL that is %s, read each second', (_, ttls, extensions) => {
  const expiry = new Expiry()
  for (const [i, ttlMs] of ttls.entries()) expiry.observe(ttlMs, i * 1000, i * 1000 + 5)
  expect(expiry.extensions).toBe(extensions)
})

test('the spread of TTLs is exact at its ends, and near in the middle', () => {
  const [{ ttl }] = examine(family('item', 1001, (i) => 1000 + i * 100)).patterns as any
  expect(ttl).toMatchObject({ minMs: 1000, maxMs: 101_000 })
  expect(ttl.medianMs / 51_000).toBeCloseTo(1, 1)
})
