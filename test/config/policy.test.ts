import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import fc from 'fast-check'
import { createCache, createFeed } from 'stalebound'
import { loadPolicy, PolicyError } from 'stalebound/config'
import { ManualClock } from 'stalebound/testing'
import { afterAll, describe, expect, test, vi } from 'vitest'
import { advisePolicy } from '../../src/advise/policy.js'
import { applyPolicy } from '../../src/cache/settings/policy.js'
import { policyJsonSchema } from '../../src/config/json-schema.js'
import { SHARED_FIELDS } from '../../src/config/schema.js'

const folder = mkdtempSync(join(tmpdir(), 'stalebound-policy-'))
afterAll(() => rmSync(folder, { recursive: true }))

function load(content: string | Buffer) {
  writeFileSync(join(folder, 'policy.yaml'), content)
  return loadPolicy(join(folder, 'policy.yaml'))
}

const STARTER = readFileSync('examples/policy.yaml', 'utf8')
const product = (...lines: string[]) =>
  `resources:\n  product:\n${lines.map((line) => `    ${line}\n`).join('')}`

test('policy.schema.json is current (to renew it: tsx src/config/json-schema.ts, then format)', () => {
  expect(JSON.parse(readFileSync('policy.schema.json', 'utf8'))).toEqual(policyJsonSchema())
})

test('the starter has slow, medium and fast classes', () => {
  expect(loadPolicy(new URL('../../examples/policy.yaml', import.meta.url)).classes).toEqual({
    slow: { maxStaleness: '1h' },
    medium: { maxStaleness: '1m' },
    fast: { maxStaleness: '2s' },
  })
})

test.each([
  ['JSON', JSON.stringify(load(STARTER), null, '\t')],
  ['a BOM and CRLF', `\ufeff${STARTER.replaceAll('\n', '\r\n')}`],
  ['CR alone', STARTER.replaceAll('\n', '\r')],
  ['a document marker and blank lines', `---\n\n${STARTER}\n\n`],
])('%s gives the same policy', (_, text) => {
  expect(load(text)).toEqual(load(STARTER))
})

test('anchors and merges work', () => {
  const { resources } = load('resources:\n  a: &base { maxStaleness: 1m }\n  b: { <<: *base, jitter: off }')
  expect(resources!.b).toEqual({ maxStaleness: '1m', jitter: 'off' })
})

test.each([
  [product('maxStaleness: 60'), 3, "Write '60s' for seconds"],
  [product('maxStaleness: 1m', 'max_staleness: 1m'), 4, 'Did you mean "maxStaleness"'],
  [product('maxStaleness: 1m', 'keepFor: 10s'), 4, 'under the budget'],
  [product('maxStaleness: 1m', 'verify: 101%'), 4, "from '0%' to '100%'"],
  [product('maxStaleness: 1m', 'verify: 0.01'), 4, "such as '1%'"],
  [product('lag: 5s'), 2, 'has no tolerance'],
  [product(), 2, 'it is empty'],
  [product('lag: 2m', 'maxStaleness: 1m'), 3, 'leaves nothing'],
  [product('maxStaleness: 1m', 'jitter: 10%', 'ttl: 2m'), 5, 'over the budget'],
  [product('maxStaleness: 1m', 'consistency: strong', 'staleIfError: 1h'), 5, 'Remove it'],
  [product('maxStaleness: 1m', 'ttl: { strategy: learnt }'), 4, '"heat" or "learned"'],
  [product('maxStaleness: 1m', 'immutable: yes'), 4, 'true or false'],
  [product('maxStaleness: 1m', 'immutable: true', 'changesEvery: 1h'), 5, 'contradict'],
  [product('maxStaleness: 1m', 'lag:'), 4, 'must be a duration'],
  [product('maxStaleness: 1m', 'maxStaleness: 2m'), 4, 'given before'],
  [product('maxStaleness: 1m', 'keys: product:*'), 4, 'a list, like'],
  [product('maxStaleness: 1m', 'keys:', '  - *:cart'), 5, 'put quotes'],
  [`permanent: ['a:*']\n${product('maxStaleness: 1m', "keys: ['a:*']")}`, 5, 'in one place'],
  [`classes:\n  slow: { maxStaleness: 1h }\n${product('class: slwo')}`, 5, 'Did you mean "slow"'],
  ['classes:\n  slow:\n    maxStaleness: 1 fortnight', 3, 'unknown unit'],
  ['resources:\n  - product: { maxStaleness: 1m }', 1, 'not a list'],
  ['resources:\n  product: []', 2, 'not a list'],
  ['resources:\n  __proto__: { maxStaleness: 1m }', 2, 'another name'],
  ['\nresource: {}', 2, 'Did you mean "resources"'],
  ['evictionPolicy: allkeys_lru', 1, 'Did you mean "allkeys-lru"'],
  ['resources:\n\tproduct: {}', 2, 'Tabs'],
  ['{\n  "resources": {\n    "a": { "maxStaleness": 5 }\n  }\n}', 3, 'no unit'],
  ['', 1, 'it is empty'],
  ['```yaml\npermanent: []\n```', 1, 'Markdown'],
  ['// ours\n{\n  "permanent": []\n}', 1, 'starts with #'],
  ['classes:\n  slow:\n    maxStaleness:\u00a01h', 2, 'no-break space'],
  [Buffer.from(STARTER, 'utf16le'), undefined, 'Save it as UTF-8'],
  [Buffer.from('resources:\n  café: { maxStaleness: 1m }', 'latin1'), 2, 'Save it as UTF-8'],
])('%j is refused at line %s', (text, line, words) => {
  expect(() => load(text)).toThrow(
    expect.objectContaining({ code: 'INVALID_POLICY', line, message: expect.stringContaining(words) }),
  )
})

test('a missing file is named', () => {
  expect(() => loadPolicy('nowhere.yaml')).toThrow('nowhere.yaml: there is no such file.')
})

test('the limits are on size, nesting and aliases', () => {
  expect(load(`${STARTER}#`.padEnd(1e6, 'x'))).toEqual(load(STARTER))
  expect(() => load(`${STARTER}#`.padEnd(1e6 + 1, 'x'))).toThrow('limit of 1 MB')
  expect(() => load('['.repeat(5000))).toThrow('nested too deeply')
  const doubling = Array.from({ length: 40 }, (_, i) => `a${i + 1}: &a${i + 1} [*a${i}, *a${i}]`)
  expect(() => load(['a0: &a0 [x]', ...doubling].join('\n'))).toThrow('aliases cannot be expanded')
})

test('whatever the values, a file is either refused or usable by the cache and advise', () => {
  const likely = fc.constantFrom(
    '5s',
    '1h',
    '0s',
    '10%',
    'strong',
    'off',
    true,
    3,
    { seconds: 5 },
    { strategy: 'learned' },
  )
  const value = fc.oneof(
    { arbitrary: likely, weight: 5 },
    { arbitrary: fc.jsonValue({ maxDepth: 2 }), weight: 1 },
  )
  const entry = fc.dictionary(fc.constantFrom(...SHARED_FIELDS, 'class', 'keys'), value, { maxKeys: 2 })
  let usable = 0
  fc.assert(
    fc.property(entry, (fields) => {
      let policy
      try {
        policy = load(JSON.stringify({ resources: { a: { maxStaleness: '1m', ...fields } } }))
      } catch (error) {
        return void expect(error).toBeInstanceOf(PolicyError)
      }
      createCache({ policy }).resource('a', { load: () => 1, sizeOf: fields.maxBytes ? () => 1 : undefined })
      expect(advisePolicy(policy).a!.ttlMs).toBeGreaterThan(0)
      usable++
    }),
    { seed: 6, numRuns: 400 },
  )
  expect(usable).toBeGreaterThan(50)
})

describe('in a cache', () => {
  const policy = load(STARTER)
  const declare = (name: string, options = {}) =>
    createCache({ policy }).resource(name, { load: () => 1, ...options })

  test('the file sets the budget', async () => {
    const products = createCache({ policy, clock: new ManualClock() }).resource('product', {
      load: (id: number) => id,
    })
    expect((await products.getEntry(1)).remainingMs).toBe(55_000)
  })

  test('the file sets keepFor and verify, and a resource that follows nothing can share the class', async () => {
    const policy = load(
      'classes:\n  live: { maxStaleness: 1s, keepFor: 1h, verify: 100% }\nresources:\n  a: { class: live }\n  b: { class: live, verify: 0% }',
    )
    const follows = createFeed({ changesSince: () => ({ source: 'test', cursor: '', changes: [] }) }).table(
      'a',
    )
    expect(applyPolicy(policy, 'a', { follows })).toMatchObject({ keepFor: '1h', verify: '100%' })
    const cache = createCache({ policy, clock: new ManualClock() })
    const [a, b] = [cache.resource('a', { follows, load: () => 1 }), cache.resource('b', { load: () => 1 })]
    for (const resource of [b, b, a, a]) await resource.get(1)
    await vi.waitFor(() => expect([a.stats().verified, b.stats().verified]).toEqual([1, 0]))
    await cache.close()
  })

  test('a resource overrules its class, and the facts are left out', () => {
    const layered = {
      classes: { c: { maxStaleness: '1h', lag: '1s' } },
      resources: { a: { class: 'c', lag: '2s', nodes: 3 } },
    }
    expect(applyPolicy(layered, 'a', { freeze: false })).toEqual({
      maxStaleness: '1h',
      lag: '2s',
      freeze: false,
    })
  })

  test('code may repeat an option in any spelling, but not change it', () => {
    expect(() => declare('product', { maxStaleness: '60s', lag: { seconds: 5 } })).not.toThrow()
    expect(() => declare('product', { maxStaleness: '2m' })).toThrow(
      '"1m" in the policy but "2m" in the code',
    )
    const heat = (base: string) => ({
      maxStaleness: '1h',
      ttl: { strategy: 'heat' as const, base, perHit: '1s' },
    })
    expect(applyPolicy({ resources: { a: heat('1m') } }, 'a', heat('60s'))).toEqual(heat('60s'))
    expect(() => applyPolicy({ resources: { a: heat('1m') } }, 'a', heat('61s'))).toThrow('ttl is')
  })

  test('a resource that the file does not name needs its own tolerance', () => {
    expect(() => declare('products')).toThrow(/no tolerance.*Did you mean "product"/)
    expect(() => declare('toString', { maxStaleness: '1s' })).not.toThrow()
  })

  test.each([
    ['policy.yaml', 'Use loadPolicy'],
    [{ resources: { a: { maxStalenes: '1s' } } }, 'Did you mean "maxStaleness"'],
    [{ resources: { a: { class: 'none' } } }, 'unknown class'],
  ])('the policy %j is refused', (wrong: any, words) => {
    expect(() => createCache({ policy: wrong })).toThrow(words)
  })
})
