import type { Row } from '../history.js'
import { ms, RESOURCES } from '../terms.js'
import { KEYS, type Scene, targetsOf, WRITTEN_KEYS } from './calls.js'
import { readRow } from './resources.js'
import { type Action, attest } from './stage.js'

interface Release {
  readonly maxStalenessMs: number
  readonly lagMs?: number
  readonly hasTags?: true
  readonly version?: number
}

/** How each release of the application declares one resource. They run side by side, on the same entries. */
const RELEASES: readonly Release[] = [
  RESOURCES.deployed,
  { maxStalenessMs: 1800, hasTags: true },
  { maxStalenessMs: 1500, lagMs: 200, hasTags: true, version: 2 },
  { maxStalenessMs: 700, version: 2 },
]

/** Each reader is held to its own release's budget, tags and version, whichever release loaded the entry. */
export function releaseActions({ cache, stage, source, calls }: Scene): Action[] {
  const {
    maxStalenessMs,
    lagMs = 0,
    hasTags,
    version,
  } = RELEASES[(stage.release ?? 0) % RELEASES.length] as Release
  const rows = cache.resource<number, { row: Row; version: number | undefined }>('deployed', {
    maxStaleness: ms(maxStalenessMs),
    loadTimeout: '800ms',
    load: (key: number, context) =>
      source.deliver({ row: readRow(stage, 'deployed', key), version }, context),
    version,
    lag: lagMs > 0 ? ms(lagMs) : undefined,
    ...(hasTags && { tags: (key: number) => [`d${key}`] }),
  })

  async function read(): Promise<void> {
    const key = calls.key(KEYS)
    const start = stage.now()
    const found = await rows.get(key)
    const row = hasTags ? { ...found.row, tag: `d${key}` } : found.row
    calls.answered('deployed', start, [key], [row], undefined, maxStalenessMs - lagMs)
    attest(stage, 'value', found.version !== version && `deployed:${key} is of another version.`)
  }

  async function invalidate(isByTag: boolean): Promise<void> {
    const key = calls.key(WRITTEN_KEYS)
    const start = stage.now()
    await (isByTag ? cache.invalidateTag(`d${key}`) : rows.invalidate(key))
    const targets = isByTag ? [`#d${key}`] : targetsOf('deployed', [key])
    calls.resolved({ method: isByTag ? 'invalidateTag' : 'invalidate', targets, start, cutoff: start })
  }

  return [
    { operation: 'read', weight: 80, run: read },
    { operation: 'write', weight: 2, run: () => invalidate(false) },
    { operation: 'write', weight: 2, run: () => invalidate(true) },
  ]
}
