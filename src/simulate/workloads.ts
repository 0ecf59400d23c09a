import { exponential, seededRandom, weightedChoice } from './random.js'
import type { TraceEvent } from './trace.js'

/** The mean time between changes of the key at `rank`, where 0 is the most read. Infinity for never. */
export type Volatility = (rank: number, random: () => number) => number

export interface Workload {
  keys: number
  /** Over all keys. */
  readsPerSecond: number
  durationMs: number
  /** 0 by default. Chain workloads with `merge` to make bursts and shifts. */
  startMs?: number
  /** The Zipf exponent of the keys' popularity: 1 by default, 0 for even. */
  skew?: number
  /** Without it nothing changes. */
  changesEveryMs?: number | Volatility
  /** A key is this and its rank. `key:` by default. */
  keyPrefix?: string
  seed?: number
}

/** Each order of magnitude between the two gets as many keys, whatever their popularity. */
export function logUniform(leastMs: number, mostMs: number): Volatility {
  return (_rank, random) => leastMs * (mostMs / leastMs) ** random()
}

/** From keys that change every 10 seconds to keys that change every 12 days. */
export const MIXED_VOLATILITY = logUniform(1e4, 1e9)

/** Poisson reads of Zipf-distributed keys and Poisson changes, in time order. The same for the same seed. */
export function* generate(workload: Workload): Generator<TraceEvent> {
  const { keys, readsPerSecond, durationMs, startMs = 0, skew = 1, seed = 1 } = workload
  const { changesEveryMs = Infinity, keyPrefix = 'key:' } = workload
  const random = seededRandom(seed)
  const names = Array.from({ length: keys }, (_, rank) => `${keyPrefix}${rank}`)
  const popularities = names.map((_, rank) => (rank + 1) ** -skew)
  const changeRates = names.map(
    (_, rank) => 1 / (typeof changesEveryMs === 'number' ? changesEveryMs : changesEveryMs(rank, random)),
  )
  const draw = { read: weightedChoice(popularities, random), write: weightedChoice(changeRates, random) }
  const readRate = readsPerSecond / 1000
  const eventRate = changeRates.reduce((sum, rate) => sum + rate, readRate)

  const wait = () => exponential(1 / eventRate, random)
  for (let elapsedMs = wait(); elapsedMs < durationMs; elapsedMs += wait()) {
    const op = random() * eventRate < readRate ? 'read' : 'write'
    yield { timeMs: Math.floor(startMs + elapsedMs), op, key: names[draw[op]()] as string }
  }
}

/** Interleaves streams that are each in time order. */
export function* merge(...streams: Iterable<TraceEvent>[]): Generator<TraceEvent> {
  const heads = streams.map((stream) => {
    const rest = stream[Symbol.iterator]()
    return { rest, event: rest.next().value as TraceEvent | undefined }
  })
  for (;;) {
    let first = heads[0]
    for (const head of heads) {
      if (head.event && head.event.timeMs < (first?.event?.timeMs ?? Infinity)) first = head
    }
    if (first?.event === undefined) return
    yield first.event
    first.event = first.rest.next().value
  }
}
