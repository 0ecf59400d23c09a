import { setTimeout as sleep } from 'node:timers/promises'
import { createCache, type ReadOptions } from 'stalebound'
import { COMMIT_WINDOW_MS, INVALIDATION_LAG_MS, ms, RESOURCES } from '../terms.js'
import { callSiteActions } from './call-sites.js'
import { Calls, KEYS, targetsOf, WRITTEN_KEYS } from './calls.js'
import { releaseActions } from './releases.js'
import { type DeclaredName, declareResources, type Resources, readRow, TAGS } from './resources.js'
import { scheduleActions } from './schedule.js'
import type { Source } from './source.js'
import { type Action, errorWithCode, type Stage } from './stage.js'
import { tenantActions } from './tenants.js'
import { Transactions } from './transactions.js'
import type { Troubles } from './troubles.js'
import { isolationActions, largeValueActions } from './values.js'

const BOUNDED = [
  'plain',
  'brief',
  'tagged',
  'nested',
  'lagged',
  'fallback',
  'heat',
  'learned',
  'batched',
  'built',
] as const
/** Only an entry says whether it is stale, so this resource is read by `getEntry` alone. */
const NEVER_STALE = BOUNDED.filter((name) => name !== 'fallback')
/** A set has no load start for `context.read` to pass on. */
const SETTABLE = BOUNDED.filter((name) => name !== 'tagged')

/** The calls on one cache. */
export class CacheWorkload {
  readonly cache
  private readonly resources: Resources
  private readonly calls: Calls

  constructor(
    private readonly stage: Stage,
    private readonly source: Source,
    troubles: Troubles,
  ) {
    const { store, hasNearCopies } = stage
    const near = hasNearCopies ? { maxInvalidationLag: ms(INVALIDATION_LAG_MS) } : { near: false }
    this.cache = createCache({
      store,
      namespace: 'chaos',
      commitWindow: ms(COMMIT_WINDOW_MS),
      ...(store.kind === 'redis' && near),
    })
    // The faults cause warnings on purpose.
    this.cache.on('warning', () => {})
    this.calls = new Calls(stage, troubles)
    this.resources = declareResources(this.cache, stage, source)
  }

  /** `readWeight` scales the bounded reads, which near copies make cheap. */
  actions(readWeight: number): Action[] {
    const { dice } = this.stage
    const scene = { cache: this.cache, stage: this.stage, source: this.source, calls: this.calls }
    const any = () => dice.pick(BOUNDED)
    return [
      { operation: 'read', weight: 0.7 * readWeight, run: () => this.get(dice.pick(NEVER_STALE)) },
      { operation: 'read', weight: 0.27 * readWeight, run: () => this.getEntry(any()) },
      { operation: 'read', weight: 0.03 * readWeight, run: () => this.getMany(dice.pick(NEVER_STALE)) },
      { operation: 'read', weight: 30, run: () => this.getTightly(any()) },
      { operation: 'read', weight: 10, run: () => this.getImpatiently(dice.pick(NEVER_STALE)) },
      { operation: 'read', weight: 150, run: () => this.getEntry('strong') },
      { operation: 'read', weight: 10, run: () => this.getMany('strong') },
      { operation: 'write', weight: 15, run: () => this.invalidate(any()) },
      { operation: 'write', weight: 10, run: () => this.write(any()) },
      { operation: 'write', weight: 10, run: () => this.writeThrough(any()) },
      { operation: 'write', weight: 10, run: () => this.set(dice.pick(SETTABLE)) },
      { operation: 'write', weight: 1.5, run: () => this.invalidateTag() },
      { operation: 'write', weight: 0.3, run: () => this.clear(any()) },
      { operation: 'strong-write', weight: 8, run: () => this.write('strong') },
      { operation: 'strong-write', weight: 4, run: () => this.writeThrough('strong') },
      { operation: 'read', weight: 20 + 0.02 * readWeight, run: () => this.getEntry('ledger') },
      { operation: 'read', weight: 100, run: () => this.getEntry('vault') },
      { operation: 'read', weight: 100, run: () => this.getEntry('lasting') },
      { operation: 'write', weight: 1, run: () => this.invalidate('lasting') },
      ...callSiteActions(scene, readWeight),
      ...[tenantActions, isolationActions, largeValueActions, releaseActions, scheduleActions].flatMap(
        (actionsIn) => actionsIn(scene),
      ),
      ...new Transactions(this.cache, this.resources, this.stage, this.calls).actions(),
    ]
  }

  async clear(name: DeclaredName): Promise<void> {
    const start = this.stage.now()
    await this.resources[name].clear()
    this.calls.resolved({ method: 'clear', targets: [name], start, cutoff: start })
  }

  private async get(name: DeclaredName, options?: ReadOptions): Promise<void> {
    const key = this.calls.key(KEYS)
    const start = this.stage.now()
    this.calls.answered(name, start, [key], [await this.resources[name].get(key, options)])
  }

  private async getEntry(name: DeclaredName, tightMs?: number): Promise<void> {
    const key = this.calls.key(KEYS)
    const options = tightMs === undefined ? undefined : { maxStaleness: ms(tightMs) }
    const start = this.stage.now()
    const { value, source, stale, ageMs } = await this.resources[name].getEntry(key, options)
    this.calls.answered(name, start, [key], [value], { source, stale, ageMs }, tightMs)
  }

  private async getMany(name: DeclaredName): Promise<void> {
    const keys = this.calls.keys(KEYS, 12)
    const start = this.stage.now()
    this.calls.answered(name, start, keys, await this.resources[name].getMany(keys))
  }

  private getTightly(name: DeclaredName): Promise<void> {
    const { maxStalenessMs, lagMs = 0 } = RESOURCES[name]
    return this.getEntry(name, this.stage.dice.between(lagMs + 20, maxStalenessMs))
  }

  private getImpatiently(name: DeclaredName): Promise<void> {
    const controller = new AbortController()
    setTimeout(() => controller.abort(errorWithCode('CALLER_LEFT')), this.stage.dice.between(0, 10))
    return this.get(name, { signal: controller.signal })
  }

  private async invalidate(name: DeclaredName): Promise<void> {
    const resource = this.resources[name]
    const keys = this.calls.keys(WRITTEN_KEYS, 3)
    const start = this.stage.now()
    await (keys.length === 1 ? resource.invalidate(keys[0] as number) : resource.invalidateMany(keys))
    this.calls.resolved({ method: 'invalidate', targets: targetsOf(name, keys), start, cutoff: start })
  }

  private async invalidateTag(): Promise<void> {
    const tag = `t${this.calls.key(TAGS)}`
    const start = this.stage.now()
    await this.cache.invalidateTag(tag)
    this.calls.resolved({ method: 'invalidateTag', targets: [`#${tag}`], start, cutoff: start })
  }

  private async set(name: DeclaredName): Promise<void> {
    const key = this.calls.key(WRITTEN_KEYS)
    const id = this.calls.newId()
    const start = this.stage.now()
    const done = this.resources[name].set(key, { ...readRow(this.stage, name, key), setBy: id })
    const calledAt = this.stage.now()
    await done
    this.calls.resolved({
      method: 'set',
      targets: targetsOf(name, [key]),
      start,
      cutoff: start,
      id,
      calledAt,
    })
  }

  private write(name: DeclaredName): Promise<void> {
    const resource = this.resources[name]
    const keys = this.calls.keys(WRITTEN_KEYS, 3)
    return this.change('write', name, keys, (commit) =>
      keys.length === 1 ? resource.write(keys[0] as number, commit) : resource.writeMany(keys, commit),
    )
  }

  private writeThrough(name: DeclaredName): Promise<void> {
    const key = this.calls.key(WRITTEN_KEYS)
    return this.change('writeThrough', name, [key], (commit, id) =>
      this.resources[name].writeThrough(key, async () => {
        const row = { ...readRow(this.stage, name, key), writtenBy: id }
        await commit()
        return row
      }),
    )
  }

  /** The source changes in the middle of `commit`, with time on both sides for reads to slip in. */
  private async change(
    method: string,
    name: DeclaredName,
    keys: number[],
    call: (commit: () => Promise<void>, id: string) => Promise<unknown>,
  ): Promise<void> {
    const { by, dice, now, record } = this.stage
    const targets = targetsOf(name, keys)
    const id = this.calls.newId()
    const start = now()
    let cutoff = start
    await call(async () => {
      await sleep(dice.between(0, 60))
      if (RESOURCES[name].isStrong) record({ kind: 'commit', by, targets, id, start, end: now() })
      await sleep(dice.between(0, 60))
      if (dice.chance(0.03)) throw errorWithCode('SOURCE_FAILED')
      cutoff = now()
    }, id)
    this.calls.resolved({ method, targets, start, cutoff, id })
  }
}
