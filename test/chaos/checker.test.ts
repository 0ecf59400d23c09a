// Hand-made histories, in milliseconds. Each rule gets one that breaks it, and the nearest that does not.
import { describe, expect, it } from 'vitest'
import { at, judge, upheaval } from './histories.js'

const row = (version, more = {}) => ({ resource: 'plain', key: 1, ...at({ version, ...more }) })
const read = (start, found, more = {}) => ({
  kind: 'read',
  by: 'reader',
  resource: found.resource,
  keys: [1],
  rows: [found],
  hasNearCopies: false,
  ...at({ start, end: start + 1, ...more }),
})
const invalidation = (start, end, more = {}) => ({
  kind: 'invalidation',
  by: 'writer',
  method: 'invalidate',
  targets: ['plain:1'],
  ...at({ start, end, cutoff: start, ...more }),
})
const entry = (more) => ({ entry: { source: 'memory', stale: false, ageMs: 9999, ...more } })

describe('the bound', () => {
  it.each([
    ['the budget', 2000, {}, {}],
    ['the budget less the lag', 900, { resource: 'lagged' }, {}],
    ["the call's own budget", 100, {}, { tightMs: 100 }],
    ['the budget of an aged or nested value', 1500, { asOf: -500 }, {}],
    ['the budget, where the entry does not say stale', 600, { resource: 'fallback' }, entry({})],
    ['the grace, where it does', 1400, { resource: 'fallback' }, entry({ stale: true })],
    [
      'a tightened budget, stale or not',
      99,
      { resource: 'fallback' },
      { tightMs: 99, ...entry({ stale: true }) },
    ],
    ['the budget, where there is no staleIfError', 2000, {}, entry({ stale: true })],
    ['the age that the entry gives', 50, {}, entry({ ageMs: 50 })],
  ])('is %s', (_, limit, ofRow, ofRead) => {
    expect(judge(read(limit + 5, row(0, ofRow), ofRead))).toEqual([])
    expect(judge(read(limit + 6, row(0, ofRow), ofRead))).toEqual(['bound'])
  })

  it('counts from the start of the read, however long that takes', () => {
    expect(judge(read(1999, row(0), { end: 20_000 }))).toEqual([])
  })

  it('holds through a failover', () => {
    expect(judge(...upheaval('failover', 0, 3000), read(2500, row(0)))).toEqual(['bound'])
  })

  it('dates a set from its call', () => {
    const set = invalidation(0, 900, { method: 'set', id: 's', calledAt: 100 })
    expect(judge(set, read(2100, row(0, { setBy: 's' })))).toEqual([])
    expect(judge(set, read(2110, row(0, { setBy: 's' })))).toEqual(['bound'])
  })

  it('applies to each value of a batch', () => {
    const batch = { keys: [1, 2], rows: [row(2000), row(0, { key: 2 })] }
    expect(judge(read(2500, row(0), batch))).toEqual(['bound'])
  })
})

describe('an invalidation', () => {
  it.each(['plain:1', 'plain', '#t'])('of %s voids older loads once it has resolved', (target) => {
    const call = invalidation(10, 20, { targets: [target] })
    expect(judge(call, read(21, row(9, { tag: 't' })))).toEqual(['invalidation'])
    expect(judge(call, read(21, row(11, { tag: 't' })))).toEqual([])
    expect(judge(call, read(19, row(9, { tag: 't' }), { end: 500 }))).toEqual([])
  })

  it('leaves other keys, resources and tags alone', () => {
    const call = invalidation(10, 20, { targets: ['plain:2', 'heat:1', 'heat', '#u'] })
    expect(judge(call, read(21, row(9, { tag: 't' })))).toEqual([])
  })

  it('by a write voids loads until its change settled, but not its own value', () => {
    const write = invalidation(10, 60, { cutoff: 50, id: 'w' })
    expect(judge(write, read(61, row(40)))).toEqual(['invalidation'])
    expect(judge(write, read(61, row(40, { writtenBy: 'w' })))).toEqual([])
    expect(judge(write, read(61, row(40, { writtenBy: 'other' })))).toEqual(['invalidation'])
  })

  it('of a tag reaches a value built from an older one that had it', () => {
    const outer = row(30, { tag: 't', tagVersion: 5 })
    expect(judge(invalidation(10, 20, { targets: ['#t'] }), read(40, outer))).toEqual(['invalidation'])
  })

  it('voids a set that resolved before it, but not one that overlapped it', () => {
    const set = (end) => invalidation(0, end, { method: 'set', id: 's', calledAt: 1 })
    const later = [invalidation(10, 20), read(40, row(0, { setBy: 's' }))]
    expect(judge(set(9), ...later)).toEqual(['invalidation'])
    expect(judge(set(11), ...later)).toEqual([])
  })

  it("may miss only another instance's near copy, and only for the lag", () => {
    const near = (start, more = {}) =>
      judge(invalidation(10, 20), read(start, row(0), { hasNearCopies: true, ...more }))
    expect(near(275)).toEqual([])
    expect(near(276)).toEqual(['invalidation'])
    expect(near(21, { by: 'writer' })).toEqual(['invalidation'])
    expect(near(21, entry({ source: 'redis' }))).toEqual(['invalidation'])
  })

  it('can be lost only while there are two primaries', () => {
    const lost = [invalidation(10, 20), read(100, row(0))]
    expect(judge(...upheaval('two primaries', 15, 50), ...lost)).toEqual([])
    expect(judge(...upheaval('two primaries', 21, 200), ...lost)).toEqual(['invalidation'])
    expect(judge(...upheaval('two primaries', 1, 9), ...lost)).toEqual(['invalidation'])
    for (const cause of [
      'failover',
      'eviction',
      'empty restart',
      'snapshot restart',
      'clock back',
      'migration',
    ])
      expect(judge(...upheaval(cause, 0, 200), ...lost)).toEqual(['invalidation'])
  })

  it('that is excused does not hide a later one', () => {
    const calls = [invalidation(10, 20), invalidation(60, 70)]
    expect(judge(...upheaval('two primaries', 0, 50), ...calls, read(100, row(5)))).toEqual(['invalidation'])
  })

  it('is still known after minutes of other traffic', () => {
    const others = Array.from({ length: 300 }, (_, i) => invalidation(i * 1000, i * 1000 + 1))
    expect(judge(...others, read(299_500, row(298_900)))).toEqual(['invalidation'])
  })
})

describe('a strong read', () => {
  const commit = (start, end) => ({ kind: 'commit', targets: ['strong:1'], id: 'w', ...at({ start, end }) })
  const strong = (start, version, more = {}) =>
    read(start, row(version, { resource: 'strong', ...more }), { hasNearCopies: true, end: start + 50 })

  it('sees each commit before its start, though the write is still running', () => {
    expect(judge(commit(10, 20), strong(21, 19))).toEqual(['strong'])
    expect(judge(commit(10, 20), strong(19, 15))).toEqual([])
    expect(judge(commit(10, 20), strong(21, 22))).toEqual([])
    expect(judge(commit(10, 20), strong(21, 15, { writtenBy: 'w' }))).toEqual([])
  })

  it('gets no allowance for near copies', () => {
    expect(judge(invalidation(10, 20, { targets: ['strong:1'] }), strong(21, 5))).toEqual(['invalidation'])
  })

  it.each(['two primaries', 'eviction', 'empty restart', 'clock forward'])(
    'is excused by a fence lost to %s',
    (cause) => {
      expect(judge(...upheaval(cause, 12, 14), commit(10, 20), strong(21, 19))).toEqual([])
      expect(judge(...upheaval(cause, 2, 9), commit(10, 20), strong(21, 19))).toEqual(['strong'])
    },
  )

  it.each(['failover', 'snapshot restart', 'clock back'])('outlasts a %s for 3 s', (cause) => {
    expect(judge(...upheaval(cause, 12, 14), commit(0, 2990), strong(3100, 2000))).toEqual(['strong'])
    expect(judge(...upheaval(cause, 12, 14), commit(0, 3001), strong(3100, 2000))).toEqual([])
  })

  it('is excused by a stalled writer', () => {
    expect(judge(commit(0, 10_001), strong(10_002, 9000))).toEqual([])
    expect(judge(commit(0, 9990), strong(10_002, 9000))).toEqual(['strong'])
  })
})

describe('a near copy that staleIfError serves', () => {
  const served = (more) =>
    judge(
      invalidation(10, 20, { targets: ['fallback:1'] }),
      read(500, row(0, { resource: 'fallback' }), { hasNearCopies: true, wasCutOff: true, ...more }),
    )

  it("may outlive another process's invalidation, if it says stale and Redis is away", () => {
    expect(served({ wasCutOff: false, ...entry({ stale: true }) })).toEqual(['invalidation'])
    expect(served(entry({ stale: true }))).toEqual([])
    expect(served(entry({}))).toEqual(['invalidation'])
    expect(served(entry({ stale: true, source: 'redis' }))).toEqual(['invalidation'])
    expect(served({ by: 'writer', ...entry({ stale: true }) })).toEqual(['invalidation'])
  })
})

describe('a value built from another', () => {
  const built = (version, inner) => row(version, { resource: 'built', inner })

  it.each(['plain:1', 'plain', '#t'])('goes with an invalidation of %s', (target) => {
    const call = invalidation(10, 20, { targets: [target] })
    expect(judge(call, read(40, built(30, row(9, { tag: 't' }))))).toEqual(['dependency'])
    expect(judge(call, read(40, built(5, row(11, { tag: 't' }))))).toEqual([])
  })

  it("ends with the inner one's budget", () => {
    expect(judge(read(2005, built(1900, row(0)), { tightMs: 200 }))).toEqual([])
    expect(judge(read(2006, built(1900, row(0))))).toEqual(['dependency'])
  })
})

describe('a commit that follows its write', () => {
  const late = (resource, end) => ({
    kind: 'commit',
    targets: [`${resource}:1`],
    id: 'w',
    ...at({ start: 0, resolvedAt: 10, end }),
  })
  const ledger = (version) => row(version, { resource: 'ledger' })

  it('is missed for no longer than the window', () => {
    expect(judge(late('ledger', 100), read(355, ledger(50)))).toEqual([])
    expect(judge(late('ledger', 100), read(356, ledger(50)))).toEqual(['window'])
    expect(judge(late('ledger', 100), read(900, ledger(101)))).toEqual([])
    const built = row(200, { resource: 'built', inner: ledger(50) })
    expect(judge(late('ledger', 100), read(356, built))).toEqual(['window'])
  })

  it('is never missed by a strong read', () => {
    expect(judge(late('vault', 100), read(101, row(50, { resource: 'vault' })))).toEqual(['strong'])
  })

  it('may be missed if it comes after the window, or the record of the window is lost', () => {
    expect(judge(late('ledger', 301), read(900, ledger(50)))).toEqual([])
    expect(judge(late('vault', 301), read(900, row(50, { resource: 'vault' })))).toEqual([])
    expect(judge(...upheaval('eviction', 20, 30), late('ledger', 100), read(900, ledger(50)))).toEqual([])
    expect(judge(...upheaval('failover', 20, 30), late('ledger', 100), read(900, ledger(50)))).toEqual([
      'window',
    ])
  })
})

describe('a transaction', () => {
  const inside = (id, changed = 'plain:2') => ({ inside: { id, changed } })
  const uncommitted = row(0, { seenIn: 'a' })

  it('keeps its rows to itself, whatever the fault', () => {
    expect(judge(read(1, uncommitted, inside('a')))).toEqual([])
    expect(judge(read(1, uncommitted, inside('b')))).toEqual(['transaction'])
    expect(judge(...upheaval('failover', 0, 9), read(1, uncommitted))).toEqual(['transaction'])
    expect(judge(read(1, row(0, { resource: 'built', inner: uncommitted })))).toEqual(['transaction'])
  })

  it('sees its own changes', () => {
    expect(judge(read(1, row(0), inside('a')))).toEqual([])
    expect(judge(read(1, uncommitted, inside('a', 'plain:1')))).toEqual([])
    expect(judge(read(1, row(0), inside('a', 'plain:1')))).toEqual(['transaction'])
  })
})

describe('any call', () => {
  it.each([row(0, { key: 2 }), row(0, { resource: 'heat' }), undefined])(
    'may not answer with %j',
    (wrong) => {
      expect(judge(read(1, row(0), { rows: [wrong] }))).toEqual(['value'])
    },
  )

  it.each([
    ['read', 'LOAD_TIMEOUT', []],
    ['read', 'STORE_FAILED', ['error']],
    ['write', 'STORE_FAILED', ['error']],
    ['strong-write', 'STORE_FAILED', []],
    ['lock', 'undefined', ['error']],
  ])('such as a %s, rejecting with %s, breaks %j', (operation, code, rules) => {
    expect(judge({ kind: 'failure', operation, code, start: 0, end: 1 })).toEqual(rules)
  })

  it.each(['context', 'isolation', 'memory'])('breaks the %s rule if its process says so', (rule) => {
    expect(judge({ kind: 'attestation', rule, end: 5 })).toEqual([])
    expect(judge({ kind: 'attestation', rule, problem: 'Wrong.', end: 5 })).toEqual([rule])
  })

  it.each(['hang', 'crash', 'immortal-key'])('has no excuse for a %s', (rule) => {
    expect(judge(...upheaval('failover', 0, 9), { kind: 'mishap', rule, ...at({ end: 5 }) })).toEqual([rule])
  })
})
