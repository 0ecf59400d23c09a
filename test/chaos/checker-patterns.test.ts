import { describe, expect, it } from 'vitest'
import { at, judge, upheaval } from './histories.js'

describe('one load', () => {
  const load = (start, end, more = {}) => ({
    kind: 'load',
    key: 1,
    wasCutOff: false,
    ...at({ start, end, ...more }),
  })

  it('is shared by concurrent misses', () => {
    expect(judge(load(0, 5), load(2, 8))).toEqual(['one-load'])
    expect(judge(load(0, 5000), load(2, 9000))).toEqual(['one-load'])
    expect(judge(load(0, 5), load(2, 8, { key: 2 }))).toEqual([])
  })

  it('is not, without Redis, after a takeover, or when the lease is lost', () => {
    expect(judge(load(0, 5, { wasCutOff: true }), load(2, 8))).toEqual([])
    expect(judge(load(0, 5, { hasStalled: true }), load(2, 8))).toEqual([])
    for (const cause of ['empty restart', 'migration', 'clock back', 'out of memory'])
      expect(judge(...upheaval(cause, 6, 7), load(0, 5), load(2, 8))).toEqual([])
  })
})

describe('a limit', () => {
  const calls = (algorithm, starts, more = {}) =>
    starts.map((start) => ({
      kind: 'consume',
      algorithm,
      key: 1,
      allowed: true,
      ...at({ start, end: start + 1, ...more }),
    }))
  const four = calls('sliding', [0, 1, 2, 3])

  it('that slides allows no more than its size in any span', () => {
    expect(judge(...four, ...calls('sliding', [490]))).toEqual(['limit'])
    expect(judge(...four, ...calls('sliding', [499]))).toEqual([])
    expect(judge(...four, ...calls('sliding', [9], { allowed: false }))).toEqual([])
  })

  it('is not blamed for a slow call, which may have counted in another span', () => {
    expect(
      judge(...calls('sliding', [0], { end: 1002 }), ...calls('sliding', [1000, 1001, 1002, 1003])),
    ).toEqual([])
  })

  it.each(['fixed', 'bucket'])('that is %s allows no more than twice its size', (algorithm) => {
    expect(judge(...calls(algorithm, [0, 1, 2, 3, 4, 5, 6, 7]))).toEqual([])
    expect(judge(...calls(algorithm, [0, 1, 2, 3, 4, 5, 6, 7, 8]))).toEqual(['limit'])
  })

  it('starts again only when its count may be lost', () => {
    expect(judge(...four, ...upheaval('eviction', 10, 20), ...calls('sliding', [30]))).toEqual([])
    expect(judge(...four, ...upheaval('migration', 10, 20), ...calls('sliding', [30]))).toEqual(['limit'])
  })
})

describe('a lock', () => {
  const hold = (token, from, until, more = {}) => ({
    kind: 'hold',
    key: 1,
    token,
    ...at({ start: from - 1, from, until, end: until, ...more }),
  })

  it('has one holder', () => {
    expect(judge(hold(1, 10, 50), hold(2, 30, 70))).toEqual(['lock'])
    expect(judge(hold(1, 10, 90), hold(2, 30, 70))).toEqual(['lock'])
    expect(judge(hold(1, 10, 50), hold(2, 50, 70))).toEqual([])
    expect(judge(hold(1, 10, 50), hold(2, 30, 70, { key: 2 }))).toEqual([])
  })

  it('is free once it has run out, though its holder is still at work', () => {
    expect(judge(hold(1, 10, 310, { end: 900 }), hold(2, 320, 400))).toEqual([])
  })

  it('may have two holders after a failover, but its tokens still rise', () => {
    expect(judge(...upheaval('failover', 15, 20), hold(1, 10, 50), hold(2, 30, 70))).toEqual([])
    expect(judge(...upheaval('failover', 0, 99), hold(2, 10, 20), hold(1, 30, 40))).toEqual(['lock'])
    expect(judge(hold(1, 10, 20), hold(1, 30, 40))).toEqual(['lock'])
    const stepped = [...upheaval('clock back', 24, 35), hold(2, 10, 20), hold(1, 30, 40)]
    expect(judge(...stepped)).toEqual(['lock'])
    expect(judge(...upheaval('eviction', 21, 22), ...stepped)).toEqual([])
  })

  it('may be reported out of order by a slow holder', () => {
    expect(judge(hold(2, 400, 450), hold(1, 900, 300, { start: 0, end: 950 }))).toEqual([])
  })
})

describe('a session', () => {
  const step = (method, start, wasAlive = true, data = 0) => ({
    method,
    wasAlive,
    data,
    ...at({ start, end: start + 1 }),
  })
  const life = (steps, owner?) => ({
    kind: 'session',
    owner,
    steps: [step('create', 0), ...steps],
    ...at({ start: 0, end: 9000 }),
  })
  const logout = (start, end) => ({ kind: 'logout', owner: 'me', ...at({ start, end }) })

  it('ends when idle, and slides when used', () => {
    expect(judge(life([step('get', 410)]))).toEqual(['session'])
    expect(judge(life([step('get', 300), step('get', 600)]))).toEqual([])
  })

  it('ends at its absolute deadline, by the clock of the server', () => {
    const steps = [step('get', 350), step('rotate', 700), step('get', 1050)]
    expect(judge(life([...steps, step('get', 1200)]))).toEqual([])
    expect(judge(...upheaval('failover', 0, 2000), life([...steps, step('get', 1210)]))).toEqual(['session'])
    expect(judge(...upheaval('clock back', 0, 50), life([...steps, step('get', 1210)]))).toEqual([])
  })

  it('stays ended', () => {
    const revived = life([step('destroy', 10), step('update', 20)])
    expect(judge(revived)).toEqual(['session'])
    expect(judge(...upheaval('eviction', 0, 30), revived)).toEqual(['session'])
    expect(judge(...upheaval('failover', 5, 15), revived)).toEqual([])
    expect(judge(life([step('destroy', 10), step('update', 20, false)]))).toEqual([])
  })

  it('loses its old id when rotated', () => {
    expect(judge(life([step('rotate', 10), step('get-retired', 20)]))).toEqual(['session'])
    expect(judge(life([step('rotate', 10), step('get-retired', 20, false), step('get', 30)]))).toEqual([])
  })

  it('ends with a destroyAll that came between its creation and the call', () => {
    expect(judge(logout(10, 20), life([step('get', 30)], 'me'))).toEqual(['session'])
    expect(judge(...upheaval('eviction', 0, 99), logout(10, 20), life([step('get', 30)], 'me'))).toEqual([
      'session',
    ])
    expect(judge(logout(10, 20), life([step('get', 30)], 'you'))).toEqual([])
    expect(judge(logout(0, 20), life([step('get', 30)], 'me'))).toEqual([])
    expect(judge(logout(10, 40), life([step('get', 30)], 'me'))).toEqual([])
  })

  it('gives its latest data', () => {
    expect(judge(life([step('update', 10, true, 7), step('get', 20, true, 0)]))).toEqual(['session'])
    expect(judge(life([step('update', 10, true, 7), step('get', 20, true, 7)]))).toEqual([])
  })

  it('does not vanish early, unless data was lost', () => {
    expect(judge(life([step('get', 100, false)]))).toEqual(['session'])
    expect(judge(life([step('get', 399, false)]))).toEqual([])
    expect(judge(...upheaval('empty restart', 40, 50), life([step('get', 100, false)]))).toEqual([])
  })
})
