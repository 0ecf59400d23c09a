import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { PatternTree } from '../../src/audit/pattern-tree.js'
import { base62, base64url, between, hex, letters, STYLES, times, uuid, word } from './keyspaces.js'

function group(keys: string[], showsNames = false) {
  const tree = new PatternTree(showsNames)
  for (const key of keys) tree.statsFor(key).add(-1)
  return Object.fromEntries([...tree.finish()].map(([pattern, stats]) => [pattern, stats.keys]))
}

const total = (patterns: Record<string, number>) =>
  Object.values(patterns).reduce((sum, keys) => sum + keys, 0)

describe.each(Object.entries(STYLES))('keys with %s', (_, [key, pattern]) => {
  test.each([25, 2000])('%i of each family form one pattern', (count) => {
    const keys = times(count, (i) => [key('order', i), key('invoice', i)]).flat()
    expect(group(keys)).toEqual({
      [pattern.replace('FAMILY', 'order')]: count,
      [pattern.replace('FAMILY', 'invoice')]: count,
    })
  })
})

test('a few fixed names stay as they are', () => {
  expect(group(['leaderboard', 'config:flags', 'config:rates', 's3:buckets', ''])).toEqual({
    leaderboard: 1,
    'config:flags': 1,
    'config:rates': 1,
    's3:buckets': 1,
    '': 1,
  })
})

const NAMES = ['alice', 'bob', 'Carol', 'SPRINGVIP', 'józef']

test.each([
  'NAME',
  'NAME:cart',
  '{NAME}:cart',
  'coupon:NAME',
  'coupon-NAME',
  'cache:NAME',
  'cache:user_NAME',
  'user:NAME:cart',
  'user:NAME:post:ID',
  'inbox:NAME:ID',
  'likes:ID:NAME',
  '/users/NAME/orders/ID',
])('the names in %s are hidden, unless they are asked for', (scheme) => {
  const counts = /^(user|inbox|\/)/.test(scheme) ? [1, 3, 50] : [1, 3]
  for (const count of scheme.includes('ID') ? counts : [1]) {
    for (const names of [NAMES, NAMES.slice(2, 4), ...(/^.?NAME.?:/.test(scheme) ? [] : [['alice']])]) {
      const keys = names.flatMap((name) =>
        times(count, (i) => scheme.replace('NAME', name).replace('ID', `${i}`)),
      )
      const shown = (showsNames) =>
        names.filter((name) => Object.keys(group(keys, showsNames)).join().includes(name))
      expect(shown(false)).toEqual([])
      expect(shown(true)).toEqual(names)
    }
  }
})

test.each([
  ['many of them', 300, () => []],
  ['beside a large one', 40, () => times(500, (i) => `${word()}:${i}`)],
  ['after thousands of names', 40, () => times(3000, () => `${word()}:feed`)],
  ['after thousands of names with ids', 1, () => times(3000, () => `${word()}:1`)],
])('small groups keep their prefixes: %s', (_, count, others) => {
  const prefixes = [...times(count, word), 'i18n', 'b2b']
  const patterns = group([...others(), ...times(3, (i) => prefixes.map((prefix) => `${prefix}:${i}`)).flat()])
  expect(prefixes.filter((prefix) => patterns[`${prefix}:*`] !== 3)).toEqual([])
})

test('small groups under one prefix stay apart, also beside a wider pattern', () => {
  const families = times(15, word)
  const keys = [
    ...times(3, (i) => families.map((family) => `app:${family}:${i}`)).flat(),
    ...times(99, (i) => `app:${i}:1`),
  ]
  expect(Object.keys(group(keys)).sort()).toEqual(
    ['app:*:*', ...families.map((family) => `app:${family}:*`)].sort(),
  )
})

test('a hundred families under one prefix stay apart', () => {
  const families = times(100, word)
  const patterns = group(times(20, (i) => families.map((family) => `app:${family}:${i}`)).flat())
  expect(Object.keys(patterns).sort()).toEqual(families.map((family) => `app:${family}:*`).sort())
})

test('a small family is still seen after thousands of names', () => {
  const keys = [...times(3000, word), ...times(3000, () => `${word()}:1`), ...times(5, (i) => `lock:${i}`)]
  expect(group(keys)).toEqual({ '*': 3000, '*:*': 3000, 'lock:*': 5 })
})

test.each([
  ['session:', () => base64url(32)],
  ['sess:', word],
  ['reset-token:', word],
  ['apikey:sk_live_', () => base62(24)],
  ['cache:', () => hex(40)],
  ['cache:', uuid],
  ['cache:', () => letters(24)],
  ['cache:password=', word],
  ['page:/confirm?token=', word],
  ['blocked:', () => `eyJ${base64url(17)}.eyJ${base64url(40)}.${base64url(43)}`],
  ['otp:', () => `+49${between(1e9, 9e9)}`],
  ['profile:', () => `${word()}@${word()}.example`],
])(
  'the secret after %s is hidden, even in the only such key or in a few that share it',
  (prefix, makeSecret) => {
    for (const secret of times(30, makeSecret)) {
      for (const keys of [
        [prefix + secret],
        ['data', 'user', 'flags'].map((part) => `${prefix}${secret}:${part}`),
      ]) {
        const shown = Object.keys(group(keys)).join(' ').replaceAll(prefix, '')
        const pieces = times(secret.length - 5, (i) => secret.slice(i, i + 6))
        expect(pieces.filter((piece) => shown.includes(piece))).toEqual([])
      }
    }
  },
)

test('binary data and control characters become a wildcard', () => {
  expect(group(['blob:\ufffd\u0001:x', 'blob:\u001b[31mred', 'blob:a\u202eb', 'blob:\n'])).toEqual({
    'blob:*': 4,
  })
})

test('a key of a megabyte, or of thousands of fields, gives a short pattern', () => {
  for (const key of [
    'a'.repeat(1e6),
    'ab:'.repeat(3e5),
    '@'.repeat(1e6),
    `${'aB'.repeat(120)}1`,
    'abc-'.repeat(63),
  ]) {
    expect(Object.keys(group([key]))[0]!.length).toBeLessThan(100)
  }
})

test('the number of patterns is bounded, however the keys differ', () => {
  // Few enough names at each position that none is seen to be a variable, but no two keys alike.
  const names = times(40, word)
  const tree = new PatternTree()
  const held = new Set()
  for (let i = 0; i < 60_000; i++) {
    const stats = tree.statsFor(times(6, () => names[between(0, 40)]).join(':'))
    stats.add(-1)
    held.add(stats)
  }
  expect(held.size).toBeLessThan(8000)
  expect([...tree.finish().values()].reduce((sum, { keys }) => sum + keys, 0)).toBe(60_000)
})

test('whatever the keys, each is counted once, under a printable pattern that matches it', () => {
  const piece = fc.oneof(
    fc.constantFrom(...':::/|#-_. {}*@=<'.split(''), 'user', 'token', 'lock', 'v1', '__proto__'),
    fc.nat().map(String),
    fc.string({ unit: 'binary', maxLength: 4 }),
    fc.string({ maxLength: 8 }),
  )
  const key = fc.array(piece, { maxLength: 14 }).map((pieces) => pieces.join(''))
  const matches = (pattern: string, text: string) => {
    const parts = pattern.split('*').map((part) => part.replace(/[$()+.?[\\\]^{|}]/g, '\\$&'))
    return new RegExp(`^${parts.join('.*')}$`, 's').test(text)
  }
  fc.assert(
    fc.property(fc.array(key, { maxLength: 80, size: 'max' }), (keys) => {
      const patterns = group(keys)
      const names = Object.keys(patterns)
      expect(total(patterns)).toBe(keys.length)
      expect(names.join('')).not.toMatch(/\p{C}/u)
      expect(keys.filter((each) => !names.some((pattern) => matches(pattern, each)))).toEqual([])
    }),
    { seed: Number(process.env.FUZZ_SEED ?? 6), numRuns: Number(process.env.FUZZ_RUNS ?? 100) },
  )
})
