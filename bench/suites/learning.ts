import { longestFixed, type Reads, readsOf, runCache } from '../learning/judge.js'
import { BUDGET_MS, DURATION_MS, WORKLOADS, type WorkloadName } from '../learning/workloads.js'
import { type Measurement, median, ROUNDS, type Row, shared } from '../suite.js'

const TARGET = 0.01
const MOST_STALE_PERCENT = 1.25
const LEAST_GAIN: Partial<Record<WorkloadName, number>> = {
  base: 1.7,
  '1,000 keys': 2,
  'hardly changes': 1 / 1.1,
  'one rate': 1 / 1.1,
}

const percent = (ratio: number) => `${(ratio * 100).toFixed(2)}%`
const baselineOf = (reads: Reads) =>
  longestFixed(reads, BUDGET_MS, (fixed) => fixed.staleReads <= reads.times.length * TARGET)

async function compare(name: WorkloadName, seed: number) {
  const reads = readsOf(WORKLOADS[name](seed))
  const learned = await runCache(reads, BUDGET_MS, { strategy: 'learned' }, DURATION_MS / 2)
  const fixedLoads = baselineOf(reads).loads
  return {
    gain: fixedLoads / learned.loads,
    loads: `learned ${learned.loads}, fixed ${fixedLoads}`,
    stale: name === 'rate shift' ? learned.lateStaleRatio : learned.staleReads / reads.times.length,
    estimated: learned.estimatedStaleRatio ?? 0,
  }
}

/** Tightens the target until learning spends the loads that the best fixed TTL needs for 1% stale reads. */
async function atEqualLoads(): Promise<Measurement> {
  const reads = readsOf(WORKLOADS.base(1))
  const baseline = baselineOf(reads)
  let [low, high] = [0.005, 1]
  let best = { loads: 0, staleReads: Infinity }
  for (let step = 0; step < 6; step++) {
    const middle = Number(Math.sqrt(low * high).toFixed(4))
    const learned = await runCache(reads, BUDGET_MS, { strategy: 'learned', targetStaleRatio: `${middle}%` })
    if (learned.loads > baseline.loads) low = middle
    else [high, best] = [middle, learned]
  }
  return {
    result: baseline.staleReads / best.staleReads,
    measured: `learned ${best.staleReads} for ${best.loads} loads, fixed ${baseline.staleReads} for ${baseline.loads}`,
  }
}

/** Each round is another seed. The baseline is the longest fixed TTL that keeps 1%, found in hindsight. */
export default async function* (): AsyncIterable<Row> {
  for (const name of Object.keys(WORKLOADS) as WorkloadName[]) {
    const seeds = shared(async () => {
      const runs = []
      for (let seed = 1; seed <= ROUNDS; seed++) runs.push(await compare(name, seed))
      return runs
    })
    yield {
      work: `${name}: fewer loads than the best fixed TTL`,
      unit: 'exact ratio',
      target: LEAST_GAIN[name],
      async measure() {
        const runs = await seeds()
        const result = median(runs.map((run) => run.gain))
        return { result, measured: `median seed: ${runs.find((run) => run.gain === result)?.loads}` }
      },
    }
    yield {
      work: `${name}: stale reads`,
      unit: 'percent',
      target: MOST_STALE_PERCENT,
      async measure() {
        const worst = (await seeds()).reduce((a, b) => (a.stale > b.stale ? a : b))
        return { result: 100 * worst.stale, measured: `worst seed, estimated at ${percent(worst.estimated)}` }
      },
    }
  }
  yield {
    work: 'base: fewer stale reads at the loads of that fixed TTL',
    unit: 'exact ratio',
    target: 10,
    measure: atEqualLoads,
  }
}
