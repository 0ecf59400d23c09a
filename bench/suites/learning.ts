import { longestFixed, type Reads, readsOf, runCache } from '../learning/judge.js'
import { BUDGET_MS, DURATION_MS, WORKLOADS, type WorkloadName } from '../learning/workloads.js'
import { median, ROUNDS, type Row } from '../suite.js'

const TARGET = 0.01
const MOST_STALE = 0.0125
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
  return {
    gain: baselineOf(reads).loads / learned.loads,
    stale: name === 'rate shift' ? learned.lateStaleRatio : learned.staleReads / reads.times.length,
    estimated: learned.estimatedStaleRatio ?? 0,
  }
}

/** Tightens the target until learning spends the loads that the best fixed TTL needs for 1% stale reads. */
async function atEqualLoads(): Promise<Row> {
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
  const gain = baseline.staleReads / best.staleReads
  return {
    work: 'base: stale reads at the loads of that fixed TTL',
    measured: `learned ${best.staleReads} for ${best.loads} loads, fixed ${baseline.staleReads} for ${baseline.loads}`,
    result: `${gain.toFixed(1)}× fewer`,
    target: '10×',
    met: gain >= 10,
  }
}

/** Each round is another seed. The baseline is the longest fixed TTL that keeps 1%, found in hindsight. */
export default async function* (): AsyncIterable<Row> {
  for (const name of Object.keys(WORKLOADS) as WorkloadName[]) {
    const runs = []
    for (let seed = 1; seed <= ROUNDS; seed++) runs.push(await compare(name, seed))
    const gain = median(runs.map((run) => run.gain))
    const worst = runs.reduce((a, b) => (a.stale > b.stale ? a : b))
    const leastGain = LEAST_GAIN[name]
    yield {
      work: name,
      measured: `worst seed: ${percent(worst.stale)} stale, estimated ${percent(worst.estimated)}`,
      result: `${gain.toFixed(2)}× fewer loads`,
      target: `${percent(MOST_STALE)}${leastGain ? `, ${leastGain.toFixed(2)}×` : ''}`,
      met: worst.stale <= MOST_STALE && gain >= (leastGain ?? 0),
    }
  }
  yield await atEqualLoads()
}
