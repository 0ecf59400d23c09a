import { ms, RESOURCES } from '../terms.js'
import { type Scene, targetsOf } from './calls.js'
import { caller, checkContext, TENANTS } from './context.js'
import { type CachedRow, readRow } from './resources.js'
import type { Action } from './stage.js'

const IDS = 8

/** All tenants pass the same ids. Only the async context tells the resource's functions whose row is meant. */
export function tenantActions({ cache, stage, source, calls }: Scene): Action[] {
  const keyOf = (id: number) => id * TENANTS + (caller.getStore()?.tenant ?? Number.NaN)
  const rowOf = (id: number) => ({ ...readRow(stage, 'tenanted', keyOf(id)), tag: `n${keyOf(id)}` })
  const checked =
    <Result>(what: string, give: (row: CachedRow) => Result) =>
    (row: CachedRow) => {
      checkContext(stage, what, row.key)
      return give(row)
    }
  const rows = cache.resource<number, CachedRow>('tenanted', {
    maxStaleness: ms(RESOURCES.tenanted.maxStalenessMs),
    loadTimeout: '800ms',
    key: (id) => String(keyOf(id)),
    load: (id, context) => source.deliver(rowOf(id), context),
    loadMany: (ids, context) => source.deliver(new Map(ids.map((id) => [id, rowOf(id)])), context),
    tags: (id) => [`n${keyOf(id)}`],
    ttl: checked('ttl', () => ms(600)),
    codec: { encode: checked('encode', (row) => row), decode: checked('decode', (row) => row) },
    maxBytes: 1_000_000,
    sizeOf: checked('sizeOf', () => 100),
    maxConcurrentLoads: 4,
  })

  function anyId(): number {
    const id = stage.firstKey() + stage.dice.between(0, IDS)
    caller.getStore()?.keys.push(keyOf(id))
    return id
  }

  async function read(ids: number[]): Promise<void> {
    const start = stage.now()
    const found = ids.length === 1 ? [await rows.get(ids[0] as number)] : await rows.getMany(ids)
    calls.answered('tenanted', start, ids.map(keyOf), found)
  }

  async function invalidate(): Promise<void> {
    const id = anyId()
    const start = stage.now()
    await (stage.dice.chance(0.5) ? rows.invalidate(id) : cache.invalidateTag(`n${keyOf(id)}`))
    calls.resolved({
      method: 'invalidate',
      targets: targetsOf('tenanted', [keyOf(id)]),
      start,
      cutoff: start,
    })
  }

  return [
    { operation: 'read', weight: 60, run: () => read([anyId()]) },
    { operation: 'read', weight: 20, run: () => read([anyId(), anyId(), anyId()]) },
    { operation: 'write', weight: 2, run: invalidate },
  ]
}
