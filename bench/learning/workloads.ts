import { exponential, seededRandom } from '../../src/simulate/random.js'
import type { TraceEvent } from '../../src/simulate/trace.js'
import { generate, logUniform, MIXED_VOLATILITY, merge } from '../../src/simulate/workloads.js'

const HOUR = 3_600_000
export const BUDGET_MS = HOUR
export const DURATION_MS = 4 * HOUR

const base = { keys: 10_000, readsPerSecond: 100, durationMs: DURATION_MS, changesEveryMs: MIXED_VOLATILITY }
const only = function* (op: TraceEvent['op'], events: Iterable<TraceEvent>) {
  for (const event of events) if (event.op === op) yield event
}

/** Reads come in one busy minute out of ten, and each change brings three more within about a minute. */
function bursty(seed: number): TraceEvent[] {
  const random = seededRandom(seed)
  const events: TraceEvent[] = []
  for (const event of generate({ ...base, keys: 2000, readsPerSecond: 300, seed })) {
    if (event.op === 'read') {
      if (event.timeMs % 600_000 < 60_000 || random() < 0.05) events.push(event)
    } else if (random() < 0.25) {
      for (let i = 0; i < 4; i++)
        events.push({ ...event, timeMs: event.timeMs + Math.floor(exponential(20_000, random)) })
    }
  }
  return events.sort((a, b) => a.timeMs - b.timeMs)
}

/** Half the reads go to keys that are read for half a minute, often change meanwhile, and never come back. */
function shortLived(seed: number): TraceEvent[] {
  const random = seededRandom(seed)
  const events = [...generate({ ...base, keys: 200, readsPerSecond: 10, changesEveryMs: 1e9, seed })]
  for (let start = 0; start < DURATION_MS; start += 1000) {
    const at = (op: TraceEvent['op']) => ({
      op,
      key: `order:${start}`,
      timeMs: start + Math.floor(random() * 30_000),
    })
    for (let i = 0; i < 10; i++) events.push(at('read'))
    if (random() < 0.15) events.push(at('write'))
  }
  return events.sort((a, b) => a.timeMs - b.timeMs)
}

/** Halfway, each key takes a new change rate, and the rates as a whole become ten times higher. */
function shifted(seed: number): Iterable<TraceEvent> {
  const half = { ...base, readsPerSecond: 1, durationMs: DURATION_MS / 2 }
  return merge(
    only('read', generate({ ...base, changesEveryMs: Infinity, seed })),
    only('write', generate({ ...half, changesEveryMs: logUniform(1e6, 1e10), seed: seed + 100 })),
    only(
      'write',
      generate({ ...half, changesEveryMs: logUniform(1e5, 1e9), startMs: half.durationMs, seed: seed + 200 }),
    ),
  )
}

export const WORKLOADS = {
  base: (seed) => generate({ ...base, seed }),
  '1,000 keys': (seed) => generate({ ...base, keys: 1000, seed }),
  '100,000 keys': (seed) => generate({ ...base, keys: 100_000, changesEveryMs: logUniform(1e5, 1e9), seed }),
  'hardly changes': (seed) => generate({ ...base, changesEveryMs: 1e9, seed }),
  'one rate': (seed) => generate({ ...base, changesEveryMs: HOUR, seed }),
  sparse: (seed) => generate({ ...base, keys: 1000, readsPerSecond: 1, seed }),
  bursty,
  'rate shift': shifted,
  'short-lived keys': shortLived,
} satisfies Record<string, (seed: number) => Iterable<TraceEvent>>

export type WorkloadName = keyof typeof WORKLOADS
