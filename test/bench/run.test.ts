import { describe, expect, test } from 'vitest'
import { merged } from '../../bench/record.js'
import { runSuite } from '../../bench/run.js'
import { race } from '../../bench/suite.js'

/** Runs a suite of one row, whose measurements give `results` in turn. */
async function judge(row, results, recorded, plan = {}) {
  const left = [...results]
  const lines: string[] = []
  const measure = async () => ({ result: left.shift(), measured: 'figures' })
  async function* suite() {
    yield { work: 'hits', unit: 'ratio', measure, ...row }
  }
  const report = await runSuite(suite, {
    isWanted: () => true,
    recorded: recorded === undefined ? {} : { hits: recorded },
    isSameMachine: true,
    isRecording: false,
    print: (line) => lines.push(line.replace(/ +/g, ' ')),
    ...plan,
  })
  return { ...report, lines, measurements: results.length - left.length }
}

describe('a run of the benchmarks', () => {
  test.each([
    ['ratio', 2, 1.7, 1.5],
    ['cost', 2, 2.4, 2.6],
    ['count', 0, 0, 1],
    ['milliseconds', 100, 140, 160],
    ['milliseconds', -0.5, 1, 2],
    ['rate', 1000, 800, 600],
  ])('holds a %s recorded as %d: %d passes and %d fails', async (unit, recorded, near, worse) => {
    expect(await judge({ unit }, [near], recorded)).toMatchObject({ fallen: [], measurements: 1 })
    expect(await judge({ unit }, [worse, worse, worse], recorded)).toMatchObject({
      fallen: ['hits'],
      measurements: 3,
    })
  })

  test('passes a result that is far better, or that has no record', async () => {
    expect((await judge({}, [9], 2)).fallen).toEqual([])
    expect((await judge({ unit: 'cost' }, [0.1], 2)).fallen).toEqual([])
    expect((await judge({}, [0.1], undefined)).fallen).toEqual([])
  })

  test('passes a row that recovers when it is measured again', async () => {
    expect(await judge({}, [1, 2, 1], 2)).toMatchObject({ fallen: [], measurements: 2 })
  })

  test('shows a missed target, and does not fail for it', async () => {
    const { fallen, lines } = await judge({ target: 3 }, [2.1], 2)
    expect(fallen).toEqual([])
    expect(lines.at(-1)).toBe('| hits | figures | 2.1× | 2× | 3× (missed) |')
  })

  test("holds ratios to another machine's record, but not times", async () => {
    const elsewhere = { isSameMachine: false }
    expect((await judge({}, [1, 1, 1], 2, elsewhere)).fallen).toEqual(['hits'])
    expect((await judge({ unit: 'milliseconds' }, [900], 100, elsewhere)).fallen).toEqual([])
  })

  test('takes a worse result while recording', async () => {
    expect(await judge({}, [1], 2, { isRecording: true })).toMatchObject({ fallen: [], results: { hits: 1 } })
  })

  test('reports a row that gives no number, and keeps no result for it', async () => {
    const { broken, results } = await judge({}, [Number.NaN], 2)
    expect([broken, results]).toEqual([['hits'], {}])
  })

  test('does not measure a row that is left out', async () => {
    expect(await judge({}, [1], 2, { isWanted: () => false })).toMatchObject({
      works: ['hits'],
      measurements: 0,
    })
  })

  test('compares against the fastest peer, and not against a reference', async () => {
    const rates = { ours: 600, slow: 100, fast: 300, bare: 900 }
    const contest = { work: '', contenders: ['ours', 'slow', 'fast'], measure: async (name) => rates[name] }
    expect(await race({ ...contest, references: ['bare'] }).measure()).toEqual({
      result: 2,
      measured: 'ours 600/s, fast 300/s, bare 900/s',
    })
    expect((await race({ ...contest, maxCost: 1 }).measure()).result).toBe(0.5)
  })
})

describe('recording', () => {
  const old = { machine: 'A', suites: { memory: { hits: 1 }, redis: { hits: 2, misses: 3, removed: 4 } } }
  const addition = { suite: 'redis', works: ['hits', 'misses', 'new'], results: { hits: 2.3456 } }

  test('keeps other suites and unmeasured rows, and drops rows that are gone', () => {
    expect(merged(old, { ...addition, machine: 'A' })).toEqual({
      machine: 'A',
      suites: { memory: { hits: 1 }, redis: { hits: 2.35, misses: 3 } },
    })
  })

  test("does not mix two machines' results", () => {
    expect(merged(old, { ...addition, machine: 'B' })).toEqual({
      machine: 'B',
      suites: { redis: { hits: 2.35 } },
    })
  })
})
