import { StaleboundError } from '../errors.js'
import { parseShare } from '../options.js'

/** A read by the application, a change at the source (`write`), or a change that the cache is told of. */
export interface TraceEvent {
  readonly timeMs: number
  readonly op: 'read' | 'write' | 'invalidate'
  readonly key: string
  /** How many operations it stands for. One by default. */
  readonly count?: number
}

/** A trace cannot be read or replayed. The message names the line and the cause. */
export class TraceError extends StaleboundError {
  override readonly name = 'TraceError'
  readonly code = 'INVALID_TRACE'
}

/** How many events with later times may stand before an event in a trace. */
export const MAX_DISORDER = 200_000

/**
 * A recording has a fourth column. Its title gives the version of the format, and its cells are empty or hold
 * notes such as `dropped=12`. Version 2 added the op `invalidate`, which version 1 wrote as `write`.
 */
export const VERSION_COLUMN = { prefix: 'stalebound_v', version: 2 } as const

/** The share of keys to keep, from `'10%'` or `0.1`. All of them by default. */
export function parseSample(label: string, sample: unknown): number {
  if (sample === undefined || sample === '100%') return 1
  return typeof sample === 'number' && sample > 0 && sample <= 1 ? sample : parseShare(label, sample)
}

/** A sample keeps all of a key's events or none, so hit ratios hold. Every process picks the same keys. */
export function isSampled(key: string, share: number): boolean {
  if (share === 1) return true
  let hash = 0x811c_9dc5
  for (let i = 0; i < key.length; i++) hash = Math.imul(hash ^ key.charCodeAt(i), 0x0100_0193)
  return Math.imul(hash ^ (hash >>> 15), 0x85eb_ca6b) >>> 0 < share * 2 ** 32
}
