import { setTimeout as sleep } from 'node:timers/promises'
import type { Cache, LoadContext, Resource, ResourceOptions } from 'stalebound'
import { MS, type Row } from '../history.js'
import { ms, RESOURCES, type ResourceName } from '../terms.js'
import { checkContext } from './context.js'
import { openTransaction, type Source } from './source.js'
import type { Stage } from './stage.js'

export const TAGS = 12
const AGED_MS = 60

/** A row as it is cached. The date shows whether types survive each tier. */
export type CachedRow = Row & { readonly date?: Date }
export type Resources = ReturnType<typeof declareResources>
export type DeclaredName = keyof Resources

export function readRow(stage: Stage, resource: ResourceName, key: number): CachedRow {
  checkContext(stage, `The loader of ${resource}`, key)
  const inside = openTransaction.getStore()
  const row = { resource, key, version: stage.now(), ...(inside && { seenIn: inside.id }) }
  if (resource === 'wrapped') return { ...row, tag: `t${key}` }
  if (resource === 'ledger') return { ...row, tag: `l${key}` }
  // The tag is not a function of the key, so it is known only after the load.
  if (resource === 'tagged') return { ...row, tag: `t${stage.firstKey() + stage.dice.between(0, TAGS)}` }
  return resource === 'lagged' ? { ...row, date: new Date(row.version) } : row
}

export function declareResources(cache: Cache, stage: Stage, source: Source) {
  function declare(name: ResourceName, options: Partial<ResourceOptions<number, CachedRow>> = {}) {
    const { maxStalenessMs, lagMs, staleIfErrorMs, isStrong, commitWindowMs } = RESOURCES[name]
    return cache.resource<number, CachedRow>(name, {
      load: (key, context) => source.deliver(readRow(stage, name, key), context),
      loadTimeout: '800ms',
      ...(lagMs && { lag: ms(lagMs) }),
      ...(staleIfErrorMs && { staleIfError: ms(staleIfErrorMs) }),
      ...(isStrong && { consistency: 'strong' }),
      ...(commitWindowMs !== undefined && { commitWindow: ms(commitWindowMs) }),
      ...options,
      maxStaleness: ms(maxStalenessMs),
    }) as Resource<number, CachedRow>
  }

  const loadMany = (name: ResourceName) => (keys: number[], context: LoadContext) =>
    source.deliver(new Map(keys.map((key) => [key, readRow(stage, name, key)])), context)

  function tags(key: number, { tag }: CachedRow): string[] {
    checkContext(stage, 'tags', key)
    return tag ? [tag] : []
  }

  const tagged = declare('tagged', { tags, loadMany: loadMany('tagged') })
  const plain = declare('plain', { loadMany: loadMany('plain') })
  const batched = declare('batched', { load: undefined, loadMany: loadMany('batched') })
  const ledger = declare('ledger', { tags })
  const inners = [ledger, plain, tagged, batched]
  return {
    tagged,
    plain,
    batched,
    ledger,
    vault: declare('vault'),
    lasting: declare('lasting'),
    built: declare('built', {
      async load(key, context) {
        const row = readRow(stage, 'built', key)
        const inner = await (inners[key % inners.length] as typeof plain).get(key)
        return source.deliver({ ...row, inner }, context)
      },
    }),
    // Nothing shortens this TTL, so values are served right up to the bound.
    brief: declare('brief', {
      jitter: 'off',
      refreshAhead: false,
      load(key, context) {
        const row = readRow(stage, 'brief', key)
        if (key % 3 > 0) return source.deliver(row, context)
        context.aged(ms(AGED_MS))
        return source.deliver({ ...row, asOf: row.version - AGED_MS * MS }, context)
      },
    }),
    nested: declare('nested', {
      async load(key, context) {
        const row = readRow(stage, 'nested', key)
        // Leaves time for a fault to come between the two starts.
        await sleep(stage.dice.between(0, 40))
        const { version, tag } = await context.read(tagged, key)
        const oldest = Math.min(row.version, version)
        return source.deliver({ ...row, asOf: oldest, tag, tagVersion: oldest }, context)
      },
    }),
    lagged: declare('lagged', { jitter: '20%', maxEntries: 24 }),
    fallback: declare('fallback', { maxConcurrentLoads: 8 }),
    heat: declare('heat', { ttl: { strategy: 'heat', base: '300ms', perHit: '50ms' } }),
    learned: declare('learned', {
      ttl: {
        strategy: 'learned',
        targetStaleRatio: '10%',
        // Keys seem to change every 2 to 16 seconds.
        fingerprint: ({ key, version }) => Math.floor(version / (2000 * MS * (1 + (key % 8)))),
      },
    }),
    strong: declare('strong', { loadMany: loadMany('strong') }),
  }
}
