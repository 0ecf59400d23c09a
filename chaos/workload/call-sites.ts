import { ms, RESOURCES } from '../terms.js'
import { KEYS, type Scene, targetsOf, WRITTEN_KEYS } from './calls.js'
import { type CachedRow, readRow } from './resources.js'
import type { Action } from './stage.js'

type Name = 'wrapped' | 'memoized'

const TIGHT_MS = 400

/** The calls of `wrap` and of a memoized function, with structured keys. */
export function callSiteActions({ cache, stage, source, calls }: Scene, readWeight: number): Action[] {
  const loadTimeout = '800ms'
  const find = cache.memoize(
    'memoized',
    ({ key }: { key: number }) => source.deliver(readRow(stage, 'memoized', key)),
    {
      maxStaleness: ms(RESOURCES.memoized.maxStalenessMs),
      loadTimeout,
    },
  )
  const wrap = (key: number, budgetMs = RESOURCES.wrapped.maxStalenessMs) =>
    cache.wrap(['wrapped', key], (context) => source.deliver(readRow(stage, 'wrapped', key), context), {
      maxStaleness: ms(budgetMs),
      tags: [`t${key}`],
      loadTimeout,
    })

  async function read(name: Name, get: (key: number) => Promise<CachedRow>, tightMs?: number): Promise<void> {
    const key = calls.key(KEYS)
    const start = stage.now()
    calls.answered(name, start, [key], [await get(key)], undefined, tightMs)
  }

  async function invalidate(name: Name, drop: (key: number) => Promise<void>): Promise<void> {
    const key = calls.key(WRITTEN_KEYS)
    const start = stage.now()
    await drop(key)
    calls.resolved({ method: 'invalidate', targets: targetsOf(name, [key]), start, cutoff: start })
  }

  return [
    { operation: 'read', weight: 0.05 * readWeight, run: () => read('wrapped', wrap) },
    { operation: 'read', weight: 10, run: () => read('wrapped', (key) => wrap(key, TIGHT_MS), TIGHT_MS) },
    { operation: 'read', weight: 0.05 * readWeight, run: () => read('memoized', (key) => find({ key })) },
    {
      operation: 'write',
      weight: 3,
      run: () => invalidate('wrapped', (key) => cache.invalidate(['wrapped', key])),
    },
    { operation: 'write', weight: 3, run: () => invalidate('memoized', (key) => find.invalidate({ key })) },
  ]
}
