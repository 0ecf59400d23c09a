import { createCache, type ResourceOptions } from '../../src/index.js'
import { seededRandom } from '../../src/simulate/random.js'
import type { TraceEvent } from '../../src/simulate/trace.js'
import { ManualClock } from '../../src/testing.js'

/** A trace's reads, each with the version that the source then held. */
export interface Reads {
  times: number[]
  keys: number[]
  versions: number[]
  keyCount: number
}

export interface Outcome {
  loads: number
  staleReads: number
}

export function readsOf(events: Iterable<TraceEvent>): Reads {
  const ids = new Map<string, number>()
  const current: number[] = []
  const reads: Reads = { times: [], keys: [], versions: [], keyCount: 0 }
  for (const { timeMs, op, key } of events) {
    if (!ids.has(key)) ids.set(key, current.push(0) - 1)
    const id = ids.get(key) as number
    if (op === 'write') (current[id] as number)++
    else {
      reads.times.push(timeMs)
      reads.keys.push(id)
      reads.versions.push(current[id] as number)
    }
  }
  return { ...reads, keyCount: ids.size }
}

/** Runs the real cache. `lateStaleRatio` counts only the reads from `lateFromMs` on. */
export async function runCache(
  reads: Reads,
  budgetMs: number,
  ttl: ResourceOptions<number, number>['ttl'],
  lateFromMs = 0,
) {
  const clock = new ManualClock(0)
  let version = 0
  const background: Promise<unknown>[] = []
  const resource = createCache({
    clock,
    random: seededRandom(1),
    waitUntil: (work) => background.push(work),
  }).resource('key', {
    maxStaleness: { milliseconds: budgetMs },
    load: (_key: number) => version,
    ttl,
  })
  const late = { reads: 0, stale: 0 }
  let staleReads = 0
  for (const [i, time] of reads.times.entries()) {
    clock.moveTo(time)
    version = reads.versions[i] as number
    const isStale = (await resource.get(reads.keys[i] as number)) === version ? 0 : 1
    // Loads take no time here, so one in the background must end before the clock moves.
    if (background.length > 0) await background.pop()
    staleReads += isStale
    if (time < lateFromMs) continue
    late.reads++
    late.stale += isStale
  }
  return { ...resource.stats(), staleReads, lateStaleRatio: late.stale / late.reads }
}

/** The baseline is counted without the cache, so that it cannot share a fault with it. */
function runFixed({ times, keys, versions, keyCount }: Reads, ttlMs: number): Outcome {
  const expiries = new Float64Array(keyCount)
  const cached = new Int32Array(keyCount)
  const outcome = { loads: 0, staleReads: 0 }
  for (let i = 0; i < times.length; i++) {
    const key = keys[i] as number
    if ((times[i] as number) >= (expiries[key] as number)) {
      outcome.loads++
      expiries[key] = (times[i] as number) + ttlMs
      cached[key] = versions[i] as number
    } else if (cached[key] !== versions[i]) outcome.staleReads++
  }
  return outcome
}

/** In hindsight, the longest fixed TTL within the budget whose outcome is acceptable. */
export function longestFixed(
  reads: Reads,
  budgetMs: number,
  isAcceptable: (outcome: Outcome) => boolean,
): Outcome {
  if (isAcceptable(runFixed(reads, budgetMs))) return runFixed(reads, budgetMs)
  let [low, high] = [0.5, budgetMs]
  while (high / low > 1.002) {
    const middle = Math.sqrt(low * high)
    if (isAcceptable(runFixed(reads, middle))) low = middle
    else high = middle
  }
  return runFixed(reads, low)
}
