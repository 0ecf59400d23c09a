import { setTimeout as sleep } from 'node:timers/promises'
import type { Cache } from 'stalebound'
import { COMMIT_WINDOW_MS } from '../terms.js'
import { type Calls, WRITTEN_KEYS } from './calls.js'
import { type DeclaredName, type Resources, readRow } from './resources.js'
import { openTransaction } from './source.js'
import { type Action, errorWithCode, type Stage } from './stage.js'

type Name = 'ledger' | 'vault'

/**
 * Changes that commit after the cache was told of them. They have resources of their own, since a `set`
 * outside a transaction vouches for its value and so ends a window.
 */
export class Transactions {
  constructor(
    private readonly cache: Cache,
    private readonly resources: Resources,
    private readonly stage: Stage,
    private readonly calls: Calls,
  ) {}

  actions(): Action[] {
    return [
      { operation: 'write', weight: 3, run: () => this.commitLate('ledger') },
      { operation: 'strong-write', weight: 2, run: () => this.commitLate('vault') },
      { operation: 'transaction', weight: 3, run: () => this.transact('ledger') },
      { operation: 'transaction', weight: 2, run: () => this.transact('vault') },
    ]
  }

  /** The ways to tell the cache of a change without giving it a value. */
  private drops(name: Name, key: number): (() => Promise<unknown>)[] {
    const resource = this.resources[name]
    const write = () => resource.write(key, () => sleep(1))
    if (name === 'vault') return [write]
    return [write, () => resource.invalidate(key), () => this.cache.invalidateTag(`l${key}`)]
  }

  private async commitLate(name: Name): Promise<void> {
    const { by, dice, now, record } = this.stage
    const key = this.calls.key(WRITTEN_KEYS)
    const targets = [`${name}:${key}`]
    const start = now()
    await dice.pick(this.drops(name, key))()
    this.calls.resolved({ method: 'early write', targets, start, cutoff: start })
    const resolvedAt = now()
    const reading = Promise.allSettled([this.read(name, key), this.read('built', key)])
    await sleep(dice.between(20, 0.8 * COMMIT_WINDOW_MS))
    record({ kind: 'commit', by, targets, id: this.calls.newId(), start, resolvedAt, end: now() })
    await reading
  }

  /** Many last longer than the commit window, and a third roll back. */
  private async transact(name: Name): Promise<void> {
    const { by, dice, now, record } = this.stage
    const resource = this.resources[name]
    const key = this.calls.key(WRITTEN_KEYS)
    const inside = { id: this.calls.newId(), changed: `${name}:${key}` }
    const targets = [inside.changed]
    const uncommitted = () => readRow(this.stage, name, key)
    const writes = [...this.drops(name, key), () => resource.writeThrough(key, uncommitted)]
    if (name === 'ledger') writes.push(() => resource.set(key, uncommitted()))
    const start = now()
    const cutoff = await this.cache.transaction(() =>
      openTransaction.run(inside, async () => {
        await dice.pick(writes)()
        const reads = ([name, 'built', 'batched', 'plain'] as const).map((each) => this.read(each, key))
        // A read that outlived the transaction would no longer be inside it.
        await Promise.allSettled(reads).then(() => Promise.all(reads))
        await sleep(dice.between(0, 2 * COMMIT_WINDOW_MS))
        if (dice.chance(1 / 3)) throw errorWithCode('ROLLED_BACK')
        const end = now()
        record({ kind: 'commit', by, targets, id: inside.id, start, end })
        return end
      }),
    )
    this.calls.resolved({ method: 'transaction', targets, start, cutoff })
  }

  private async read(name: DeclaredName, key: number): Promise<void> {
    const start = this.stage.now()
    this.calls.answered(name, start, [key], [await this.resources[name].get(key)])
  }
}
